"""Fitted data and NumPy inference, with no I/O."""
