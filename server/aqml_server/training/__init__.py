"""Numerical code that families and tasks share."""
