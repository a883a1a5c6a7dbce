"""Generated from proto/aqml/v1 by scripts/generate-stubs."""
