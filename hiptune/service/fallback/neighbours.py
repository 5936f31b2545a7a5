"""What a search, or a fallback plan, is told of the tuned problems near its own."""

from sqlalchemy import Connection

from hiptune.db import results, trials
from hiptune.model.device import DeviceInfo
from hiptune.model.task import Neighbour
from hiptune.service.catalog import Catalog

NEIGHBOURS = 3


def read_neighbour(connection: Connection, catalog: Catalog, result_id: str, device: DeviceInfo) -> Neighbour:
    result = results.get(connection, result_id)
    assert result, "results are never deleted"
    return Neighbour(result=catalog.marked(result), trials=trials.behind(connection, result, device, catalog.hashes))
