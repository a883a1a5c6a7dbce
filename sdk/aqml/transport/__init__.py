"""Connections to a server or to the local service. RPCs return records, never the classes of aqml.api."""
