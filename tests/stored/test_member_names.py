"""Pins the name of every stored member. A Struct's field name is its stored name, unless `field(name=)` sets one."""

import json
from pathlib import Path

import msgspec
import pytest

from aqml.formats.execution import EXECUTION_REQUEST_FORMAT, EXECUTION_RESULT_FORMAT
from aqml.formats.model import MODEL_FORMAT, DetectorRecord, ModelRecord
from aqml.formats.prediction import PREDICTION_RESULT_FORMAT, PREDICTION_UPLOAD_FORMAT
from aqml.formats.upload import UPLOAD_FORMAT
from aqml_server.tasks.results import TrialResult

STORED_TYPES = {
    "model": MODEL_FORMAT.record,
    "upload": UPLOAD_FORMAT.record,
    "order": EXECUTION_REQUEST_FORMAT.record,
    "answer": EXECUTION_RESULT_FORMAT.record,
    "prediction upload": PREDICTION_UPLOAD_FORMAT.record,
    "prediction result": PREDICTION_RESULT_FORMAT.record,
    "trial outcome": TrialResult,
}
PINNED_MEMBERS_PATH = Path(__file__).with_name("members.json")


def list_members(node, path="", ancestors=()):
    """Yield the path of each member below a `msgspec.inspect` node. Class names are not stored, but tags are."""
    if hasattr(node, "fields") and node.cls not in ancestors:
        path += f"<{node.tag}>" if getattr(node, "tag", None) else ""
        for index, field in enumerate(node.fields):
            name = index if isinstance(node, msgspec.inspect.NamedTupleType) else field.encode_name
            yield f"{path}.{name}"
            yield from list_members(field.type, f"{path}.{name}", (*ancestors, node.cls))
    children = [getattr(node, name, None) for name in ("type", "item_type", "value_type")]
    for child in [*filter(None, children), *getattr(node, "types", ()), *getattr(node, "item_types", ())]:
        yield from list_members(child, path, ancestors)


def group_members(stored_type):
    groups = {}
    # A record's members are pinned once, under "model".
    skipped_types = () if stored_type is MODEL_FORMAT.record else (ModelRecord, DetectorRecord)
    for member in list_members(msgspec.inspect.type_info(stored_type), ancestors=skipped_types):
        parent, _, name = member.rpartition(".")
        groups.setdefault(parent, set()).add(name)
    return {parent: " ".join(sorted(names)) for parent, names in sorted(groups.items())}


@pytest.mark.parametrize("name", STORED_TYPES)
def test_stored_member_names_match_the_pinned_names(name):
    """To rename a field, keep its stored name. To change a member, add a format version and its upgrade function."""
    assert group_members(STORED_TYPES[name]) == json.loads(PINNED_MEMBERS_PATH.read_text())[name]


if __name__ == "__main__":
    members = {name: group_members(stored_type) for name, stored_type in STORED_TYPES.items()}
    PINNED_MEMBERS_PATH.write_text(json.dumps(members, indent=1) + "\n")
