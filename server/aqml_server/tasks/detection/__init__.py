"""The task of anomaly detection."""
