"""Persistent state in SQLite or PostgreSQL: users, jobs, trials, measurements and the ledger."""
