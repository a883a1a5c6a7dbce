"""Families for classification and regression."""
