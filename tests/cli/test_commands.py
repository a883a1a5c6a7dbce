import io
import json
import re

import numpy as np
import pandas as pd
import pytest
import typer

import aqml
from aqml.cli import app
from tests import support
from tests.support import run_cli

pytestmark = pytest.mark.slow
LABELS = {"ash": "=cmd|' /C calc'!A0", "elm": "[bold]elm\x1b[2J", "oak": "-5"}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cli")
    X, y = support.make_mixed_frame()
    frame = X.assign(
        id=[f"{n:05}" for n in range(len(X))],
        **{"=kind": pd.Series(y).map(LABELS), "[red]x": X["weight"] % 7},
    )
    frame.to_csv(directory / "trees.csv", index=False)
    search_run = run_cli(
        "find",
        "trees.csv",
        "-t",
        "=kind",
        "--trials",
        "12",
        "-o",
        "m.aqml",
        "--json",
        cwd=directory,
        check=True,
    )
    assert json.loads(search_run.stdout)["test_score"] > 0.8
    assert "'[red]x'" in search_run.stderr
    assert re.search(r"^Job [0-9a-f]{12}$", search_run.stderr, re.MULTILINE)
    assert "Left out 'site': constant." in search_run.stderr
    return directory


def test_predict_copies_id_columns_and_escapes_formulas(directory):
    run = run_cli(
        "predict", "m.aqml", "trees.csv", "--keep", "ID", "--probabilities", cwd=directory, check=True
    )
    table = pd.read_csv(io.StringIO(run.stdout), dtype={"id": str, "prediction": str})
    assert list(table["id"][:2]) == ["00000", "00001"]
    assert set(table["prediction"]) == {"'" + LABELS["ash"], "[bold]elm\\x1b[2J", "-5"}
    np.testing.assert_allclose(
        table.iloc[:, 2:], aqml.load(directory / "m.aqml").predict_proba(directory / "trees.csv")
    )


def test_predict_as_json_and_on_a_device(directory):
    arguments = "predict", "m.aqml", "trees.csv", "--device", "pennylane:lightning.qubit", "--json"
    arguments += "--shots", "4000"
    assert json.loads(run_cli(*arguments, "--dry-run", cwd=directory).stdout)["jobs"] == 1
    run = run_cli(*arguments, "--keep", "=kind", cwd=directory)
    assert np.mean([row["prediction"] == row["=kind"] for row in json.loads(run.stdout)]) > 0.85
    assert "in 1 job" in run.stderr


def test_invalid_cell_in_a_later_chunk_leaves_no_partial_output(directory, tmp_path):
    header, *rows = (directory / "trees.csv").read_text().splitlines(keepends=True)
    (tmp_path / "long.csv").write_text(
        "".join([header, *rows * 1000, "tall" + rows[0][rows[0].index(",") :]])
    )
    run = run_cli("predict", directory / "m.aqml", tmp_path / "long.csv", "-o", tmp_path / "out.csv")
    assert (run.returncode, "'tall' is not one" in run.stderr, "after its first" in run.stderr) == (
        3,
        True,
        True,
    )
    assert [path.name for path in tmp_path.iterdir()] == ["long.csv"]


def test_report_front_and_score(directory):
    run_cli("report", "m.aqml", cwd=directory, check=True)
    assert "A model that predicts =kind" in (directory / "report.html").read_text()
    trial = json.loads(run_cli("front", "m.aqml", "--json", cwd=directory).stdout)[0]["trial"]
    run_cli("front", "m.aqml", "--trial", trial, "-o", "cheap.aqml", cwd=directory, check=True)
    assert (
        json.loads(run_cli("score", "cheap.aqml", "trees.csv", "--json", cwd=directory).stdout)["accuracy"]
        > 0.6
    )


@pytest.mark.parametrize(
    ("command", "code", "expected_message"),
    [
        ("find trees.csv -t =kidn", 3, "Did you mean '=kind'"),
        ("find trees.csv --traget x", 2, "--target"),
        ("find trees.csv -t =kind -o m.aqml", 2, "--force"),
        ("find missing.csv -t x", 3, "No such file"),
        ("find trees.csv -t =kind --time-limit 0.001", 1, "Allow more time"),
        ("predict trees.csv trees.csv", 3, "not an aqml model"),
        ("predict m.aqml trees.csv -o trees.csv --force", 2, "is an input"),
        ("predict m.aqml trees.csv --reasons", 2, "for detectors"),
        ("jobs --server 127.0.0.1:1", 4, "Cannot reach"),
    ],
)
def test_invalid_input_sets_exit_code_without_traceback(directory, command, code, expected_message):
    run = run_cli(*command.split(), cwd=directory)
    assert (run.returncode, run.stdout) == (code, "")
    assert expected_message in run.stderr
    assert "Traceback" not in run.stderr


def test_detect_predict_score_and_study(tmp_path):
    frame = pd.DataFrame(support.make_regression_data(300)[0], columns=["flow", "heat", "load"]).assign(
        fault=0
    )
    frame.to_csv(tmp_path / "normal.csv", index=False)
    frame.loc[::30, ["heat", "fault"]] = 9, 1
    frame.to_csv(tmp_path / "new.csv", index=False)
    run_cli(
        "detect",
        "normal.csv",
        "--ignore",
        "fault",
        "--trials",
        "3",
        "-o",
        "d.aqml",
        cwd=tmp_path,
        check=True,
    )
    alarms = pd.read_csv(
        io.StringIO(run_cli("predict", "d.aqml", "new.csv", "--reasons", cwd=tmp_path).stdout)
    )
    assert alarms["reasons"][::30].str.startswith("heat").all()
    assert alarms["prediction"].sum() == alarms["reasons"].count() < 20
    assert (
        json.loads(run_cli("score", "d.aqml", "new.csv", "--labels", "fault", "--json", cwd=tmp_path).stdout)[
            "recall"
        ]
        == 1
    )
    study_flags = "--seeds", "1", "--epochs", "1", "--training-rows", "64"
    run = run_cli(
        "study", "new.csv", "--labels", "fault", *study_flags, "-o", "s.html", cwd=tmp_path, check=True
    )
    assert "of 34 circuits" in run.stdout
    assert "Correlation with the descriptors" in (tmp_path / "s.html").read_text()


def test_every_command_that_takes_a_device_can_disable_tiling():
    flags_by_command = {
        name: {flag for parameter in command.params for flag in getattr(parameter, "opts", ())}
        for name, command in typer.main.get_command(app).commands.items()
    }
    device_commands = {name for name, flags in flags_by_command.items() if {"--device", "--shots"} <= flags}
    assert device_commands == {"find", "fit", "refit", "detect", "predict", "events", "monitor"}
    assert all("--no-tiling" in flags_by_command[name] for name in device_commands)


def test_refit_forwards_its_flags(directory):
    arguments = "refit", "m.aqml", "trees.csv", "--no-tiling", "--cv", "3", "-o", "untiled.aqml"
    run_cli(*arguments, cwd=directory, check=True)
    options = aqml.load(directory / "untiled.aqml").record.summary.options
    assert (options.tiling, options.cv) == (False, 3)
