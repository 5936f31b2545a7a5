"""What a server's own searches leave to its look-ups."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from hiptune.service.workers import sharing

CORES = sorted(os.sched_getaffinity(0))


@pytest.mark.skipif(len(CORES) < 2, reason="needs two cores")
@pytest.mark.parametrize(("usable", "spared"), [(7, 0), (8, 1), (15, 1)])
def test_only_a_large_machine_spares_a_core_and_children_keep_off_it(monkeypatch, usable, spared):
    monkeypatch.setattr(sharing, "usable_cores", lambda: usable)

    def cores_of_a_child():
        sharing.spare_a_core()
        return subprocess.check_output([sys.executable, "-c", "import os; print(*os.sched_getaffinity(0))"])

    with ThreadPoolExecutor(1) as thread:
        assert sorted(map(int, thread.submit(cores_of_a_child).result().split())) == CORES[: len(CORES) - spared]
    assert sorted(os.sched_getaffinity(0)) == CORES
