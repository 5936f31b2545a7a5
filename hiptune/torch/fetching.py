"""Gets many problems' results: from the service, or else from the local store."""

from collections.abc import Collection
from itertools import product

import httpx
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from hiptune.client.connection import WAIT_SECONDS, Connection, read_answer
from hiptune.model.errors import HiptuneError
from hiptune.model.job import Job, TuneRequest, TuneSettings
from hiptune.model.problem import Problem
from hiptune.model.result import Result
from hiptune.model.task import Artifact
from hiptune.torch.store import Store

Wanted = tuple[Problem, str]  # and a device key


def fetch(
    wanted: Collection[Wanted], connection: Connection, settings: TuneSettings, store: Store
) -> dict[Wanted, Artifact | HiptuneError]:
    answers = _tuned(wanted, connection, settings)
    found: dict[Wanted, Artifact | HiptuneError] = {}
    for (problem, device), answer in answers.items():
        kept = store.read(Artifact, problem.key, device)
        if isinstance(answer, Result) and not (kept and kept.result.id == answer.id):
            try:
                kept = connection.artifact(answer)
                store.write(kept, problem.key, device)
            except HiptuneError as error:
                answer = error
        found[problem, device] = kept or answer  # type: ignore[assignment]
    return found


def _tuned(
    wanted: Collection[Wanted], connection: Connection, settings: TuneSettings
) -> dict[Wanted, Result | HiptuneError]:
    answers: dict[Wanted, Result | HiptuneError] = {}
    jobs: dict[Wanted, Job] = {}
    console = Console(stderr=True)
    columns = ("Tuning", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=console, disable=not (console.is_terminal or console.is_jupyter)) as bar:
        task = bar.add_task("", total=len(wanted))
        # The first round queues all that fits, so that a fleet's workers share it. The second one waits.
        for waits, each in product((False, True), wanted):
            if each in answers:
                continue
            try:
                answer = jobs.get(each) or _queued(connection, each, settings)
                if not isinstance(answer, Job):
                    answers[each] = answer
                elif waits:
                    answers[each] = _awaited(connection, answer)
                else:
                    jobs[each] = answer
            except HiptuneError as error:
                if error.code == "unreachable":  # each further try could take a timeout
                    return dict.fromkeys(wanted, error) | answers
                if waits or error.code != "queue_full":  # by its second turn, the jobs before it have made room
                    answers[each] = error
            bar.update(task, completed=len(answers))
    return answers


def _queued(connection: Connection, wanted: Wanted, settings: TuneSettings) -> Result | Job:
    request = TuneRequest(problem=wanted[0], settings=settings.model_copy(update={"device": wanted[1]}))
    try:
        response = connection.send("POST", "/tune", params={"wait": 0}, json=request.body)
    except HiptuneError as error:
        if error.code == "forbidden" and (stored := connection.best(*wanted)):  # all that a read token may ask
            return stored
        raise
    return read_answer(response, Result) if response.status_code == httpx.codes.OK else read_answer(response, Job)


def _awaited(connection: Connection, job: Job) -> Result:
    while not job.finished:
        job = connection.job(job.id, WAIT_SECONDS)
    return job.outcome()
