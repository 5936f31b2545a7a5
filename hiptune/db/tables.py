"""The schema. Every change here needs a migration; a test compares the two.

Records are stored as the JSON of their types in `hiptune.model`, beside the columns that queries need.
Times are seconds since the epoch.
"""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Computed,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    false,
)

metadata = MetaData()

_RowNumber = BigInteger().with_variant(Integer, "sqlite")  # which numbers rows only in a column of that very type
_KIND = (
    "device_key || ' ' || op || ' ' || dtype || ' ' || template || ' ' || template_sha256 || ' ' || compiler"
    " || ' ' || CAST(format AS TEXT) || CASE WHEN is_best THEN ' best' ELSE ' former' END"
)

devices = Table("devices", metadata, Column("key", Text, primary_key=True), Column("info", Text, nullable=False))

workers = Table(
    "workers",
    metadata,
    Column("id", Text, primary_key=True),
    Column("device_key", Text, ForeignKey("devices.key"), nullable=False),
    Column("seen_at", Double, nullable=False),
)

results = Table(
    "results",
    metadata,
    Column("number", _RowNumber, primary_key=True),  # orders pages
    Column("id", Text, nullable=False, unique=True),
    Column("problem_key", Text, nullable=False),
    Column("device_key", Text, ForeignKey("devices.key"), nullable=False),
    Column("op", Text, nullable=False),
    Column("dtype", Text, nullable=False),
    Column("template", Text, nullable=False),
    Column("template_sha256", Text, nullable=False),  # a range's are written one after another
    Column("compiler", Text, nullable=False),
    Column("median_us", Double),  # `Result.typical_us`
    Column("document", Text, nullable=False),
    Column("format", Integer, nullable=False, server_default="1"),  # the least `?format=` that lists the row
    Column("is_best", Boolean, nullable=False, server_default=false()),  # repeats the table `best`, for `kind`
    Column("searched_at", Double, nullable=False, server_default="0"),
    Column("kind", Text, Computed(_KIND)),  # `listing.py` explains it
    Index("results_by_problem", "problem_key", "device_key"),
    Index("results_by_kind", "kind", "number"),
)

# Apart from `results`, so that look-ups and listings never page through code.
artifacts = Table(
    "artifacts",
    metadata,
    Column("result_id", Text, ForeignKey("results.id"), primary_key=True),
    Column("source", Text, nullable=False),
    Column("binary", LargeBinary, nullable=False),
)

best = Table(
    "best",
    metadata,
    Column("problem_key", Text, primary_key=True),
    Column("device_key", Text, ForeignKey("devices.key"), primary_key=True),
    Column("result_id", Text, ForeignKey("results.id"), nullable=False, unique=True),
    sqlite_with_rowid=False,
)

# The index of similar problems; `neighbours.py` explains it.
lanes = Table(
    "lanes",
    metadata,
    Column("lane", BigInteger, primary_key=True),
    Column("position", Double, primary_key=True),
    Column("problem_key", Text, primary_key=True),
    sqlite_with_rowid=False,
)

misses = Table(
    "misses",
    metadata,
    Column("problem_key", Text, primary_key=True),
    Column("device_key", Text, ForeignKey("devices.key"), primary_key=True),
    Column("op", Text, nullable=False),
    Column("problem", Text, nullable=False),
    Column("count", BigInteger, nullable=False),
    Column("last_missed_at", Double, nullable=False),
    Column("format", Integer, nullable=False, server_default="1"),
    Index("misses_by_count", "count", "last_missed_at"),
    Index("misses_by_age", "last_missed_at"),
)

trials = Table(
    "trials",
    metadata,
    Column("number", _RowNumber, primary_key=True),
    Column("problem_key", Text, nullable=False),
    Column("device_key", Text, ForeignKey("devices.key"), nullable=False),
    Column("result_id", Text, ForeignKey("results.id")),  # null until a search ends in one
    Column("job_id", Text, nullable=False),  # whose result it is to join
    Column("attempt", Text, nullable=False),  # the token of the lease under which it was made
    Column("candidate", Text, nullable=False),  # a hash of the template's name, the config and any span
    Column("template_sha256", Text, nullable=False),
    Column("compiler", Text, nullable=False),
    Column("document", Text, nullable=False),
    Index("trials_by_attempt", "attempt", "candidate", unique=True),
    Index("trials_by_result", "result_id"),
    Index("trials_by_problem", "problem_key", "device_key"),
)

jobs = Table(
    "jobs",
    metadata,
    Column("number", _RowNumber, primary_key=True),  # orders the queue and pages
    Column("id", Text, nullable=False, unique=True),
    Column("key", Text, nullable=False),
    Column("device_key", Text, ForeignKey("devices.key"), nullable=False),
    Column("problem", Text, nullable=False),
    Column("options", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("cancelling", Boolean, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("progress", Text, nullable=False),
    Column("worker_id", Text),
    Column("lease_token", Text),
    Column("lease_until", Double),
    Column("incumbent_id", Text, ForeignKey("results.id")),  # the stored best when the job was claimed
    Column("result_id", Text, ForeignKey("results.id")),
    Column("error", Text),
    Column("created_at", Double, nullable=False),
    Column("finished_at", Double),
    Column("format", Integer, nullable=False, server_default="1"),
    Column("excused", Boolean, nullable=False, server_default=false()),  # the service's own stop cut its lease off
    Index("jobs_by_key", "key"),
    Index("jobs_by_result", "result_id"),
    Index("jobs_by_incumbent", "incumbent_id"),
    Index("jobs_by_state", "state", "device_key"),
)
