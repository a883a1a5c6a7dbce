"""The part of preprocessing that candidates share: expanded columns, their ranges and the trend beyond them."""

from dataclasses import dataclass, field

import numpy as np

from aqml._utils.arrays import Floats, Integers
from aqml.pipeline import preprocessing as roles
from aqml.pipeline.extrapolation import Extrapolation
from aqml.pipeline.preprocessing import CALENDAR_FIELDS, Expansion, Preprocessor, compute_lookup_indices
from aqml.pipeline.ranges import ColumnRanges
from aqml.tables.schema import Schema
from aqml_server.training import target_encoding
from aqml_server.training.expansion import (
    Output,
    append_outputs,
    fit_expansion,
    list_cyclic_outputs,
    list_encodable_fields,
)
from aqml_server.training.extrapolation import fit_extrapolation, fit_ranges
from aqml_server.training.linear import LinearSmoother
from aqml_server.training.preprocessing import (
    compute_relevance,
    create_identity_preprocessor,
    fit_columnwise_preprocessor,
    fit_preprocessor,
)

ENCODINGS = ("target", "indicator")
COLUMNWISE_SCALING, NO_SCALING = "columnwise", "none"
PREPROCESSING_ROWS = 4000
_MAX_LINEAR_COLUMNS = 60
_MAX_ENCODED_FIELDS = 50
# Beside a target encoding, only categories this common get an indicator, through which they can interact.
_MIN_INDICATOR_FRACTION = 0.1
# The user chose a text column as a feature, but not each calendar field, so those need more evidence.
_MAX_CATEGORY_P_VALUE, _MAX_CALENDAR_P_VALUE = 0.3, 0.02
_CACHED_FITS = 64


@dataclass(frozen=True)
class PreprocessingParams:
    imputation: str = "median"
    encoding: str = ENCODINGS[0]
    scaling: str = "standard"
    reduction: str = "select"
    clips_columns_together: bool = True  # whether collinear columns outside their ranges move as a group


@dataclass(frozen=True)
class TrainingTable:
    """All rows of a search. Without `strata` features are fitted unsupervised."""

    schema: Schema
    values: Floats
    group_ids: Integers
    seed: int
    strata: Integers | None = None  # class indices, or quantile bins of `regression_target`
    regression_target: Floats | None = None
    _cache: dict[tuple[bytes, str, str], FeatureSet] = field(default_factory=dict)

    def get_feature_set(self, rows: Integers, params: PreprocessingParams) -> FeatureSet:
        """Cached, as every candidate trains on the same folds."""
        key = rows.tobytes(), params.imputation, params.encoding
        if key not in self._cache:
            if len(self._cache) == _CACHED_FITS:
                del self._cache[next(iter(self._cache))]
            self._cache[key] = _fit_feature_set(self, rows, params.imputation, params.encoding)
        return self._cache[key]


@dataclass(frozen=True)
class FeatureSet:
    table: TrainingTable
    rows: Integers
    expansion: Expansion
    out_of_fold: Floats  # for `rows`, the training values of the expansion's last outputs
    ranges: ColumnRanges
    extrapolation: Extrapolation | None

    def fit_preprocessor(
        self, params: PreprocessingParams, row_count: int, feature_count: int, scale: float = 1.0
    ) -> tuple[Preprocessor, Floats]:
        """Return the preprocessor, and the training features of the first `row_count` rows."""
        table, all_outputs = self.table, np.arange(len(self.expansion.sources))
        rows, sample = self.rows[:row_count], self.rows[: min(row_count, PREPROCESSING_ROWS)]
        if params.scaling == NO_SCALING:
            preprocessor = create_identity_preprocessor(self.expansion)
            return preprocessor, preprocessor(table.values[rows])
        strata = None if table.strata is None else table.strata[sample]
        columns = self._expand_rows(table.values[sample], all_outputs)
        if params.scaling == COLUMNWISE_SCALING:
            fitted = fit_columnwise_preprocessor(
                self.expansion, columns, strata, feature_count, params.reduction, scale
            )
        else:
            fitted = fit_preprocessor(
                self.expansion, columns, strata, feature_count, params.scaling, params.reduction, scale
            )
        preprocessor, outputs = fitted
        columns = (
            columns[:, outputs]
            if len(rows) == len(sample)
            else self._expand_rows(table.values[rows], outputs)
        )
        ranges = self.ranges
        if not params.clips_columns_together:
            ranges = ranges.__replace__(group_indices=np.arange(len(ranges.low)))
        return preprocessor.__replace__(ranges=ranges), preprocessor.transform_columns(columns)

    def _expand_rows(self, values: Floats, outputs: Integers) -> Floats:
        columns = self.expansion.take(outputs)(values)
        encoded_indices = outputs - (len(self.expansion.sources) - self.out_of_fold.shape[1])
        columns[:, encoded_indices >= 0] = self.out_of_fold[
            : len(values), encoded_indices[encoded_indices >= 0]
        ]
        return columns


