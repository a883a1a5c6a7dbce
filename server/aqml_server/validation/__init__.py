"""Splits, cross-validation and score estimates."""
