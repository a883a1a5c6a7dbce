"""Timing, with the standard library alone, so that peers' environments can import it."""

import time


def measure_min_seconds(function, seconds=1.0):
    """Return the minimum duration of repeated calls. A call of over ten seconds is not repeated."""
    durations, deadline = [], time.perf_counter() + seconds
    while not durations or time.perf_counter() < deadline or (len(durations) < 3 and min(durations) < 10):
        started = time.perf_counter()
        function()
        durations.append(time.perf_counter() - started)
    return min(durations)
