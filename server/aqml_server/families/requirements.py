"""Leaves out the families whose optional packages are not installed."""

import importlib.util
from typing import Any

from aqml._utils.text import format_names
from aqml.errors import MissingDependencyError
from aqml.options import Options, Settings
from aqml.tables.notes import Note
from aqml_server.families.base import Family

type Families = dict[str, Family[Any, Any]]


def select_installed_families(
    families: Families, options: Options, design: Settings | None, notes: list[Note]
) -> Families:
    """Append to `notes` for each family that is left out. Raise if the user named it, or if none remains."""
    reasons = {}
    for name, family in families.items():
        if missing := [
            package for package in family.required_packages if not importlib.util.find_spec(package)
        ]:
            reasons[name] = f"needs {format_names(missing)}. To add it, run: pip install {' '.join(missing)}"
    for name, reason in reasons.items():
        if options.families or name == (design or {}).get("family") or len(reasons) == len(families):
            raise MissingDependencyError(f"The family {name!r} {reason}")
        notes.append(Note(f"The search left out the family {name!r}, which {reason}"))
    return {name: family for name, family in families.items() if name not in reasons}
