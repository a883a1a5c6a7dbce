"""A row's prediction depends on no other row, and on neither the column order nor the index order."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from aqml.api import batch
from aqml.cli import app
from aqml.tables.readers import records
from aqml.tables.writing import generate_csv
from tests import support
from tests.tables.helpers import write_lines

pytestmark = pytest.mark.filterwarnings("ignore::aqml.errors.DataWarning")

RNG = np.random.default_rng(0)
ROW_COUNT = 120
INCOMES = RNG.integers(20_000, 99_000, ROW_COUNT)
# Each column has cells that a reader could parse in another way if it saw only those.
CELLS = pd.DataFrame(
    {
        "rating": RNG.choice(["average", "total", "very good", ""], ROW_COUNT),
        "income": [f"{income // 1000}.{income % 1000:03d}" for income in INCOMES],
        "years": RNG.choice(["1", "2,5", "1,250", ""], ROW_COUNT),
        "start": RNG.choice(["01/02/2024", "03/01/2024", "25/01/2024", ""], ROW_COUNT),
        "district": RNG.choice(["007", "7", "120"], ROW_COUNT),
        "length": RNG.choice(["3 mm", "4,5 mm", "1.200 mm", "NA"], ROW_COUNT),
    }
)
TARGET = pd.Series(INCOMES / 1000 + RNG.normal(size=ROW_COUNT), name="limit")
ROW_INDICES = st.lists(st.integers(0, ROW_COUNT - 1), min_size=1, max_size=12)
COLUMN_ORDERS = st.permutations(list(CELLS.columns))


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("invariance")


def write_cells(directory, cells):
    cells.to_csv(path := directory / "rows.csv", sep=";", index=False)
    return path


@pytest.fixture(scope="module")
def model(directory):
    model = support.run_search(write_cells(directory, CELLS), TARGET, n_trials=2, n_seeds=1)
    model.save(directory / "model.aqml")
    return model


@pytest.fixture(scope="module")
def expected(model, directory):
    path = write_cells(directory, CELLS)
    return model.record.schema.read(path), model.predict(path)


@given(rows=ROW_INDICES, columns=COLUMN_ORDERS, is_file=st.booleans())
def test_prediction_depends_on_no_other_row_or_column_order(
    model, expected, directory, rows, columns, is_file
):
    cells = CELLS.iloc[rows][columns]
    table = write_cells(directory, cells) if is_file else cells
    np.testing.assert_array_equal(model.record.schema.read(table), expected[0][rows])
    np.testing.assert_allclose(model.predict(table), expected[1][rows])


@settings(max_examples=25)
@given(
    rows=ROW_INDICES,
    chunk_rows=st.integers(1, 5),
    skipped=st.lists(
        st.tuples(st.integers(0, 11), st.sampled_from(["", ";;;;;", ";".join(CELLS)])), max_size=3
    ),
)
def test_output_lines_match_input_lines_for_any_chunk_size(
    model, expected, directory, rows, chunk_rows, skipped
):
    lines, predictions = [";".join(CELLS.iloc[row]) for row in rows], list(expected[1][rows])
    for index, line in skipped:
        lines.insert(index % len(rows), line)
        predictions.insert(index % len(rows), np.nan)
    path = write_lines(directory, [";".join(CELLS), *lines])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(batch, "_CELLS_PER_CHUNK", chunk_rows * CELLS.shape[1])
        patch.setattr(records, "SAMPLE_ROWS", 1)
        text = "".join(generate_csv(batch.predict_file(model, path, [], False, False, {}, print)))
    np.testing.assert_allclose(
        pd.read_csv(io.StringIO(text), skip_blank_lines=False)["prediction"], predictions
    )
    assert len(pd.read_csv(io.StringIO(text))) == len(pd.read_csv(path, sep=";"))


@settings(max_examples=15)
@given(frame_order=st.permutations(range(ROW_COUNT)), target_order=st.permutations(range(ROW_COUNT)))
def test_score_does_not_depend_on_index_order(model, frame_order, target_order):
    score = model.score(CELLS.iloc[frame_order], TARGET.iloc[target_order])
    assert score == pytest.approx(model.score(CELLS, TARGET.to_numpy()))


def test_predict_command_reports_each_warning_once(model, directory, monkeypatch):
    monkeypatch.setattr(batch, "_CELLS_PER_CHUNK", 600)
    path = write_cells(directory, pd.concat([CELLS] * 5).assign(income="", district="999"))
    result = CliRunner().invoke(app, ["predict", str(directory / "model.aqml"), str(path), "--json"])
    assert len(json.loads(result.stdout)) == 5 * ROW_COUNT
    assert result.stderr.count("Warning: Column 'income' is empty") == 1
    assert result.stderr.count("Warning: Column 'district' has only categories") == 1
