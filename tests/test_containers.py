"""What can be checked of `docker/` with no Docker engine."""

import json
import os
import secrets
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from hiptune import Client
from tests.cluster import Cluster
from tests.conftest import REQUIRE_SERVERS
from tests.servers import START_SECONDS, Redis, wait_for

DOCKER = Path(__file__).parents[1] / "docker"
SECRETS = ("POSTGRES_PASSWORD", "REDIS_PASSWORD", "HIPTUNE_READ_TOKEN", "HIPTUNE_TUNE_TOKEN", "HIPTUNE_WORKER_TOKEN")


def program(name):
    path = shutil.which(name) or shutil.which(name, path=Path(sys.executable).parent)
    return path or (pytest.fail if REQUIRE_SERVERS else pytest.skip)(f"needs {name}")


def compose(variables, file="compose.yaml"):
    options = ["--file", file, "--env-file", os.devnull, "--profile", "*"]
    command = [program("docker-compose"), *options, "config", "--format", "json"]
    return subprocess.run(command, cwd=DOCKER, env=variables, capture_output=True, text=True)


@pytest.fixture
def variables():
    return {name: secrets.token_hex(24) for name in SECRETS}


def test_the_dockerfile_passes_its_linter():
    done = subprocess.run([program("hadolint"), DOCKER / "Dockerfile"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("missing", SECRETS)
def test_the_stack_has_no_default_secret(variables, missing):
    done = compose(variables | {missing: ""})
    assert done.returncode
    assert missing in done.stderr


def test_the_stack_is_published_only_on_loopback(variables):
    services = json.loads(compose(variables).stdout)["services"].values()
    assert {port["host_ip"] for service in services for port in service.get("ports", [])} == {"127.0.0.1"}


def test_no_two_services_build_one_tag(variables):
    tags = [service["image"] for service in json.loads(compose(variables).stdout)["services"].values()]
    assert len(set(tags)) == len(tags) == 6


def test_a_machine_with_only_workers_needs_only_their_secrets():
    own = {"HEAD": "head", "REDIS_PASSWORD": "one", "HIPTUNE_WORKER_TOKEN": "two"}
    services = json.loads(compose(own, "workers.yaml").stdout)["services"]
    assert services.keys() == {"worker-rocm", "worker-cuda", "worker-cpu"}
    assert services["worker-cuda"]["environment"] == {
        "HIPTUNE_BROKER": "redis://:one@head:6379/0",
        "HIPTUNE_URL": "http://head:8000",
        "HIPTUNE_TOKEN": "two",
    }
    assert "render" in services["worker-rocm"]["group_add"]
    numbered = json.loads(compose(own | {"RENDER_GID": "993"}, "workers.yaml").stdout)["services"]
    assert "993" in numbered["worker-rocm"]["group_add"]


@pytest.mark.slow
def test_the_stacks_settings_tune_a_problem_and_pass_its_health_checks(variables, postgres, tmp_path):
    program("redis-server")
    database = postgres.new_database()
    variables["POSTGRES_PASSWORD"] = postgres.password
    services = json.loads(compose(variables).stdout)["services"]
    with ComposedRedis(services["redis"]) as redis, Cluster(tmp_path, database, redis.url) as cluster:
        common, port = cluster.environment | {"HIPTUNE_BACKEND": "cpu"}, cluster.url.rpartition(":")[2]
        # What Compose's network would resolve.
        places = {
            "@redis:6379": f"@127.0.0.1:{redis.port}",
            "@postgres/hiptune": "@" + database.partition("@")[2],
            "http://api:8000": cluster.url,
        }
        text = json.dumps({name: services[name]["environment"] for name in ("api", "worker-cpu")})
        for name, place in places.items():
            assert name in text
            text = text.replace(name, place)
        api, worker = (common | {"HIPTUNE_PORT": port} | own for own in json.loads(text).values())

        assert not is_healthy(api)
        cluster.environment = api
        cluster.start("serve")
        wait_for(lambda: is_healthy(api), START_SECONDS, "the API's health")
        assert not is_healthy(worker)
        cluster.environment = worker
        cluster.start(*services["worker-cpu"]["command"])
        wait_for(lambda: is_healthy(worker), START_SECONDS, "the worker's health")

        with Client(cluster.url, token=variables["HIPTUNE_TUNE_TOKEN"]) as client:
            result = client.tune({"op": "gemm", "shape": "16x16x16"}, budget={"trials": 1})
        with Client(cluster.url, token=variables["HIPTUNE_READ_TOKEN"]) as client:
            assert client.best(result.problem).id == result.id


def is_healthy(environment):
    command = [sys.executable, DOCKER / "healthcheck.py"]
    return subprocess.run(command, env=environment, capture_output=True).returncode == 0


class ComposedRedis(Redis):
    """Started by the service's own command, and awaited by its own health check."""

    def __init__(self, service):
        super().__init__()
        self._service = service

    def start(self):
        environment = os.environ | self._service["environment"]
        *shell, line = self._service["command"]
        line = line.replace("$$", "$").replace("redis-server", f"redis-server --bind 127.0.0.1 --port {self.port}")
        self._process = subprocess.Popen([*shell, line], cwd=self._folder, env=environment, stdout=subprocess.DEVNULL)
        check = self._service["healthcheck"]["test"][1].replace("redis-cli", f"redis-cli -p {self.port}")
        wait_for(lambda: subprocess.run(check, shell=True, env=environment).returncode == 0, START_SECONDS, "Redis")
        assert subprocess.run(check, shell=True).returncode, "Redis answers without its password"
