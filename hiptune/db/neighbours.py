"""Finding the tuned problems that are nearest to a given one, at a cost that does not grow with their number.

An index has one dimension, and problems have several. So each tuned problem is filed in a few lanes, each of
which holds problems that agree in something, ordered by one number. A look-up reads the few on either side of
its own place in each of its lanes, and ranks those by their real distance.
"""

import hashlib
import json
from functools import lru_cache
from math import floor

from sqlalchemy import Connection, bindparam, delete, select, union_all

from hiptune.db.tables import best, lanes, results
from hiptune.db.upsert import upsert
from hiptune.model.ops import stored_problem
from hiptune.model.problem import Problem
from hiptune.model.similarity import Profile
from hiptune.model.unreadable import UnreadableProblem

REACH = 8  # problems read on each side, in each lane
_CELL_DOUBLINGS = 2

_IN_LANE = select(lanes.c.problem_key).where(lanes.c.lane == bindparam("lane")).limit(REACH)
_ABOVE = _IN_LANE.where(lanes.c.position >= bindparam("position")).order_by(lanes.c.position)
_BELOW = _IN_LANE.where(lanes.c.position < bindparam("position")).order_by(lanes.c.position.desc())
BESIDE = union_all(select(_ABOVE.subquery()), select(_BELOW.subquery()))
PROBLEMS = (
    select(results.c.id, results.c.document)
    .join_from(best, results, best.c.result_id == results.c.id)
    .where(best.c.problem_key.in_(bindparam("problems", expanding=True)), best.c.device_key == bindparam("device"))
)


def file(connection: Connection, problem: Problem, device_key: str) -> None:
    """Let look-ups find a problem that now has a best result."""
    rows = [place | {"problem_key": problem.key} for place in places(problem, device_key)]
    connection.execute(upsert(connection, lanes).on_conflict_do_nothing(), rows)


def unfile(connection: Connection, problem: Problem, device_key: str) -> None:
    for place in places(problem, device_key):
        connection.execute(delete(lanes).filter_by(problem_key=problem.key, **place))


def nearest(connection: Connection, problem: Problem, device_key: str, count: int) -> list[str]:
    """The ids of the best results of other problems of this op and dtype, the nearest first."""
    keys = {key for place in places(problem, device_key) for key in connection.scalars(BESIDE, place)}
    found = connection.execute(PROBLEMS, {"problems": list(keys - {problem.key}), "device": device_key})
    profile = Profile.of(problem)
    ranked = sorted((profile.distance(other), result_id) for result_id, text in found if (other := _profile(text)))
    return [result_id for _, result_id in ranked[:count]]


def places(problem: Problem, device_key: str) -> list[dict[str, int | float | str]]:
    """A problem's lanes and its position in each. A change here, or in `Profile`, needs a migration that refiles."""
    profile = Profile.of(problem)
    kind, extents = profile.kind, profile.extents
    # Rounded, so that a lane does not hang on the last bit of one C library's logarithm.
    rounded = {name: [round(log, 6) for log in logs] for name, logs in extents.items()}
    cell = [floor(log / _CELL_DOUBLINGS + 0.5) for logs in extents.values() for log in logs]
    positions = [
        *((["all but one extent", kind, rounded | {name: None}], sum(logs)) for name, logs in extents.items()),
        (["roughly the extents", kind, cell], profile.size),
        (["the kind", kind], profile.size),
        (["only the op and dtype"], profile.size),
    ]
    return [
        {"lane": _number([device_key, problem.op, problem.dtype.value, agreement]), "position": position}
        for agreement, position in positions
    ]


@lru_cache(maxsize=2048)  # reading a look-up's few dozen problems would be most of its cost
def _profile(document: str) -> Profile | None:
    problem = stored_problem(json.loads(document)["problem"])
    return None if isinstance(problem, UnreadableProblem) else Profile.of(problem)


def _number(description: object) -> int:
    return int.from_bytes(hashlib.sha256(json.dumps(description, sort_keys=True).encode()).digest()[:8], signed=True)
