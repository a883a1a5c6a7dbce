"""Paid work on IBM's devices: the client, the shared queue, and sessions."""
