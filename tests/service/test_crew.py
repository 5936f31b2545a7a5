"""The local workers' start and stop."""

import threading
from contextlib import closing

from hiptune.db.database import Database
from hiptune.devices.targets import describe
from hiptune.model.job import TuneRequest
from hiptune.model.task import Report
from hiptune.service.core import Service
from hiptune.service.workers import crew, searcher
from tests.service.running import GEMM, PATIENCE


def test_a_stop_requeues_a_job_whose_device_is_still_busy(tmp_path, monkeypatch):
    busy, let_go, closed = threading.Event(), threading.Event(), threading.Event()

    class BusyTuner:
        """As deaf to a cancellation as one that is computing a long reference."""

        def __init__(self, device, ordinal):
            self.close = closed.set

        def tune(self, task, on_progress, cancelled, on_trial):
            busy.set()
            let_go.wait(PATIENCE)
            return Report(answer=None)

    monkeypatch.setattr(searcher, "new_tuner", BusyTuner)
    monkeypatch.setattr(crew, "STOP_SECONDS", 0.01)
    with closing(Database(tmp_path / "hiptune.db")) as database:
        service = Service(database)
        with crew.Crew(service, [describe("gfx942")]) as workers:
            job = service.submit(TuneRequest.parse(GEMM))
            workers.start(only=job.id)
            assert busy.wait(PATIENCE)
        assert not closed.is_set()
        assert service.job(job.id) == job
        let_go.set()
        assert closed.wait(PATIENCE)
        assert service.job(job.id) == job
