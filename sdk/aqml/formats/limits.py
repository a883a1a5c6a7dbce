"""Format versions and size limits. This module imports no library, so the service starts quickly."""

MODEL_FORMAT_VERSION = 2
MAX_UPLOAD_BYTES = 1 << 30
MAX_EXECUTION_REQUEST_BYTES = 128 << 20
