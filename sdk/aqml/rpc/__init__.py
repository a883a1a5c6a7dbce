"""Converters and addresses, shared by the client and the server."""
