"""Formats names and counts for messages."""

import difflib
from collections.abc import Iterable


def format_names(names: Iterable[object], max_count: int = 12) -> str:
    quoted = [repr(name) for name in names]
    suffix = f" and {len(quoted) - max_count} more" if len(quoted) > max_count else ""
    return ", ".join(quoted[:max_count]) + suffix


def format_unknown_name(kind: str, name: object, valid_names: Iterable[str]) -> str:
    """Return the error message for a `name` that is not in `valid_names`."""
    names = list(valid_names)
    close_matches = difflib.get_close_matches(str(name), names, n=1)
    hint = (
        f"Did you mean {close_matches[0]!r}?" if close_matches else f"Choose from {format_names(names, 30)}."
    )
    return f"Unknown {kind} {name!r}. {hint}"


def pluralize(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
