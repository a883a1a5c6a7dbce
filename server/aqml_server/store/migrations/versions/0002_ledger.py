"""The ledger and the measurement cache."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "ledger",
        sa.Column("id", sa.Integer, primary_key=True),
        *(sa.Column(name, sa.Text, nullable=False, index=True) for name in ("owner", "state")),
        *(
            sa.Column(name, sa.Text, nullable=False)
            for name in ("job", "device", "kind", "tag", "ibm_id", "manifest")
        ),
        *(
            sa.Column(name, sa.Double, nullable=False)
            for name in ("budget", "estimate", "reserved", "charged", "created")
        ),
        *(sa.Column(name, sa.Double) for name in ("resource_units", "sent", "settled")),
        *(sa.Column(name, sa.Integer, nullable=False) for name in ("circuits", "shots")),
    )
    op.create_table(
        "measurements",
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("job", sa.Text, nullable=False, index=True),
        sa.Column("calibration", sa.Text, nullable=False),
        sa.Column("created", sa.Double, nullable=False, index=True),
        *(sa.Column(name, sa.LargeBinary, nullable=False) for name in ("outcomes", "flips")),
    )
