"""Refits, warm starts, weights and splits from the CLI, and on a server."""

import numpy as np
import pytest
from typer.testing import CliRunner

import aqml
from aqml.cli import app
from tests.retraining.helpers import QUICK, make_frame

FRAME, VALIDATION, TEST = (
    make_frame(row_count, seed).assign(w=1 + np.arange(row_count) % 3)
    for seed, row_count in enumerate((90, 30, 25))
)


@pytest.mark.slow
def test_commands_find_continue_refit_and_fit_on_a_server(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, frame in {"train": FRAME, "validation": VALIDATION, "test": TEST}.items():
        frame.to_csv(f"{name}.csv", index=False)

    def run_command(command):
        files = "--validation-data validation.csv --test-data test.csv -o model.aqml --force -q"
        result = CliRunner().invoke(
            app, [*command.split(), *files.split(), *server.flags], catch_exceptions=False
        )
        assert result.exit_code == 0, result.output
        return aqml.load("model.aqml")

    design = "--set family=reservoir --set qubits=2 --set all_rows=True"
    first = run_command(f"fit train.csv -t y {design} --sample-weight w --class-weight yes=3 --n-seeds 1")
    assert (first.settings["qubits"], first.record.summary.test_rows) == (2, len(TEST))
    assert first.decision_threshold == pytest.approx(0.25)
    with server.create_client() as client:
        job_id = client.jobs()[0].id
    second = run_command(f"find train.csv --warm-start {job_id} --trials 2")
    assert (sorted(second.leaderboard["trial"]), second.metric) == ([0, 1, 2], "weighted_accuracy")
    refitted = run_command("refit model.aqml train.csv")
    np.testing.assert_array_equal(refitted.predict_proba(TEST), second.predict_proba(TEST))


@pytest.mark.slow
def test_job_is_a_warm_start_for_a_search_with_index_pairs(server):
    pairs = [(np.arange(60), np.arange(60, 90))]
    with server.create_client() as client:
        first = client.submit(FRAME, "y", cv=pairs, test_size=10, **QUICK)
        second = client.submit(FRAME, cv=pairs, warm_start=first, n_trials=2)
        assert second.result().record.summary.test_rows == 10
        assert second.trials()["trial"].tolist() == [1, 2]
