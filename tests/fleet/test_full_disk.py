import os
import resource
import subprocess
import sys

import pytest

from tests.service.bare import refusal
from tests.service.running import GEMM, PATIENCE, QUICK, eventually


def limit_files(pid, size):
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def test_a_full_disk_loses_nothing(cluster):
    cluster.serve()
    worker = cluster.worker()
    cluster.wait_for_workers(1)
    body = GEMM | {"budget": {"seconds": 2}}
    path = cluster.http.post("/tune?wait=0", json=body).headers["location"]
    eventually(lambda: cluster.get(path)["state"] == "running")

    # The database's disk. The search ends meanwhile, and its report waits.
    service = cluster.nodes[0]
    limit_files(service.pid, 4096)
    response = cluster.http.post("/tune", json=GEMM | {"seed": 1})
    assert refusal(response) == (503, "storage", None)
    eventually(lambda: worker.said("report failed"))
    assert cluster.get(path)["state"] == "running"
    waiting = cluster.http.post(f"/tune?wait={PATIENCE}", json=body)
    assert (path, waiting.json()["job"]["state"]) == (f"/jobs/{waiting.json()['job']['id']}", "running")
    for told in (waiting, cluster.http.get(f"{path}?wait={PATIENCE}"), cluster.http.get("/healthz")):
        assert refusal(told) == (503, "storage", None)
        assert response.json()["detail"] in told.json()["detail"]
    limit_files(service.pid, resource.RLIM_INFINITY)
    eventually(lambda: cluster.get("/healthz"))
    job = cluster.get(f"{path}?wait={PATIENCE}")
    assert (job["state"], job["attempts"]) == ("done", 1)
    assert cluster.is_whole(job["result"])

    # The worker's disk, where not even a compiler's output fits.
    other = {"op": "gemm", "shape": "9x7x5", "dtype": "fp64"} | QUICK
    for process in worker.family():
        limit_files(process.pid, 4096)
    response = cluster.http.post("/tune", json=other)
    assert refusal(response) == (409, "failed", None)
    assert "file size limit" in response.json()["job"]["error"].lower()
    for process in worker.family():
        limit_files(process.pid, resource.RLIM_INFINITY)
    assert cluster.http.post("/tune", json=other).json()["verified"]


def test_a_disk_without_room_is_unhealthy_before_any_write_fails(head, monkeypatch):
    assert head.http.get("/healthz").json()["status"] == "ok"
    monkeypatch.setattr("hiptune.db.database.MIN_FREE_BYTES", 2**62)
    response = head.http.get("/healthz")
    assert (refusal(response), response.json()["detail"]) == ((503, "storage", None), "The database's disk is full.")


def test_a_full_compile_cache_costs_only_time(tmp_path):
    full = 'mount -t tmpfs -o size=4k tmpfs "$0" && fallocate -l 4k "$0/filler" && "$@" && find "$0" -type f'
    cache = tmp_path / "cache"
    cache.mkdir()
    inside = ["unshare", "--map-root-user", "--mount", "sh", "-c", full, cache]
    if subprocess.run([*inside, "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace, for a tmpfs")
    tune = [sys.executable, "-m", "hiptune", "tune", "gemm", "8x8x8", "--trials=1", "--backend=cpu", "--db=a.db"]
    done = subprocess.run(
        [*inside, *tune],
        cwd=tmp_path,
        env=os.environ | {"HIPTUNE_CACHE_DIR": str(cache)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert [line for line in done.stdout.splitlines() if line.startswith(str(cache))] == [f"{cache}/filler"]
