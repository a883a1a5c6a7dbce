"""Where a family declares its parameters, and how each gets its value."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from optuna import Trial

from aqml.circuit import Gate
from aqml.options import Setting, Settings


class Space:
    """One pass through a search space. Each call records a value in `settings` under `name`, and returns it.

    A value comes from `fixed`, else from `trial`, else from its default. For `suggest_categorical` the default is
    the first choice. So passing recorded settings as `fixed` gives the same values again.
    """

    def __init__(self, fixed: Mapping[str, Any], trial: Trial | None = None) -> None:
        self._fixed, self._trial = fixed, trial
        self.settings: Settings = {}
        self._forced: Settings = {}

    def fix_value(self, name: str, value: Setting) -> None:
        """Make a later `suggest_categorical` of `name` return `value`, whatever its choices."""
        self._forced[name] = value

    def suggest_categorical[T: Setting](self, name: str, choices: Sequence[T]) -> T:
        if name in self._forced:
            return self._record_value(name, self._forced[name])
        if self._trial and name not in self._fixed and len(choices) > 1:
            return self._record_value(name, self._trial.suggest_categorical(name, choices))
        return self._record_value(name, self._fixed[name] if self._fixed.get(name) in choices else choices[0])

    def suggest_int(self, name: str, low: int, high: int, default: int, log: bool = False) -> int:
        if self._trial and name not in self._fixed and low < high:
            return self._record_value(name, self._trial.suggest_int(name, low, high, log=log))
        return self._record_value(name, min(high, max(low, int(self._fixed.get(name, default)))))

    def suggest_float(self, name: str, low: float, high: float, default: float, log: bool = False) -> float:
        if self._trial and name not in self._fixed:
            return self._record_value(name, self._trial.suggest_float(name, low, high, log=log))
        return self._record_value(name, min(high, max(low, float(self._fixed.get(name, default)))))

    def get_int(self, name: str, default: int) -> int:
        """Return an integer that is recorded, but never sampled."""
        return self._record_value(name, int(self._fixed.get(name, default)))

    def get_gates(self, name: str, default: Sequence[Gate]) -> tuple[Gate, ...]:
        """Return a gate list, which is recorded as JSON. It is never sampled."""
        gates = self._fixed.get(name, default)
        text = gates if isinstance(gates, str) else msgspec.json.encode(gates).decode()
        return msgspec.json.decode(self._record_value(name, text), type=tuple[Gate, ...])

    def _record_value(self, name: str, value: Any) -> Any:
        self.settings[name] = value
        return value