def _fit_feature_set(table: TrainingTable, rows: Integers, imputation: str, encoding: str) -> FeatureSet:
    schema, values = table.schema, table.values[rows]
    sample, out_of_fold, extrapolation = values[:PREPROCESSING_ROWS], np.zeros((len(rows), 0)), None
    fields = [] if table.strata is None else list_encodable_fields(schema, values)
    encodes_target = bool(fields) and encoding == "target"
    expansion = fit_expansion(schema, sample, imputation, *[_MIN_INDICATOR_FRACTION] * encodes_target)
    if not encodes_target:
        expansion = append_outputs(expansion, list_cyclic_outputs(fields))
    if table.strata is not None and (encodes_target or table.regression_target is not None):
        relevance = compute_relevance(expansion(sample), table.strata[rows[:PREPROCESSING_ROWS]])
        linear_expansion = expansion.take(np.argsort(-relevance, kind="stable")[:_MAX_LINEAR_COLUMNS])
        linear_columns = linear_expansion(values)
        if encodes_target:
            expansion, out_of_fold = _encode_fields(
                table, rows, fields, expansion, LinearSmoother(linear_columns)
            )
        if table.regression_target is not None:
            predictors = np.hstack([linear_columns, out_of_fold])
            extrapolation = fit_extrapolation(
                schema, sample, table.regression_target[rows], linear_expansion, predictors
            )
    return FeatureSet(table, rows, expansion, out_of_fold, fit_ranges(schema, values), extrapolation)


def _encode_fields(
    table: TrainingTable,
    rows: Integers,
    fields: list[tuple[int, int]],
    expansion: Expansion,
    linear: LinearSmoother,
) -> tuple[Expansion, Floats]:
    """Append the fields that bear on the target to `expansion`. Also returns their out-of-fold values."""
    if table.regression_target is not None:
        targets = table.regression_target[rows, None] - table.regression_target[rows].mean()
        targets /= targets.std() or 1.0
    else:
        assert table.strata is not None
        class_count = table.strata.max() + 1
        targets = np.eye(class_count)[table.strata[rows], int(class_count == 2) :]
    residuals = targets - linear(targets)
    codes = {key: compute_lookup_indices(table.values[rows, key[0]], key[1]) for key in fields}
    p_values = {key: target_encoding.compute_p_value(codes[key], residuals) for key in fields}
    fields = [
        key
        for key in sorted(fields, key=p_values.__getitem__)
        if p_values[key] < (_MAX_CALENDAR_P_VALUE if key[1] in CALENDAR_FIELDS else _MAX_CATEGORY_P_VALUE)
    ][:_MAX_ENCODED_FIELDS]
    if not fields:
        return expansion, np.zeros((len(rows), 0))
    columns = table.schema.columns
    sizes = [
        1 + (len(columns[source].categories) if role == roles.CATEGORY_LOOKUP else CALENDAR_FIELDS[role][0])
        for source, role in fields
    ]
    # Rows of one group share a fold, as new groups will find none of their own rows in the table.
    group_indices = np.unique(table.group_ids[rows], return_inverse=True)[1]
    order = np.random.default_rng(table.seed).permutation(group_indices.max() + 1)
    encodings = target_encoding.fit_encodings(
        [codes[key] for key in fields],
        sizes,
        targets,
        linear,
        order[group_indices] % target_encoding.FOLD_COUNT,
    )
    # The weekday's encoding alone tells weekends from working days.
    outputs: list[Output] = list_cyclic_outputs([key for key in fields if key[1] != roles.WEEKDAY_LOOKUP])
    offset = 0
    for key, encoding in zip(fields, encodings, strict=True):
        for column in encoding.table.T:
            outputs.append((*key, offset))
            offset += len(column)
    lookup_table = np.concatenate([encoding.table.T.ravel() for encoding in encodings])
    return append_outputs(expansion, outputs, lookup_table), np.hstack(
        [encoding.out_of_fold for encoding in encodings]
    )
