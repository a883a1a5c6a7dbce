"""Fits the expansion of a table's columns into numbers, indicators and calendar features."""

from typing import Any

import numpy as np

from aqml._utils.arrays import Floats
from aqml.pipeline import preprocessing as roles
from aqml.pipeline.preprocessing import CALENDAR_FIELDS, Expansion
from aqml.tables.schema import Schema
from aqml_server.training.aggregates import compute_central_means

# A text column with more categories than this is target-encoded by default.
MAX_INDICATORS_PER_COLUMN = 8
_MAX_INDICATORS = 2000
# How many days a column must span before its hour, weekday or month can be told from its trend.
_MIN_SPAN_DAYS = {roles.HOUR_LOOKUP: 2, roles.WEEKDAY_LOOKUP: 13, roles.MONTH_LOOKUP: 330}

type Output = tuple[int, int, float]  # source, role and constant


def fit_expansion(schema: Schema, values: Floats, imputation: str, min_fraction: float = 0.01) -> Expansion:
    """A column with many categories gets indicators only for those in `min_fraction` of the rows."""
    is_numeric = np.array([column.kind != "text" for column in schema.columns])
    is_missing = np.isnan(values)
    if imputation == "mean":
        imputed = np.nansum(values, axis=0) / (~is_missing).sum(axis=0).clip(1)
    else:
        imputed = compute_central_means(values)
    outputs: list[Any] = [(source, roles.NUMBER, imputed[source]) for source in np.flatnonzero(is_numeric)]
    if imputation == "flag":
        outputs += [
            (source, roles.MISSING_INDICATOR, 0.0) for source in np.flatnonzero(is_missing.any(axis=0))
        ]
    indicators, row_counts = [], []
    for source in np.flatnonzero(~is_numeric):
        codes, counts = np.unique(values[:, source], return_counts=True)
        min_count = (
            min_fraction * len(values) * (len(schema.columns[source].categories) > MAX_INDICATORS_PER_COLUMN)
        )
        # Of two categories, one determines the other.
        selected = np.flatnonzero((codes >= 0) & (counts >= min_count))[: 1 if len(codes) == 2 else None]
        indicators += [(source, roles.CATEGORY, code) for code in codes[selected]]
        row_counts += counts[selected].tolist()
    most_common = np.argsort(np.negative(row_counts), kind="stable")[
        : _MAX_INDICATORS if min_fraction else None
    ]
    outputs += [indicators[index] for index in np.sort(most_common)]
    return append_outputs(None, outputs or [(0, roles.CATEGORY, 0.0)])


def append_outputs(
    expansion: Expansion | None, outputs: list[Output], table: Floats | None = None
) -> Expansion:
    if expansion is not None:
        outputs = [*zip(expansion.sources, expansion.roles, expansion.constants, strict=True), *outputs]
    sources, output_roles, constants = zip(*outputs, strict=True)
    return Expansion(
        np.array(sources, dtype=np.int64),
        np.array(output_roles, dtype=np.int64),
        np.array(constants, float),
        table,
    )


def list_encodable_fields(schema: Schema, values: Floats) -> list[tuple[int, int]]:
    """Return (source, lookup role) for each column with many categories, and each calendar field that varies."""
    fields = []
    for source, column in enumerate(schema.columns):
        if len(column.categories) > MAX_INDICATORS_PER_COLUMN:
            fields.append((source, roles.CATEGORY_LOOKUP))
        elif column.kind == "date" and len(days := values[~np.isnan(values[:, source]), source]):
            fields += [
                (source, role)
                for role, min_span in _MIN_SPAN_DAYS.items()
                if np.ptp(days) >= min_span and np.ptp(roles.compute_lookup_indices(days, role))
            ]
    return fields


def list_cyclic_outputs(fields: list[tuple[int, int]]) -> list[Output]:
    return [
        (source, cyclic_role, CALENDAR_FIELDS[role][1])
        for source, role in fields
        if role in CALENDAR_FIELDS
        for cyclic_role in (roles.SINE, roles.COSINE)
    ]
