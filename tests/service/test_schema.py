"""No request that schemathesis makes from the OpenAPI schema gets a 5xx, or an answer that the schema lacks.

`HIPTUNE_TEST_FUZZ_SECONDS` makes it a long run of every phase, on both engines.
"""

import os
import subprocess
import sys

import pytest

from hiptune.db import fleet
from hiptune.service.http.access import Access
from tests.service.bare import AMD, TOKENS, answer, bearer, serving, store
from tests.service.running import GEMM

SECONDS = os.environ.get("HIPTUNE_TEST_FUZZ_SECONDS")
EFFORT = f"--max-time {SECONDS}" if SECONDS else "--phases examples,fuzzing --max-examples 8 --seed 1"
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
# Values that get a request past its first check, which chance alone seldom does.
HINTS = """
dictionaries.ids.values = ["ID", "plan-", "plan-e30"]
dictionaries.shapes.values = ["24x20x12", "2x1x7x2147483647", "1x4x9x9,8x2x3x3", "1x3x9,3", "5x8"]
parameters."path.id" = {dictionary = "ids", probability = 0.5}
parameters."query.shape" = {dictionary = "shapes", probability = 0.7}
"""

pytestmark = [pytest.mark.both_engines] if SECONDS else []


@pytest.mark.slow
def test_schemathesis_finds_no_fault(location, tmp_path, monkeypatch):
    # A device with no worker gives 503 by design, so this one never falls silent. It takes no job, so nothing may wait.
    monkeypatch.setattr(fleet, "SILENCE_SECONDS", 1e6)
    with serving(location, access=Access(dict.fromkeys(TOKENS, (TOKENS["tune"],)))) as running:
        running.room.close()
        running.join(AMD)
        result = store(running.database, answer(GEMM))
        (tmp_path / "schemathesis.toml").write_text(HINTS.replace("ID", result.id))
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{running.http.base_url}/openapi.json"]
        options = f"{EFFORT} --checks {CHECKS} --suppress-health-check all --request-timeout 120 --max-redirects 0"
        done = subprocess.run(
            [*command, *options.split(), "--header", f"Authorization: Bearer {TOKENS['tune']}"],
            cwd=tmp_path,
            env=os.environ | {"no_proxy": "127.0.0.1"},
        )
        assert done.returncode == 0
        assert running.http.get("/jobs", headers=bearer("tune")).json()["items"], "it never got past the gate"
