"""Checks a given design against the search space that its table has."""

from collections.abc import Iterator, Sequence

from aqml._utils.text import format_names, format_unknown_name
from aqml.errors import OptionError
from aqml.options import Setting, Settings, Shots, check_option
from aqml.tables.notes import Note
from aqml_server.families.base import Space
from aqml_server.tasks.base import TaskAdapter


class _DescribedSpace(Space):
    """Records what each setting may be."""

    def __init__(self, design: Settings) -> None:
        super().__init__(design)
        self.domains: dict[str, str] = {}

    def suggest_categorical[T: Setting](self, name: str, choices: Sequence[T]) -> T:
        value = super().suggest_categorical(name, choices)
        self.domains[name] = repr(value) if name in self._forced else f"one of {format_names(choices, 40)}"
        return value

    def suggest_int(self, name: str, low: int, high: int, default: int, log: bool = False) -> int:
        self._describe_number(name, f"an integer from {low} to {high}")
        return super().suggest_int(name, low, high, default, log)

    def suggest_float(self, name: str, low: float, high: float, default: float, log: bool = False) -> float:
        self._describe_number(name, f"a number from {low:g} to {high:g}")
        return super().suggest_float(name, low, high, default, log)

    def _describe_number(self, name: str, domain: str) -> None:
        self.domains[name] = domain
        if isinstance(value := self._fixed.get(name), str):
            raise OptionError(f"The setting {name!r} must be {domain}, not {value[:60]!r}.")


def check_design(adapter: TaskAdapter, design: Settings) -> Iterator[Note]:
    """`Space` replaces a value that it cannot use. That is an error in the user's own design, and else a note."""
    if "shots" in design:
        check_option("shots", design["shots"], Shots)
    space = _DescribedSpace(design)
    try:
        adapter.suggest_candidate(space)
    except (ValueError, TypeError, OverflowError) as error:  # as from a malformed gate list
        raise (
            error if isinstance(error, OptionError) else OptionError(f"The settings are not valid: {error}")
        ) from None
    for name, value in design.items():
        if space.settings.get(name) == value:
            continue
        if name not in space.settings:
            if adapter.upload.is_design_strict:
                raise OptionError(
                    format_unknown_name("setting", name[:100], space.settings)
                    + " Which settings a design has depends on its other settings and on the table."
                )
            yield Note(f"The setting {name}={value!r:.60} does not apply to this table.")
            continue
        rule = f"With this table and these settings, {name!r} must be {space.domains.get(name)}"
        if adapter.upload.is_design_strict:
            raise OptionError(f"{rule}, not {value!r:.60}.")
        yield Note(f"{rule}, so it is {space.settings[name]!r} instead of {value!r:.60}.", "warning")
