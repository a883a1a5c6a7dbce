"""Moves a family's settings to a design that satisfies the constraints, before any time is spent on it."""

from typing import Any

from aqml._utils.text import format_names
from aqml.options import CIRCUIT_CONSTRAINTS, Settings
from aqml_server.families.base import Family, InitialParams, SearchContext, Space


def find_design_violation(
    family: Family[Any, Any], settings: InitialParams, context: SearchContext
) -> str | None:
    """Return what the design violates, as a predicate of "The circuit", or None."""
    if not (context.is_unscaled or context.options.list_non_default(CIRCUIT_CONSTRAINTS)):
        return None
    params = family.suggest(Space(settings), context)
    if context.is_unscaled and (feature_count := family.feature_count(params, context)) < context.n_features:
        return (
            f"takes {feature_count} of the {context.n_features} columns, but unscaled columns are not reduced"
        )
    return family.find_violation(params, context)


def find_feasible_settings(
    family: Family[Any, Any], settings: InitialParams, context: SearchContext
) -> InitialParams | None:
    """Return `settings` if they satisfy the constraints, else the first of the family's fallbacks that does."""
    if not find_design_violation(family, settings, context):
        return settings
    complete_settings = _complete_settings(family, settings, context)
    fallbacks = (
        _complete_settings(family, {**settings, **changes}, context)
        for changes in family.list_fallback_params(complete_settings, context)
    )
    checked = {str(complete_settings)}
    for fallback in fallbacks:
        if str(fallback) not in checked and not find_design_violation(family, fallback, context):
            return {**settings, **fallback}
        checked.add(str(fallback))
    return None


def move_to_feasible_settings(
    family: Family[Any, Any], settings: Settings, context: SearchContext, default_context: SearchContext
) -> InitialParams:
    """As `find_feasible_settings`, but if there are none, return the family's feasible default."""
    if (feasible := find_feasible_settings(family, settings, context)) is not None:
        return feasible
    return {"family": settings["family"], **(find_feasible_settings(family, {}, default_context) or {})}


def find_design_conflict(
    family: Family[Any, Any], context: SearchContext, design: Settings | None = None
) -> str | None:
    """Return why no design of `family` satisfies the constraints, or None."""
    options = context.options
    if not family.has_circuit and (names := options.list_non_default(["min_qubits", "require_entanglement"])):
        return f"has no circuit, so it cannot satisfy {format_names(names)}"
    if not (context.widths or family.supports_wide_circuits):
        return f"has at most {options.max_entangled_qubits} qubits, but needs {context.shallow_widths[0]}"
    if design is not None:
        violation = find_design_violation(family, design, context)
        return violation and f"cannot train this design: its circuit {violation}"
    if find_feasible_settings(family, {}, context) is not None:
        return None
    names = options.list_non_default(
        [*CIRCUIT_CONSTRAINTS, "max_qubits", "preprocessing", "embeddings", "layers"]
    )
    violation = find_design_violation(family, {}, context)
    return f"has no design that satisfies {format_names(names, len(names))}: its default circuit {violation}"


def _complete_settings(family: Family[Any, Any], settings: InitialParams, context: SearchContext) -> Settings:
    family.suggest(space := Space(settings), context)
    return space.settings
