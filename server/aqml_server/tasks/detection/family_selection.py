"""Checks a detector search's options, and selects the families that can honour them."""

from typing import Any

from aqml._utils.text import format_names
from aqml.circuit.library.catalogue import N_QUBITS, get_catalogue_entry
from aqml.errors import OptionError
from aqml.options import CIRCUIT_CONSTRAINTS, Options
from aqml_server.families import get_families
from aqml_server.families.base import Family, SearchContext
from aqml_server.families.detection.base import DetectorFamily
from aqml_server.families.feasibility import find_design_conflict

LABELLED_METRIC, SYNTHETIC_METRIC = "roc_auc", "roc_auc_on_made_up_anomalies"


def validate_detector_options(options: Options) -> None:
    if options.metric not in (None, LABELLED_METRIC):
        raise OptionError(f"A detector is selected by {LABELLED_METRIC}. `evaluate` gives other measures.")
    if options.circuit and options.recipe != "paper":
        raise OptionError("circuit chooses the catalogue circuit of recipe='paper'.")
    get_catalogue_entry(options.circuit or 1)
    if options.circuit and (names := options.list_non_default(["embeddings", "layers"])):
        raise OptionError(f"circuit={options.circuit} fixes the circuit, so it takes no {names[0]}.")
    if options.recipe not in (None, "paper") and (
        names := options.list_non_default(["embeddings", "layers", "device", *CIRCUIT_CONSTRAINTS])
    ):
        raise OptionError(f"recipe={options.recipe!r} has no circuit, so it takes no {format_names(names)}.")
    if options.recipe == "paper" and options.max_entangled_qubits < N_QUBITS:
        raise OptionError(f"The paper's circuits have {N_QUBITS} qubits, which is more than max_qubits.")


def select_detector_families(context: SearchContext) -> dict[str, Family[Any, Any]]:
    options = context.options
    families = {
        name: family
        for name, family in get_families().items()
        if isinstance(family, DetectorFamily) and options.recipe in family.recipes
    }
    conflicts = {
        name: family.find_conflict(options) or find_design_conflict(family, context)
        for name, family in families.items()
    }
    if all(conflicts.values()):
        raise OptionError(
            " ".join(f"The family {name!r} {conflict}." for name, conflict in conflicts.items())
        )
    return {name: family for name, family in families.items() if not conflicts[name]}
