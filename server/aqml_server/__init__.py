"""The aqml search service."""
