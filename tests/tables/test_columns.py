"""How a column is parsed in training, and again at prediction."""

import warnings

import msgspec
import numpy as np
import pandas as pd
import pytest

import aqml
from aqml.errors import DataWarning
from aqml.tables import target as targets
from aqml.tables.dataset import prepare_dataset
from aqml.tables.detection import prepare_detection_dataset
from aqml.tables.loading import open_table
from aqml.tables.schema import OTHER_CATEGORY, Column
from tests.tables.helpers import get_row_labels, join_notes, read_lines, write_lines


def read_cells(directory, cells):
    return read_lines(directory, ["x;other", *(f"{cell};a" for cell in cells * 6)])


def predict_cells(directory, dataset, cells):
    path = write_lines(directory, ["x;other", *(f"{cell};a" for cell in cells)], "new.csv")
    return dataset.schema.read(path)[:, 0].tolist()


@pytest.mark.parametrize(
    ("cells", "kind", "expected"),
    [
        (["37.6 mm", "-4MM", "12"], "number", [37.6, -4, 12]),
        (["20,5 °C", "3 °C"], "number", [20.5, 3]),
        (["1 year", "10 years"], "number", [1, 10]),
        (["5.5 l/100km", "1,200.5 l/100km"], "number", [5.5, 1200.5]),
        (["0 days 07:05:00", "-1 days +23:00:00", "2 days, 0:00:01.5"], "number", [25_500, -3600, 172_801.5]),
        (["07:05", "7:05 PM", "12:00 am"], "number", [25_500, 68_700, 0]),
        (["59:30", "1:02:03"], "number", [3570, 3723]),
        (["1h 30m", "45 min", "PT2H"], "number", [5400, 2700, 7200]),
        (["1960-01", "1970-02"], "date", [-3653, 31]),
        (["02/1970", "Mar 1970", "1970Q2", "1970M05"], "date", [31, 59, 90, 120]),
        (["00501", "10001"], "text", [0, 1]),
        (["007", "7"], "text", [0, 1]),
        (["1.1", "1.10", "beta"], "text", [0, 1, 2]),
        (["2010-11", "2012-13"], "text", [0, 1]),
        (["1st", "2nd"], "text", [0, 1]),
        (["2 rooms"] * 10 + ["studio"], "text", [0] * 10 + [1]),
    ],
    ids=str,
)
def test_cells_are_parsed_alike_in_training_and_alone(cells, kind, expected, tmp_path):
    dataset = read_cells(tmp_path, cells)
    assert (dataset.schema.columns[0].kind, dataset.values[: len(cells), 0].tolist()) == (kind, expected)
    assert [predict_cells(tmp_path, dataset, [cell])[0] for cell in cells] == expected


@pytest.mark.parametrize(
    ("training_cells", "cell", "expected"),
    [
        (["85.000", "2,5"], "85.000", 85_000),
        (["85.000", "2.5"], "85.000", 85),
        (["85.000", "2,5"], "1,250", 1.25),
        (["1,250.5", "3"], "1,250", 1250),
        (["1,5", "3"], "2.5", 2.5),
        (["13/02/1970", "01/01/1970"], "01/02/1970", 31),
        (["02.13.1970", "01.01.1970"], "01.02.1970", 1),
        (["00501", "10001"], "501", 0),
    ],
)
def test_prediction_uses_the_training_format(training_cells, cell, expected, tmp_path):
    assert predict_cells(tmp_path, read_cells(tmp_path, training_cells), [cell]) == [expected]


@pytest.mark.parametrize(
    ("training_cells", "cells", "message"),
    [
        (["85.000", "2,5"], ["85.000", "2.5"], "'85.000' is ambiguous"),
        (["1", "2"], ["85.000", "2,5"], "'85.000' is ambiguous"),
        (["1", "2"], ["1,250"], "decimal mark or a thousands"),
        (["13/02/1970", "01/01/1970"], ["01/02/1970", "02/13/1970"], "'01/02/1970' is ambiguous"),
        (["1 mm", "2 mm"], ["3 cm"], "numbers in 'mm', but '3 cm'"),
    ],
)
def test_cell_that_contradicts_the_training_format_is_rejected(training_cells, cells, message, tmp_path):
    with pytest.raises(aqml.DataError, match=message):
        predict_cells(tmp_path, read_cells(tmp_path, training_cells), cells)


def test_format_1_column_takes_its_format_from_the_table():
    assert Column("x", "number").read(pd.Series(["85.000", "2,5"])).tolist() == [85_000, 2.5]
    assert Column("x", "date", day_first=True).read(pd.Series(["01/02/1970", "01/13/1970"])).tolist() == [
        1,
        12,
    ]


def test_regression_target_keeps_its_decimal_mark(tmp_path):
    schema = read_lines(tmp_path, ["x;y", *(f"{n},5;{n + 10}.000" for n in range(30))], "y").schema
    source = open_table(write_lines(tmp_path, ["x;y", "3;85.000"]))
    assert targets.parse_quantities(targets.read_vector(source, "y", "y"), source, schema.target_column) == [
        85_000
    ]


def test_typed_columns_and_their_csv_give_equal_values(tmp_path):
    frame = pd.DataFrame(
        {
            "duration": pd.to_timedelta(np.arange(20) * 5000, "s"),
            "month": pd.period_range("1960-01", periods=20, freq="M"),
            "time": pd.date_range("2024-01-01 08:00", periods=20, freq="20D", tz="Europe/Berlin"),
        }
    )
    dataset = prepare_dataset(frame, None, None)
    frame.to_csv(path := tmp_path / "table.csv", index=False)
    np.testing.assert_array_equal(dataset.schema.read(path), dataset.values)


