"""Converts the JSON content of a model file or an upload from each earlier format version to the next."""

from typing import Any

_VERSION_1_WARNING_PREFIXES = ("Check ", "min_score", "The budget ran out", "The search was cancelled")


def upgrade_model_from_version_1(record: dict[str, Any]) -> None:
    """Members that version 2 adds and that are not set here have defaults with the meaning of version 1."""
    record["summary"]["options"]["store_rows"] = True  # version 1 always stored individual rows
    _add_note_kinds(record["summary"])
    if record["type"] == "model":
        record["calibration"] = {"inverse_temperature": record.pop("sharpness", 1.0)}
        stage = record["pipeline"]["stage"]
    else:
        record["pipeline"]["core"]["scorer"]["landmarks_are_rows"] = True
        record["contamination"] = record.get("contamination") or None  # 0 gave the default threshold
        stage = record["pipeline"]["core"]["autoencoder"]["stage"]
    record["summary"]["cost"]["n_weights"] = stage.get("circuit", {}).get("n_weights", 0)
    for alternative in record.get("alternatives", {}).values():
        upgrade_model_from_version_1(alternative)


def upgrade_upload_from_version_1(upload: dict[str, Any]) -> None:
    _add_note_kinds(upload["dataset"])


def _add_note_kinds(owner: dict[str, Any]) -> None:
    owner["notes"] = [
        {"text": text, "kind": "warning" if text.startswith(_VERSION_1_WARNING_PREFIXES) else "info"}
        for text in owner.get("notes", ())
    ]


UPLOAD_UPGRADES = {1: upgrade_upload_from_version_1}
MODEL_UPGRADES = {1: upgrade_model_from_version_1}
