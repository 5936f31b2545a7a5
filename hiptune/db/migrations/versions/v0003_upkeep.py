"""Hash every binary, and add what filtering, deleting and listing by format need."""

import hashlib
import json
from datetime import datetime

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_KIND = (
    "device_key || ' ' || op || ' ' || dtype || ' ' || template || ' ' || template_sha256 || ' ' || compiler"
    " || ' ' || CAST(format AS TEXT) || CASE WHEN is_best THEN ' best' ELSE ' former' END"
)
_BATCH = sa.text(
    'SELECT number, id, document, "binary" FROM results LEFT JOIN artifacts ON result_id = id'
    " WHERE number > :last ORDER BY number LIMIT 100"
)
_FILL = sa.text(
    "UPDATE results SET document = :document, searched_at = :searched_at,"
    " is_best = EXISTS (SELECT 1 FROM best WHERE result_id = results.id) WHERE number = :number"
)


def upgrade() -> None:
    connection = op.get_bind()
    for table in ("results", "jobs", "misses"):
        op.add_column(table, sa.Column("format", sa.Integer, nullable=False, server_default="1"))
    op.add_column("jobs", sa.Column("excused", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("results", sa.Column("is_best", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("results", sa.Column("searched_at", sa.Double, nullable=False, server_default="0"))
    last = 0
    while rows := connection.execute(_BATCH, {"last": last}).all():
        connection.execute(_FILL, [_filled(row.number, row.document, row.binary or b"") for row in rows])
        last = rows[-1].number
    # SQLite cannot add a stored column to a table, and PostgreSQL cannot index a virtual one.
    kind = sa.Computed(_KIND, persisted=connection.dialect.name == "postgresql")
    op.add_column("results", sa.Column("kind", sa.Text, kind))
    op.create_index("results_by_kind", "results", ["kind", "number"])
    op.create_index("jobs_by_result", "jobs", ["result_id"])
    op.create_index("jobs_by_incumbent", "jobs", ["incumbent_id"])


def _filled(number: int, document: str, binary: bytes) -> dict[str, object]:
    """The hash is appended to the text, so that all the rest stays as it was written."""
    return {
        "number": number,
        "document": f'{document.removesuffix("}")},"binary_sha256":"{hashlib.sha256(binary).hexdigest()}"}}',
        "searched_at": datetime.fromisoformat(json.loads(document)["created_at"]).timestamp(),
    }
