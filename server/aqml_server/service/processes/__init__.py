"""The job drivers and Ray's processes."""
