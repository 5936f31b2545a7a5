from contextlib import closing

import pytest

from hiptune.client.connection import Connection
from hiptune.client.dispatcher import HttpDispatcher
from tests.cluster import Cluster
from tests.service.bare import serving
from tests.service.running import no_settings_from_outside  # noqa: F401


@pytest.fixture
def cluster(tmp_path, location, redis):
    with Cluster(tmp_path, location, redis.url) as running:
        yield running
        secrets = [redis.password, *([location.split(":")[2].partition("@")[0]] if "@" in location else [])]
        for node in running.nodes:
            assert not any(map(node.said, [*secrets, "database is locked"])), node.log.read_text()


@pytest.fixture
def head(location):
    """A fleet's service in this process. The test is its worker, through `remote`."""
    with serving(location, has_fleet=True) as running, closing(Connection(str(running.http.base_url), None)) as link:
        running.link, running.remote = link, HttpDispatcher(link, running.service.catalog.templates)
        yield running
