"""Users, tokens, jobs and their trials."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "users",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("is_admin", sa.Boolean, nullable=False),
        *(sa.Column(name, sa.Integer) for name in ("max_workers", "max_jobs")),
        sa.Column("qpu_seconds", sa.Double),
    )
    op.create_table(
        "tokens",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("owner", sa.Text, sa.ForeignKey("users.name"), nullable=False),
        sa.Column("digest", sa.Text, nullable=False, unique=True),
        sa.Column("created", sa.Double, nullable=False),
        sa.Column("revoked", sa.Boolean, nullable=False),
    )
    texts = ("owner", "request_id", "title", "options", "phase", "error_reason", "error_message")
    op.create_table(
        "jobs",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("id", sa.Text, nullable=False, unique=True),
        sa.Column("state", sa.Text, nullable=False, index=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in texts),
        *(sa.Column(name, sa.Double, nullable=False) for name in ("created", "seconds_run")),
        *(sa.Column(name, sa.Double) for name in ("ended", "best_score")),
        *(sa.Column(name, sa.Boolean, nullable=False) for name in ("cancelling", "has_model")),
        sa.Column("trials_done", sa.Integer, nullable=False),
        sa.Column("trials_planned", sa.Integer),
        sa.Column("best_circuits", sa.BigInteger),
        sa.UniqueConstraint("owner", "request_id"),
    )
    op.create_table(
        "trials",
        sa.Column("job_id", sa.Text, sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("candidate", "outcome", "worker")),
        *(sa.Column(name, sa.Double, nullable=False) for name in ("started", "ended")),
    )
