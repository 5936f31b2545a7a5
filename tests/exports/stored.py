"""Results with true hashes and ids, made without a search."""

import hashlib
import shlex
from types import SimpleNamespace
from unittest.mock import patch

from typer.testing import CliRunner

from hiptune.cli import program
from hiptune.db import fleet, results, trials
from hiptune.kernels import registry
from hiptune.model.job import Lease, WorkerInfo
from hiptune.model.plan import Plan
from hiptune.model.result import Search, Timing, Trial
from hiptune.model.result_id import result_id
from hiptune.tuner import answers
from hiptune.tuner.entry import Entry
from hiptune.tuner.range_final import Win
from tests.service.bare import AMD, answer


def run(line, status=0, **options):
    outcome = CliRunner().invoke(program(), shlex.split(line), catch_exceptions=False, **options)
    assert outcome.exit_code == status, outcome.output
    return outcome


def genuine(fields, index=1, device=AMD.device, time_us=10.0, **changes):
    timing = Timing(
        median_us=time_us, min_us=time_us, max_us=time_us, samples=3, default_us=None, tflops=0.1, gbytes_per_s=1 / 3
    )
    artifact = answer(fields, index, device, timing=timing, **changes)
    result, sha256 = artifact.result, hashlib.sha256(artifact.source.encode()).hexdigest()
    plan = Plan(**dict(result)).model_dump_json()
    hashes = {"source_sha256": sha256, "id": result_id(result.problem.key, device.key, result.compiler, sha256, plan)}
    return artifact.model_copy(update={"result": result.model_copy(update=hashes), "binary": bytes(range(256))})


def ranged(whole, device, template, times, build=lambda program: b"\x7fELF!"):
    """`times` has each span's ends, and its time with each of some counts. A span has the template's default config."""
    wins = []
    for (m_min, m), points in times.items():
        candidate = registry.default_candidate(whole.between(m_min, m), device, [template])
        wins.append(Win(Entry(candidate, [build(candidate.program)]), m_min, {at: [it] for at, it in points.items()}))
    with patch.object(answers, "compiler", lambda _: SimpleNamespace(options=lambda target: ())):  # it may be absent
        return answers.range_answer(whole, device, wins, Search(trials=2, failed=0, seconds=1, complete=True))


def trial(number, outcome="ok"):
    fate = {"time_us": 1.5 + number} if outcome == "ok" else {"detail": 'line 1: "µ"\nline 2'}
    return Trial(template="tiled_gemm", config={"bx": number}, outcome=outcome, template_sha256="", compiler="", **fate)


def keep(database, artifact, tried=(), device=AMD.device, best=True):
    """Store a result as a search's report would."""
    result = artifact.result
    lease = Lease(job_id=f"job-{result.id}", token=f"attempt-{result.id}")
    with database.write() as connection:
        fleet.announce(connection, WorkerInfo(id="worker", device=device))
        results.save(connection, artifact)
        trials.save(connection, lease, result.problem.key, device.key, tried)
        trials.attach(connection, lease.job_id, result)
        if best:
            incumbent = results.get_best(connection, result.problem.key, device.key)
            results.promote(connection, result, incumbent and incumbent.id)
    return result
