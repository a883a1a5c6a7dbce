"""Child processes and thread pools, which keep slow or large work off the server's event loop."""
