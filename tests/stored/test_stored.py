"""What a release has stored must open in every later one. Add files for a new format; never rewrite these."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import aqml
from aqml_server.search.history import FinishedTrial
from aqml_server.store.database import Database, build_sqlite_url
from aqml_server.store.jobs import JobStore
from aqml_server.store.ledger import Allowances, Ledger
from aqml_server.store.users import UserStore
from tests import support

SAMPLE_DIRECTORY = Path(__file__).parent
EXPECTED_PREDICTIONS = json.loads((SAMPLE_DIRECTORY / "answers.json").read_text())


def compute_predictions(model):
    rows = pd.read_csv(support.WINE).assign(minute=range(178))[::20]
    method_name = {"classification": "predict_proba", "anomaly": "decision_function"}.get(
        model.task, "predict"
    )
    return getattr(model, method_name)(rows)


@pytest.mark.parametrize("name", EXPECTED_PREDICTIONS)
def test_stored_model_reproduces_its_predictions(name):
    model = aqml.load(SAMPLE_DIRECTORY / name)
    np.testing.assert_allclose(compute_predictions(model), EXPECTED_PREDICTIONS[name], atol=1e-6)
    assert f"{model.test_score:.3f}" in model.to_html()


def test_stored_database_migrates_with_its_rows(tmp_path):
    with closing(sqlite3.connect(tmp_path / "aqml.db")) as connection:
        connection.executescript((SAMPLE_DIRECTORY / "database-0002.sql").read_text())
    with closing(Database(build_sqlite_url(tmp_path))) as database:
        database.migrate()
        [job] = JobStore(database).list_jobs("ada", None, 10)
        [trial] = JobStore(database).list_trials(job.id)
        [entry] = Ledger(database, Allowances()).list_entries()
        assert UserStore(database).find_user_by_token("an example token").qpu_seconds == 60
    assert (job.status.state, job.search_options.n_trials) == ("running", 5)
    assert FinishedTrial.from_json(trial.candidate, trial.outcome).candidate.state == "complete"
    assert (entry.owner, entry.state, entry.charged, entry.resource_units) == ("ada", "settled", 4.5, 45)


def test_stored_stream_state_continues_its_recording():
    detector = aqml.load(SAMPLE_DIRECTORY / "format-2-cyclic-series.aqml")
    rows = pd.read_csv(support.WINE).assign(minute=range(178))
    scores = detector.open_stream(SAMPLE_DIRECTORY / "stream-1.state").update(rows[100:])["score"]
    np.testing.assert_allclose(scores, detector.decision_function(rows)[100:], atol=1e-6)


def test_stored_model_warm_starts_a_search():
    rows = pd.read_csv(support.WINE)
    earlier = SAMPLE_DIRECTORY / "format-2-weighted-classifier.aqml"
    model = support.run_search(
        rows.assign(cultivar=rows["cultivar"] == "first")[::-1], warm_start=earlier, n_trials=1
    )
    assert (len(model.leaderboard), model.metric) == (2, "weighted_accuracy")
