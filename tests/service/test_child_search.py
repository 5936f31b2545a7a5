"""The process in which a server's own worker searches."""

import psutil

from tests.devices.subjects import is_running
from tests.service.running import GEMM, Served, eventually


def test_its_death_fails_only_the_job_in_hand_and_leaves_no_process(tmp_path):
    with Served(tmp_path / "hiptune.db") as served:

        def kill_tuner():
            family = eventually(lambda: [it for it in psutil.Process(served.pid).children() if "-c" in it.cmdline()])
            (tuner,) = (it for it in family if "_serve" in it.cmdline()[-1])
            doomed = [tuner, *tuner.children(recursive=True)]
            tuner.kill()
            eventually(lambda: not any(is_running(it.pid) for it in doomed))
            return doomed

        served.http.get("/healthz")
        kill_tuner()
        path = served.start_endless(GEMM)
        assert len(kill_tuner()) > 2
        job = eventually(lambda: (job := served.http.get(path).json())["state"] != "running" and job)
        assert (job["state"], job["attempts"]) == ("failed", 1)
        assert "killed by SIGKILL" in job["error"]
        assert job["progress"]["trials"] > 0
