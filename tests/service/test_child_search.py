"""The process in which a server's own worker searches."""

import psutil

from tests.devices.subjects import is_running
from tests.service.running import GEMM, Served, eventually
from tests.service.test_tuning import loose_trials


def test_its_death_costs_the_job_an_attempt_but_no_trial_and_leaves_no_process(tmp_path):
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
        before = loose_trials(served.db)
        assert len(kill_tuner()) > 2
        eventually(lambda: (job := served.http.get(path).json())["attempts"] == 2 and job["progress"]["best_us"])
        job = served.http.delete(path).json()
        trials = served.http.get(f"/results/{job['result']['id']}/trials").json()
        assert (job["state"], job["attempts"]) == ("cancelled", 2)
        assert loose_trials(served.db) == 0
        assert len(trials) >= before > 0
