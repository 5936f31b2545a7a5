"""Create the first tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table("devices", sa.Column("key", sa.Text, primary_key=True), sa.Column("info", sa.Text, nullable=False))
    op.create_table(
        "workers",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("device_key", sa.Text, sa.ForeignKey("devices.key"), nullable=False),
        sa.Column("seen_at", sa.Double, nullable=False),
    )
    op.create_table(
        "results",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("id", sa.Text, nullable=False, unique=True),
        sa.Column("problem_key", sa.Text, nullable=False),
        sa.Column("device_key", sa.Text, sa.ForeignKey("devices.key"), nullable=False),
        sa.Column("op", sa.Text, nullable=False),
        sa.Column("dtype", sa.Text, nullable=False),
        sa.Column("template", sa.Text, nullable=False),
        sa.Column("template_sha256", sa.Text, nullable=False),
        sa.Column("compiler", sa.Text, nullable=False),
        sa.Column("median_us", sa.Double),
        sa.Column("document", sa.Text, nullable=False),
        sa.Index("results_by_problem", "problem_key", "device_key"),
    )
    op.create_table(
        "artifacts",
        sa.Column("result_id", sa.Text, sa.ForeignKey("results.id"), primary_key=True),
        sa.Column("source", sa.Text, nullable=False),
        sa.Column("binary", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "best",
        sa.Column("problem_key", sa.Text, primary_key=True),
        sa.Column("device_key", sa.Text, sa.ForeignKey("devices.key"), primary_key=True),
        sa.Column("result_id", sa.Text, sa.ForeignKey("results.id"), nullable=False, unique=True),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "lanes",
        sa.Column("lane", sa.BigInteger, primary_key=True),
        sa.Column("position", sa.Double, primary_key=True),
        sa.Column("problem_key", sa.Text, primary_key=True),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "misses",
        sa.Column("problem_key", sa.Text, primary_key=True),
        sa.Column("device_key", sa.Text, sa.ForeignKey("devices.key"), primary_key=True),
        sa.Column("op", sa.Text, nullable=False),
        sa.Column("problem", sa.Text, nullable=False),
        sa.Column("count", sa.BigInteger, nullable=False),
        sa.Column("last_missed_at", sa.Double, nullable=False),
        sa.Index("misses_by_count", "count", "last_missed_at"),
        sa.Index("misses_by_age", "last_missed_at"),
    )
    op.create_table(
        "trials",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("problem_key", sa.Text, nullable=False),
        sa.Column("device_key", sa.Text, sa.ForeignKey("devices.key"), nullable=False),
        sa.Column("result_id", sa.Text, sa.ForeignKey("results.id")),
        sa.Column("job_id", sa.Text, nullable=False),
        sa.Column("attempt", sa.Text, nullable=False),
        sa.Column("candidate", sa.Text, nullable=False),
        sa.Column("template_sha256", sa.Text, nullable=False),
        sa.Column("compiler", sa.Text, nullable=False),
        sa.Column("document", sa.Text, nullable=False),
        sa.Index("trials_by_attempt", "attempt", "candidate", unique=True),
        sa.Index("trials_by_result", "result_id"),
        sa.Index("trials_by_problem", "problem_key", "device_key"),
    )
    op.create_table(
        "jobs",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("id", sa.Text, nullable=False, unique=True),
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("device_key", sa.Text, sa.ForeignKey("devices.key"), nullable=False),
        sa.Column("problem", sa.Text, nullable=False),
        sa.Column("options", sa.Text, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("cancelling", sa.Boolean, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("progress", sa.Text, nullable=False),
        sa.Column("worker_id", sa.Text),
        sa.Column("lease_token", sa.Text),
        sa.Column("lease_until", sa.Double),
        sa.Column("incumbent_id", sa.Text, sa.ForeignKey("results.id")),
        sa.Column("result_id", sa.Text, sa.ForeignKey("results.id")),
        sa.Column("error", sa.Text),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("finished_at", sa.Double),
        sa.Index("jobs_by_key", "key"),
        sa.Index("jobs_by_state", "state", "device_key"),
    )
