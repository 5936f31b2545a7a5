"""Databases full of results, for the benchmarks of the service.

Each result is of a different problem: one of the suite's layers at another size. Its plan is what the layer's default
template and config build at that size, and its rows are the ones that the service writes. Nothing is compiled or
run, so the timings are made up. Sources, binaries and trials are left out: an exact look-up never reads them.
"""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from sqlalchemy import insert

from hiptune.db import neighbours, results
from hiptune.db.database import Database
from hiptune.db.tables import metadata
from hiptune.devices.host import usable_cores
from hiptune.kernels import registry
from hiptune.model.conv import Windowed
from hiptune.model.device import DeviceInfo
from hiptune.model.gemm import Gemm
from hiptune.model.ops import parse_problem
from hiptune.model.problem import PACKED, Problem, brief_fields
from hiptune.model.result import Result, Search, Timing
from hiptune.model.result_id import result_id
from hiptune.model.task import Artifact

_STEPS = 50  # of one extent, before the other takes a step
_TIMING = Timing(
    median_us=100 / 7,
    min_us=99 / 7,
    max_us=101 / 7,
    samples=15,
    default_us=120 / 7,
    tflops=300 / 7,
    gbytes_per_s=1e4 / 7,
)
_SEARCH = Search(trials=100, failed=0, seconds=55 / 7, complete=True)

Rows = dict[str, list[dict[str, Any]]]  # by table


def resized(layer: Problem, step: int) -> Problem:
    """Step 0 is the layer itself. Its extents keep their alignment, so that its config goes on fitting."""
    fields, (slow, fast) = layer.model_dump(exclude=_strides(layer)), divmod(step, _STEPS)
    if isinstance(layer, Gemm):
        return parse_problem(fields | {"n": layer.n + 64 * fast, "k": layer.k + 64 * slow})
    if isinstance(layer, Windowed):
        return parse_problem(fields | {"n": layer.n + fast, "input": [layer.input[0] + 2 * slow, *layer.input[1:]]})
    return parse_problem(fields | {"batch": fields["batch"] + step})


def query(problem: Problem) -> str:
    """As the Python client spells it."""
    fields = brief_fields(problem).items()
    return urlencode({name: "x".join(map(str, it)) if isinstance(it, list) else it for name, it in fields})


def answer(problem: Problem, device: DeviceInfo, like: registry.Candidate) -> Artifact:
    program = like.template.program(problem, device, like.config)
    source_sha256 = hashlib.sha256(program.source.encode()).hexdigest()
    result = Result(
        **dict(program.plan),
        id=result_id(problem.key, device.key, device.compiler, source_sha256, program.plan.model_dump_json()),
        problem=problem,
        device=device.identity,
        created_at=datetime.now(UTC),
        compiler=device.compiler,
        compile_options=(f"-arch={device.target}", "-std=c++17", "-default-device", "--minimal", "--no-cache"),
        source_sha256=source_sha256,
        template=like.template.name,
        template_sha256=like.template.sha256,
        config=like.config,
        timing=_TIMING,
        search=_SEARCH,
    )
    return Artifact(result=result, source=program.source, binary=b"")


def fill(path: Path, device: DeviceInfo, layers: Sequence[Problem], count: int) -> list[str]:
    """Store `count` results, and give the query of each."""
    shares = [len(range(place, count, len(layers))) for place in range(len(layers))]
    queries = []
    with ProcessPoolExecutor(min(usable_cores(), len(layers))) as pool:
        made = pool.map(partial(_rows, device), layers, shares)
        with closing(Database(path)) as database, database.write() as connection:
            connection.execute(insert(metadata.tables["devices"]).values(key=device.key, info=device.model_dump_json()))
            for rows, asked in made:
                queries += asked
                for table, values in rows.items():
                    connection.execute(insert(metadata.tables[table]), values)
    return queries


def _strides(problem: Problem) -> set[str]:
    return {name for name, field in type(problem).model_fields.items() if field.default == PACKED}


def _rows(device: DeviceInfo, layer: Problem, count: int) -> tuple[Rows, list[str]]:
    default = registry.default_candidate(layer, device)
    problems = [resized(layer, step) for step in range(count)]
    rows: Rows = defaultdict(list)
    for problem in problems:
        result, keys = answer(problem, device, default).result, {"problem_key": problem.key}
        rows["results"].append(results.columns(result) | {"is_best": True})
        rows["best"].append(keys | {"device_key": device.key, "result_id": result.id})
        rows["lanes"] += [keys | place for place in neighbours.places(problem, device.key)]
    return rows, [query(problem) for problem in problems]
