"""File formats, encodings, and the lines around a table."""

import gzip

import numpy as np
import pandas as pd
import pytest

import aqml
from aqml.errors import DataWarning
from aqml.tables.dataset import prepare_dataset
from aqml.tables.readers import files
from tests.tables.helpers import get_row_labels, read_lines, write_lines

VALUES = np.random.default_rng(0).normal(0, 20, (30, 2)).round(2)
GRADES = ["high" if width > 0 else "low" for width in VALUES[:, 0]]


def format_rows(template):
    return [
        template.format(*row, grade, index + 1)
        for index, (row, grade) in enumerate(zip(VALUES, GRADES, strict=True))
    ]


@pytest.mark.parametrize(
    "lines",
    [
        ["width depth grade", *format_rows("{} {} {}")],
        ["  width   depth  grade ", *format_rows("  {:7.2f} {:7.2f}  {} ")],
        ["width   depth\tgrade", *format_rows('{}   {}\t"{}"')],
        ["width\tdepth\tgrade", *format_rows("{}\t{}\t{}")[:-1], format_rows("{}\t\t{}\t{}")[-1]],
        ["# Parts of one batch", "width depth grade", *format_rows("{} {} {}"), "", "# end"],
        ["Parts of the second batch of 2020", "width depth grade", *format_rows("{} {} {}")],
        ['"width" "depth" "grade"', *format_rows('"{3}" {0} {1} "{2}"')],
        ["width depth grade", *(row.replace(".", ",") for row in format_rows("{} {} {}"))],
    ],
    ids=["single", "aligned", "with tabs", "irregular", "comments", "title", "R", "decimal comma"],
)
def test_space_separated_file_is_read(lines, tmp_path):
    dataset = read_lines(tmp_path, lines, "grade")
    np.testing.assert_array_equal(dataset.values, VALUES)
    assert get_row_labels(dataset) == GRADES


@pytest.mark.parametrize(("header", "names"), [("", ("column_1", "column_2")), ("a b", ("a", "b"))])
def test_numpy_text_file_is_read(header, names, tmp_path):
    np.savetxt(path := tmp_path / "table.txt", VALUES, header=header)
    dataset = prepare_dataset(path, None, None)
    assert dataset.schema.source_names == names
    np.testing.assert_array_equal(dataset.values, VALUES)


@pytest.mark.parametrize(
    ("lines", "column_count"),
    [
        (["part length", *format_rows("{} mm")], 1),
        (["start time", *(f"2024-01-{day} 10:00" for day in range(10, 25))], 1),
        (["city", *["New York", "Los Angeles"] * 6], 1),
        (["width", *(row.replace(".", ",") for row in format_rows("{}"))], 1),
        (["day width", *format_rows("2024-01-{3:02d} {0}")], 2),
        (["Parts of 2020", "a, b, c", *format_rows("{}, {}, {}")], 3),
        (["part grade\tpart width", *format_rows("very {2}\t{0} mm")], 2),
    ],
)
def test_delimiters_are_distinguished_from_characters_inside_cells(lines, column_count, tmp_path):
    assert len(read_lines(tmp_path, lines).schema.columns) == column_count


ARFF_HEADER = [
    "% Parts",
    "@RELATION 'all parts'",
    "@attribute 'part width' REAL % in mm",
    "@attribute line{1,2,3}",
    "@attribute\tgrade\t{ low, 'high, \\'A\\'' }",
    "@DATA",
]


@pytest.mark.parametrize(
    "rows",
    [
        ["0,1,low", "% a comment", "2.125 , 3, 'high, \\'A\\''", "", "?,2,low"],
        ["{}", "{0 2.125, 1 3, 2 'high, \\'A\\''}", "{0 ?,1 2}"],
    ],
    ids=["dense", "sparse"],
)
def test_arff_file_is_read(rows, tmp_path):
    dataset = read_lines(tmp_path, ARFF_HEADER + rows * 5, "grade")
    assert [(column.name, column.kind) for column in dataset.schema.columns] == [
        ("part width", "number"),
        ("line", "text"),
    ]
    np.testing.assert_array_equal(dataset.values[:3], [[0, 0], [2.125, 2], [np.nan, 1]])
    assert get_row_labels(dataset) == ["low", "high, 'A'", "low"] * 5


