"""The database schema. A change here needs a migration. Times are Unix timestamps."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    false,
)
from sqlalchemy import UniqueConstraint as Unique

metadata = MetaData()

users = Table(
    "users",
    metadata,
    Column("name", Text, primary_key=True),
    Column("is_admin", Boolean, nullable=False),
    Column("max_workers", Integer),
    Column("max_jobs", Integer),
    Column("qpu_seconds", Double),
)

tokens = Table(
    "tokens",
    metadata,
    Column("id", Text, primary_key=True),
    Column("owner", ForeignKey("users.name"), nullable=False),
    Column("digest", Text, nullable=False, unique=True),
    Column("created", Double, nullable=False),
    Column("revoked", Boolean, nullable=False),
)

jobs = Table(
    "jobs",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("owner", Text, nullable=False),
    Column("request_id", Text, nullable=False),
    Column("title", Text, nullable=False),
    Column("options", Text, nullable=False),
    Column("state", Text, nullable=False, index=True),
    Column("created", Double, nullable=False),
    Column("ended", Double),
    Column("seconds_run", Double, nullable=False),
    Column("cancelling", Boolean, nullable=False),
    Column("has_model", Boolean, nullable=False),
    Column("phase", Text, nullable=False),
    Column("trials_done", Integer, nullable=False),
    Column("trials_planned", Integer),
    Column("best_score", Double),
    Column("best_circuits", BigInteger),
    Column("error_reason", Text, nullable=False),
    Column("error_message", Text, nullable=False),
    Unique("owner", "request_id"),
)

# A job's study: `candidate` is a leaderboard row, and `outcome` is the trial result given to the sampler.
trials = Table(
    "trials",
    metadata,
    Column("job_id", ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("candidate", Text, nullable=False),
    Column("outcome", Text, nullable=False),
    Column("worker", Text, nullable=False),
    Column("started", Double, nullable=False),
    Column("ended", Double, nullable=False),
)

# `job` is not a foreign key, as entries remain after their job is deleted.
ledger = Table(
    "ledger",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("owner", Text, nullable=False, index=True),
    Column("job", Text, nullable=False),
    Column("budget", Double, nullable=False),
    Column("device", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("state", Text, nullable=False, index=True),
    Column("circuits", Integer, nullable=False),
    Column("shots", Integer, nullable=False),
    Column("estimate", Double, nullable=False),
    Column("reserved", Double, nullable=False),
    Column("charged", Double, nullable=False),
    Column("resource_units", Double),
    Column("tag", Text, nullable=False),
    Column("ibm_id", Text, nullable=False),
    Column("manifest", Text, nullable=False),
    Column("created", Double, nullable=False),
    Column("sent", Double),
    Column("settled", Double),
    Column("has_complete_bill", Boolean, nullable=False, server_default=false()),
)

measurements = Table(
    "measurements",
    metadata,
    Column("key", Text, primary_key=True),
    Column("job", Text, nullable=False, index=True),
    Column("calibration", Text, nullable=False),
    Column("created", Double, nullable=False, index=True),
    Column("outcomes", LargeBinary, nullable=False),
    Column("flips", LargeBinary, nullable=False),
)
