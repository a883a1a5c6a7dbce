"""The gRPC service, its job queue, and its child processes."""
