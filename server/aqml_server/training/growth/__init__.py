"""Grows a circuit gate by gate: its representation, its loss, the candidate insertions and the growth loop."""
