"""Proposers choose the settings of each trial."""
