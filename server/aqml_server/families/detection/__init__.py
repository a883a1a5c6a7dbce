"""Families for anomaly detection."""
