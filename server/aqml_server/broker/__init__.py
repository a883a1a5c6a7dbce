"""Runs circuits on devices, with caching, budgets and worker processes."""
