"""The job queue, CPU allocation and validation."""
