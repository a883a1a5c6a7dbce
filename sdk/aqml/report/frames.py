"""A record's feature importances and loss history, as pandas objects."""

import pandas as pd

from aqml.formats.model import Record


def build_importance_series(record: Record) -> pd.Series:
    """One value for each column of X, so 0 for a column that the search left out."""
    schema, importances = record.schema, record.summary.evidence.importance
    names = [column.name for column in schema.columns[: len(importances)]]
    # The two parts of a complex column have one name.
    totals = pd.Series(importances, index=names, name="importance").groupby(level=0).sum()
    series = totals.reindex(schema.feature_names, fill_value=0.0)
    return series if schema.named else series.reset_index(drop=True)


def build_loss_frame(record: Record) -> pd.DataFrame | None:
    rows = [
        (step, loss, curve.phase)
        for curve in record.summary.loss_history
        for step, loss in zip(curve.steps, curve.losses, strict=True)
    ]
    return pd.DataFrame(rows, columns=["step", "loss", "phase"]) if rows else None