@pytest.mark.parametrize("as_text", [False, True])
def test_timestamps_are_in_the_local_time_of_training(as_text):
    times = pd.Series(pd.date_range("2024-01-01 08:00", periods=20, freq="D", tz="America/New_York"))
    dataset = prepare_dataset({"time": times.astype(str) if as_text else times}, None, None)
    np.testing.assert_allclose(dataset.values % 1, 8 / 24)
    for other in (
        times.dt.tz_convert("UTC"),
        times.dt.tz_convert("Asia/Tokyo").astype(str),
        times.dt.tz_localize(None),
    ):
        np.testing.assert_array_equal(dataset.schema.read({"time": other}), dataset.values)


def test_time_column_is_monotonic_when_daylight_saving_ends():
    times = pd.date_range("2024-10-26", periods=200, freq="15min", tz="Europe/Berlin")
    dataset = prepare_detection_dataset({"time": times, "flow": np.sin(np.arange(200))}, None, "time", None)
    np.testing.assert_allclose(np.diff(dataset.values[:, -1]), 1 / 96)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.1", "1.10", "1.2"], ["1.1", "1.10", "1.2"]),
        (["007", "7", "07"], ["007", "7", "07"]),
        (["01", "02", "10"], ["01", "02", "10"]),
        (["1", "1.0", "2"], [1, 1, 2]),
        (["TRUE", "false", "true"], [True, False, True]),
        (["oak", "Oak.", "oak", "elm"], ["oak", "oak", "oak", "elm"]),
    ],
)
def test_file_labels_keep_their_type_and_distinct_spellings(cells, expected, tmp_path):
    dataset = read_lines(tmp_path, ["x,y", *(f"{n},{cell}" for n, cell in enumerate(cells * 5))], "y")
    assert repr(get_row_labels(dataset)) == repr(expected * 5)
    classes = dataset.labels.to_array()
    for cell, label in zip(cells, expected, strict=True):
        source = open_table(write_lines(tmp_path, ["x,y", f"1,{cell}"]))
        assert classes[targets.encode_with_classes(targets.read_vector(source, "y", "y"), classes)[0]] == [
            label
        ]


def test_every_category_with_five_rows_is_retained():
    frame = pd.DataFrame({"store": [f"s{index}" for index in range(300)] * 5})
    assert len(prepare_dataset(frame, None, None).schema.columns[0].categories) == 300
    assert len(prepare_detection_dataset(frame, None, None, None).schema.columns[0].categories) == 64


def test_schema_and_notes_hold_no_value_with_fewer_than_five_usable_rows():
    names = ["common"] * 10 + ["Ada Example"] * 4 + ["Bob Example"] * 6
    frame = pd.DataFrame({"name": names, "patient": [f"Example {index // 4}" for index in range(20)]})
    dataset = prepare_dataset(frame, [0, 1] * 9 + [None, None], None)
    assert b"example" not in msgspec.json.encode((dataset.schema, dataset.notes)).lower()
    assert dataset.values[:, 0].tolist() == [0] * 10 + [OTHER_CATEGORY] * 8
    assert "Left out 'patient': no value occurs in at least 5 rows." in join_notes(dataset)


def test_possible_serial_dates_are_reported():
    dataset = prepare_dataset(
        {"sold": 45_000 + 7 * np.arange(20), "salary": 4000 * np.arange(20)}, None, None
    )
    assert dataset.notes[1].text.startswith(
        "Read 'sold' as numbers, but they may be spreadsheet serial dates."
    )


def test_free_text_is_reported():
    sentences = [f"the part arrived {index} days late" for index in range(20)]
    frame = pd.DataFrame({"review": sentences, "remark": ["ok"] * 8 + sentences[8:]})
    notes = join_notes(prepare_dataset(frame, None, None))
    assert "Left out 'review': free text" in notes
    assert "Left out the words of the free text in 'remark'" in notes


@pytest.mark.parametrize(
    ("changes", "row_count", "expected"),
    [
        ({"size": np.nan}, 1, "'size' is empty"),
        ({"soil": None}, 1, "'soil' is empty"),
        ({"soil": "chalk"}, 1, "'soil' has only categories that were unseen"),
        ({"sparse": np.nan, "name": "new"}, 2, None),
        ({"sparse": np.nan}, 40, "'sparse' is empty"),
        ({"soil": ["chalk", "clay"] * 20}, 40, None),
        ({}, 0, None),
    ],
)
def test_warning_for_a_column_with_no_usable_value(changes, row_count, expected):
    frame = pd.DataFrame(
        {
            "size": np.arange(40) / 3,
            "sparse": [1.5, np.nan] * 20,
            "soil": ["clay", "sand"] * 20,
            "name": ["common"] * 20 + [f"n{index}" for index in range(20)],
        }
    )
    schema = prepare_dataset(frame, None, None).schema
    with warnings.catch_warnings(record=True, action="always") as warning_records:
        schema.read(frame.assign(**changes)[:row_count])
    assert [
        (warning.category, warning.filename, expected in str(warning.message)) for warning in warning_records
    ] == [(DataWarning, __file__, True)] * bool(expected)
