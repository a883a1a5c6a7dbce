"""Every file format and dialect of a table gives the same dataset."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import aqml
from aqml.tables.dataset import prepare_dataset
from aqml.tables.readers.files import read_file
from tests.tables.helpers import join_notes

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "kind": RNG.choice(["érable", "oak"], 40),
        "size": np.where(np.arange(40) == 7, np.nan, RNG.normal(0, 9, 40).round(2)),
        "weight": RNG.integers(500, 5000, 40),
        "soil": RNG.choice(["clay, wet", "sand"], 40),
        "planted": pd.Timestamp("2020-01-01") + pd.to_timedelta(RNG.integers(900, size=40), "D"),
    }
)
EXPECTED_DATASET = prepare_dataset(FRAME, "kind", None)


def assert_reads_expected_dataset(table):
    dataset = prepare_dataset(table, "kind", None)
    assert [(c.name.lower(), c.kind, c.categories) for c in dataset.schema.columns] == [
        (c.name, c.kind, c.categories) for c in EXPECTED_DATASET.schema.columns
    ]
    np.testing.assert_array_equal(dataset.values, EXPECTED_DATASET.values)
    assert list(dataset.labels.to_array()[dataset.target.astype(int)]) == list(FRAME["kind"])
    return dataset


@given(
    separators=st.sampled_from([(",", "."), (";", ","), ("\t", "."), ("\t", ","), ("|", "."), (",", ",")]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    line_ending=st.sampled_from(["\n", "\r\n", "\r"]),
    missing_text=st.sampled_from(["", "NA", "n/a", "?", "#N/A", "NULL"]),
    date_format=st.sampled_from(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y"]),
    title_lines=st.sampled_from([[], ["Trees of 2020", ""], ["Exported:_2024-01-01"], ["sep=_"]]),
    inner_lines=st.sampled_from([[], [""], ["____"], ["  "], ["HEADER"]]),
    footer_lines=st.sampled_from([[], ["", ""], ["Source: the forest survey"], ["Total_1_2__"]]),
    is_header_uppercase=st.booleans(),
)
def test_csv_dialects_give_the_same_dataset(
    separators,
    encoding,
    line_ending,
    missing_text,
    date_format,
    title_lines,
    inner_lines,
    footer_lines,
    is_header_uppercase,
):
    text = FRAME.to_csv(
        sep=separators[0], decimal=separators[1], na_rep=missing_text, date_format=date_format, index=False
    )
    header, *rows = text.splitlines()
    header = header.upper().replace(separators[0], f" {separators[0]} ") if is_header_uppercase else header
    inner_lines = [
        header if line == "HEADER" and not is_header_uppercase else line.removeprefix("HEADER")
        for line in inner_lines
    ]
    lines = [*title_lines, header, *rows[:9], *inner_lines, *rows[9:], *footer_lines]
    with tempfile.TemporaryDirectory() as directory:
        (path := Path(directory, "t.csv")).write_bytes(
            line_ending.join(lines).replace("_", separators[0]).encode(encoding)
        )
        assert_reads_expected_dataset(path)


def test_workbook_title_margin_and_notes_sheet_are_skipped(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as writer:
        pd.DataFrame({"About": ["A survey"]}).to_excel(writer, sheet_name="Notes", index=False)
        FRAME.to_excel(writer, sheet_name="Trees", index=False, startrow=3, startcol=2)
        writer.sheets["Trees"]["A1"] = "Trees of 2020"
    assert "Read the sheet 'Trees'." in join_notes(assert_reads_expected_dataset(path))


def test_workbook_with_two_tables_requires_a_sheet_name(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as writer:
        FRAME[:30].to_excel(writer, sheet_name="Old", index=False)
        FRAME.to_excel(writer, sheet_name="New", index=False)
    with pytest.raises(aqml.DataError, match=r"book\.xlsx#Old"):
        prepare_dataset(path, "kind", None)
    assert_reads_expected_dataset(f"{path}#New")


def test_parquet_and_polars_give_the_same_dataset(tmp_path):
    FRAME.set_index("kind").to_parquet(path := tmp_path / "t.parquet")
    for table in (path, pl.from_pandas(FRAME), pl.scan_parquet(path)):
        assert_reads_expected_dataset(table)


def read_content(tmp_path, text, **options):
    (path := tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return prepare_dataset(path, options.pop("y", None), None)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1.234,5", "950"], [1234.5, 950]),
        (["1,234.5", "12%"], [1234.5, 0.12]),
        (["(3.5)", "2-"], [-3.5, -2]),
        (["$1 200", "−4"], [1200, -4]),
    ],
)
def test_number_formats_are_parsed(cells, values, tmp_path):
    assert (
        list(read_content(tmp_path, "a;b\n" + "".join(f"{cell};x\n" for cell in cells * 6)).values[:2, 0])
        == values
    )


def test_missing_header_and_unit_row_are_detected(tmp_path):
    rows = "".join(f"{n % 5},{n % 3}.5\n" for n in range(12))
    assert (
        read_content(tmp_path, rows).values.shape
        == read_content(tmp_path, "a,b\nmm,kg\n" + rows).values.shape
        == (12, 2)
    )


def test_labels_that_differ_in_case_are_merged(tmp_path):
    rows = "".join(
        f"{n % 5},{label}\n" for n, label in enumerate(["Yes", "No", "yes ", "Yes", "No", "NO"] * 3)
    )
    assert list(read_content(tmp_path, "a,b\n" + rows, y="b").labels.to_array()) == ["No", "Yes"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "no rows"),
        ("a,b\n" + "1,2\n3,4\n" * 9 + "about 5,6\n", "'about 5' is not one"),
        ("a;b\n" + "1,234;x\n2,345;y\n" * 9, "decimal mark or a thousands"),
        ("a,b\n" + "01/02/2024,1\n03/04/2024,2\n" * 9, "the day or the month"),
        ("a,a\n1,2\n", "More than one column"),
        ("a,b\n1,2\n1,2\n1,2,3\n", "not a regular table"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\0\x81", "not a table"),
        (b"PK\x03\x04 cut short", "as a workbook"),
        (b"PAR1 cut short", "as Parquet"),
    ],
)
def test_unreadable_file_error_names_the_cause(text, message, tmp_path):
    with pytest.raises(aqml.DataError, match=message):
        read_content(tmp_path, text)


def test_chunks_cover_the_file_and_late_non_ascii_text_is_decoded(tmp_path):
    (path := tmp_path / "t.csv").write_bytes(
        ("id;x\n" + "007;1,5\n" * 300_000 + "érable;2\nThe end\n").encode("cp1252")
    )
    chunks = [source.frame for source in read_file(path, 100_000)]
    assert (len(chunks), sum(map(len, chunks))) == (6, 300_001)
    assert (list(chunks[0].iloc[0]), list(chunks[-1].iloc[-1])) == (["007", "1,5"], ["érable", "2"])


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_leaking_column_is_reported(task):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=["a", "b"]).sort_values("a")
    y = X["a"] + X["b"] / 2
    y = (y > 0).rename("y") if task == "classification" else y
    assert "Check" not in join_notes(prepare_dataset(X, y, None))
    assert prepare_dataset(X.assign(leak=np.exp(y * 2.0)), y, None).notes[-1].text.startswith("Check 'leak':")
