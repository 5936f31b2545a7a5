"""Settings for the whole suite: a private cache, repeatable examples, and markers for what may be missing."""

import gc
import os
import signal
import tempfile
from functools import cache

import pytest
from hypothesis import HealthCheck, settings

from hiptune.devices.backends import discover
from hiptune.devices.child import Child
from hiptune.model.errors import HiptuneError
from tests.servers import Missing, Postgres, Redis

COMPILERS = {"hiprtc": "hip", "nvrtc": "cuda"}
# CI sets this, so that a compiler that failed to install cannot pass as a row of skips.
REQUIRE_COMPILERS = bool(os.environ.get("HIPTUNE_TEST_REQUIRE_COMPILERS"))
REQUIRE_SERVERS = bool(os.environ.get("HIPTUNE_TEST_REQUIRE_SERVERS"))

settings.register_profile(
    "hiptune", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("hiptune")


def pytest_configure(config):
    config.addinivalue_line("markers", "hiprtc: needs ROCm's compiler")
    config.addinivalue_line("markers", "nvrtc: needs NVIDIA's compiler")
    config.addinivalue_line("markers", "gpu(backend=None): needs a GPU, of this backend if one is named")
    config.addinivalue_line("markers", "both_engines: runs with `location` in SQLite, and again in PostgreSQL")
    config.addinivalue_line("markers", "slow: left out of `make test`, and run by `make test-slow` and CI")
    if not hasattr(config, "workerinput"):  # xdist's workers inherit it, and share what they compile
        folder = tempfile.TemporaryDirectory(prefix="hiptune-tests-", ignore_cleanup_errors=True)
        config.add_cleanup(folder.cleanup)
        os.environ["HIPTUNE_CACHE_DIR"] = folder.name
        os.environ["OMP_NUM_THREADS"] = "1"  # the idle threads of NumPy and PyTorch would spin on other workers' cores
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or hundreds of processes would each compile the package
        # A shell's background job ignores Ctrl-C, and so would every process that the tests interrupt.
        signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    return len(os.sched_getaffinity(0)) + 1  # many tests wait for a server or a timeout


def pytest_collection_finish():
    gc.freeze()  # or every full collection would go through PyTorch and all else that the tests import


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("both_engines") and "location" in metafunc.fixturenames:
        metafunc.parametrize("location", ["sqlite", "postgres"], indirect=True)


@pytest.fixture
def location(request, tmp_path):
    """What `--db` takes, for a database that is still empty."""
    if getattr(request, "param", "sqlite") == "postgres":
        return request.getfixturevalue("postgres").new_database()
    return str(tmp_path / "hiptune.db")


@pytest.fixture(scope="session")
def postgres():
    yield from running(Postgres)


@pytest.fixture
def redis():
    yield from running(Redis)


def running(kind):
    try:
        server = kind()
    except Missing as reason:
        (pytest.fail if REQUIRE_SERVERS else pytest.skip)(str(reason))
    with server:
        yield server


@cache
def missing_compiler(backend):
    with Child("hiptune.devices.backends:compiler", backend) as child:
        try:
            child.call("options", "any")
        except HiptuneError as error:
            return str(error)
    return None


@cache
def has_gpu(backend):
    try:
        return discover(backend)[0].backend != "cpu"
    except HiptuneError:
        return False


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    for marker in item.iter_markers("gpu"):
        backend = marker.kwargs.get("backend") or next(iter(marker.args), None)
        if not has_gpu(backend or "auto"):
            pytest.skip(f"needs a {backend} GPU" if backend else "needs a GPU")
    for name, backend in COMPILERS.items():
        if item.get_closest_marker(name) and (reason := missing_compiler(backend)):
            (pytest.fail if REQUIRE_COMPILERS else pytest.skip)(reason)
