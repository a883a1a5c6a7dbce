"""A detector's fitted data and inference."""
