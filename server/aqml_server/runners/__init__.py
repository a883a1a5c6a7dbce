"""Execute work items, in a process pool or on Ray Tune."""