@pytest.mark.parametrize(
    "lines",
    [
        ["width,depth,grade", *format_rows("{},{},{}")],
        [
            "@relation r",
            "@attribute width real",
            "@attribute depth real",
            "@attribute grade {low,high}",
            "@data",
            *format_rows("{},{},{}"),
        ],
    ],
    ids=["csv", "arff"],
)
def test_gzip_file_is_read(lines, tmp_path, monkeypatch):
    content = gzip.compress("\n".join(lines).encode())
    (path := tmp_path / "table").write_bytes(content)
    np.testing.assert_array_equal(prepare_dataset(path, "grade", None).values, VALUES)
    path.write_bytes(content[:-20])
    with pytest.raises(aqml.DataError, match="ended before"):
        prepare_dataset(path, "grade", None)
    path.write_bytes(content)
    monkeypatch.setattr(files, "MAX_FILE_BYTES", len(content) + 1)
    with pytest.raises(aqml.DataError, match="uncompressed, than the limit"):
        prepare_dataset(path, "grade", None)


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [
        ("cp1250", ["Łódź", "Gdańsk"]),
        ("cp1251", ["высокий", "низкий"]),
        ("cp1252", ["São Paulo", "Brasília"]),
        *(("cp1252", [word, "other"]) for word in ("Tromsø", "niño", "µm", "café", "Größe", "Århus")),
        ("cp1250", ["Łódź", "other"]),
        ("cp1251", ["Москва", "other"]),
        ("gbk", ["北京", "other"]),
        ("iso8859-2", ["Śląsk", "Poznań"]),
        ("cp1257", ["Šiauliai", "Panevėžys"]),
        ("cp1253", ["Αθήνα", "Πάτρα"]),
        ("cp866", ["Москва", "Казань"]),
        ("gbk", ["合格", "不合格"]),
        ("shift_jis", ["東京", "大阪"]),
        ("utf-16-be", ["été", "hiver"]),
    ],
)
def test_code_page_is_detected(encoding, labels, tmp_path):
    lines = ["width,grade", *(f"{width},{labels[index % 2]}" for index, width in enumerate(VALUES[:, 0]))]
    assert (
        get_row_labels(prepare_dataset(write_lines(tmp_path, lines, encoding=encoding), "grade", None))
        == labels * 15
    )


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["a b c", *format_rows("{} {} {}"), "1 low"], "line 32 has 2 cells"),
        (["a,b,c", *format_rows("{},{},{}"), '1,2,"low', "3,4,low"], "quote on line 32"),
        ([*ARFF_HEADER, "1,2"], "line 7: expected one value"),
        (ARFF_HEADER[:-1], "followed by @data"),
    ],
)
def test_malformed_file_is_rejected(lines, message, tmp_path):
    with pytest.raises(aqml.DataError, match=message):
        read_lines(tmp_path, lines)


@pytest.mark.parametrize("word", ["average", "Mean", "total"])
@pytest.mark.parametrize("row_count", [1, 3, 25])
def test_trailing_rows_that_start_with_a_summary_word_are_data(word, row_count, tmp_path):
    rows = format_rows("{2},{0},{1}") + [f"{word},{index},7.5" for index in range(row_count)]
    assert len(read_lines(tmp_path, ["rating,width,depth", *rows]).values) == 30 + row_count


def test_known_category_is_never_a_footer(tmp_path):
    schema = read_lines(tmp_path, ["rating,width", *["good,1", "average,2", "very poor,3"] * 5]).schema
    for last_row in ("average,2", "very poor,"):
        assert len(schema.read(write_lines(tmp_path, ["rating,width", "good,1", "good,3", last_row]))) == 3


def test_totals_and_titles_are_skipped_and_not_quoted(tmp_path):
    footer = [
        "Total,{:.2f},{:.2f}".format(*VALUES.sum(axis=0)),
        "Mean,{:.3f},{:.3f}".format(*VALUES.mean(axis=0)),
    ]
    lines = [
        "Ward of Dr Example",
        "rating,width,depth",
        *format_rows("{2},{0},{1}"),
        *footer,
        "Signed by Example",
    ]
    dataset = read_lines(tmp_path, lines)
    assert len(dataset.values) == 30
    assert "Example" not in repr((dataset.notes, dataset.schema))
    with pytest.warns(DataWarning, match="Skipped lines 33, 34, 35"):
        dataset.schema.read(tmp_path / "table.csv")


def test_file_with_permuted_integer_names_has_a_header(tmp_path):
    frame = pd.DataFrame(np.column_stack([VALUES, VALUES.sum(axis=1)]))
    frame[[2, 0, 1]].to_csv(path := tmp_path / "table.csv", index=False)
    np.testing.assert_array_equal(prepare_dataset(frame, None, None).schema.read(path), frame)
