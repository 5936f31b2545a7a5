import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from hiptune.devices.child import Child, ChildCrashed, ChildTimeout
from tests.devices.subjects import eventually, is_running

SUBJECT = "tests.devices.subjects:Subject"


@pytest.fixture
def child():
    with Child(SUBJECT, 10) as started:
        yield started


def test_a_child_keeps_its_state_through_calls_and_exceptions(child):
    assert child.call("add", 1) == 11
    with pytest.raises(TypeError, match="unsupported operand"):
        child.call("add", "one")
    with pytest.raises(RuntimeError, match="Awkward: cannot be rebuilt"):
        child.call("raise_awkward")
    large = os.urandom(5_000_000)
    assert child.call("echo", large, timeout=60) == large
    assert child.call("add", 1) == 12


def test_a_failing_factory_fails_each_call():
    with Child(SUBJECT, "ten") as child:
        for _ in range(2):
            with pytest.raises(ValueError, match="ten"):
                child.call("add", 1)


def test_a_timeout_kills_the_child_and_what_it_started(child, tmp_path):
    grandchild = child.call("start_grandchild")
    with pytest.raises(ChildTimeout):
        child.call("hang", tmp_path / "flag", timeout=0.1)
    assert not is_running(child.pid)
    assert eventually(lambda: not is_running(grandchild))
    with pytest.raises(ChildCrashed):
        child.call("add", 1)


def test_a_timeout_covers_a_child_that_never_reads():
    with Child("time:sleep", 600) as child, pytest.raises(ChildTimeout):
        child.call("anything", bytes(5_000_000), timeout=0.1)


def test_a_crash_gives_its_signal_and_last_words(child):
    child.call("start_grandchild")
    with pytest.raises(ChildCrashed, match=r"(?s)SIGABRT.*last words") as caught:
        child.call("abort")
    assert len(str(caught.value)) <= 2100


def test_another_thread_can_close_a_hung_child(child, tmp_path):
    with ThreadPoolExecutor(1) as thread:
        call = thread.submit(child.call, "hang", tmp_path / "flag")
        assert eventually((tmp_path / "flag").exists)
        child.close()
        assert isinstance(call.exception(), ChildCrashed)


def test_a_child_outlives_the_thread_that_started_it():
    with ThreadPoolExecutor(1) as thread:
        child = thread.submit(Child, SUBJECT, 10).result()
    with child:
        assert child.call("add", 1) == 11


def test_a_child_ignores_ctrl_c_but_dies_with_its_parent(tmp_path):
    script = f"""
import os, signal
from hiptune.devices.child import Child
signal.signal(signal.SIGINT, lambda *_: None)
child = Child({SUBJECT!r}, 0)
child.call("add", 1)
os.killpg(0, signal.SIGINT)
print(child.pid, child.call("start_grandchild"), flush=True)
child.call("hang", {str(tmp_path / "flag")!r})"""
    root = Path(__file__).parents[2]
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, process_group=0, cwd=root) as parent:
        try:
            child, grandchild = map(int, parent.stdout.readline().split())
            assert eventually((tmp_path / "flag").exists)
            assert is_running(child)
        finally:
            parent.kill()
    assert eventually(lambda: not is_running(child) and not is_running(grandchild))
