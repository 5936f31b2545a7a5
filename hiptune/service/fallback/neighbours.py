"""What a search, or a fallback plan, is told of the tuned problems near its own."""

from collections.abc import Iterable

from sqlalchemy import Connection

from hiptune.db import results, trials
from hiptune.model.device import DeviceInfo
from hiptune.model.task import Neighbour
from hiptune.service.catalog import Catalog

NEIGHBOURS = 3


def read_neighbours(
    connection: Connection, catalog: Catalog, ids: Iterable[str], device: DeviceInfo
) -> list[Neighbour]:
    """Less any that have been deleted since their ids were read."""
    found = filter(None, (results.get(connection, result_id) for result_id in ids))
    return [
        Neighbour(result=catalog.marked(result), trials=trials.behind(connection, result, device, catalog.hashes))
        for result in found
    ]
