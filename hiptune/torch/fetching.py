"""Gets many problems' results: from the service, or else from the local store."""

from collections.abc import Collection
from itertools import product

import httpx
import torch

from hiptune.client.connection import PROGRESS_SECONDS, Connection, read_answer
from hiptune.client.loading import open_device
from hiptune.devices.base import Device
from hiptune.model.errors import HiptuneError
from hiptune.model.job import Job, TuneRequest, TuneSettings
from hiptune.model.problem import Problem
from hiptune.model.result import Result
from hiptune.model.task import Artifact
from hiptune.torch.progress import Progress
from hiptune.torch.reporting import brief
from hiptune.torch.store import Store

Wanted = tuple[Problem, str]  # and a device key


def opened(device: torch.device) -> Device:
    if device.type == "cpu":
        return open_device("cpu", 0)
    if device.type != "cuda":
        raise HiptuneError(f"hiptune has no backend for the device {device}.", "unsupported")
    return open_device("hip" if torch.version.hip else "cuda", device.index)


def fetch(
    wanted: Collection[Wanted], connection: Connection, settings: TuneSettings, store: Store, progress: Progress
) -> dict[Wanted, Artifact | HiptuneError]:
    answers = _tuned(wanted, connection, settings, progress)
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
    wanted: Collection[Wanted], connection: Connection, settings: TuneSettings, progress: Progress
) -> dict[Wanted, Result | HiptuneError]:
    answers: dict[Wanted, Result | HiptuneError] = {}
    jobs: dict[Wanted, Job] = {}
    # The first round queues all that fits, so that a fleet's workers share it. The second one waits.
    for waits, each in product((False, True), wanted):
        if each in answers:
            continue
        try:
            answer = jobs.get(each) or _queued(connection, each, settings)
            if not isinstance(answer, Job):
                answers[each] = answer
            elif waits:
                answers[each] = _awaited(connection, answer, progress, len(answers), len(wanted))
            else:
                jobs[each] = answer
        except HiptuneError as error:
            if error.code == "unreachable":  # each further try could take a timeout
                return dict.fromkeys(wanted, error) | answers
            if waits or error.code != "queue_full":  # by its second turn, the jobs before it have made room
                answers[each] = error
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


def _awaited(connection: Connection, job: Job, progress: Progress, done: int, total: int) -> Result:
    text = f"Tuning {done + 1} of {total}: {brief(job.problem)}"
    progress.announce(text)
    while not job.finished:
        progress.show(text, (done + job.progress.fraction) / total)
        job = connection.job(job.id, PROGRESS_SECONDS)
    return job.outcome()
