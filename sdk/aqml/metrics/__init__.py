"""Scores of predictions and alarms."""
