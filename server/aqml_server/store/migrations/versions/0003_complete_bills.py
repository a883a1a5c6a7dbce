"""Marks the ledger entries that estimates are calibrated from."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    # Existing rows get False: they do not record whether their charge was a fallback or a truncated bill.
    op.add_column(
        "ledger", sa.Column("has_complete_bill", sa.Boolean, nullable=False, server_default=sa.false())
    )
