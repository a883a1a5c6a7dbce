import functools

import numpy as np
import optuna
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import aqml
from aqml_server.tasks.work import Refit, ValidateCandidate
from tests import support
from tests.anomaly.samples import add_anomalies, make_plant_table

DETECTOR_OPTIONS = {
    "search": {"n_trials": 3, "n_seeds": 1},
    "no_circuit": {"recipe": "no_circuit", "n_trials": 1},
    **{recipe: {"recipe": recipe, "n_epochs": 12} for recipe in ("paper", "paper_plain", "paper_classical")},
}


@functools.cache
def get_detector(case="search"):
    return support.run_detector_search(make_plant_table(300), **DETECTOR_OPTIONS[case])


@pytest.fixture(params=DETECTOR_OPTIONS)
def detector(request):
    return get_detector(request.param)


def test_finds_anomalies_without_labels():
    rows, y_true = add_anomalies(make_plant_table(2000, seed=1), 0.1)
    evaluation = get_detector().evaluate(rows, y_true)
    assert evaluation.roc_auc == pytest.approx(roc_auc_score(y_true, get_detector().decision_function(rows)))
    assert evaluation.recall > 0.95
    assert 0.001 < evaluation.false_alarm_rate < 0.03
    assert "synthetic" in " ".join(get_detector().notes)


def test_anomaly_cluster_in_training_data_is_detected():
    def make_contaminated_table(seed):
        frame = make_plant_table(320, seed)
        frame.loc[:15, list("abcdef")] = np.random.default_rng(seed).normal(
            [24, 16, 24, 16, 20, 20], 0.1, (16, 6)
        )
        return frame

    alarms = support.run_detector_search(make_contaminated_table(0), n_trials=1).predict(
        make_contaminated_table(1)
    )
    assert alarms[:16].all()
    assert alarms[16:].mean() < 0.04


def test_labels_are_used_for_selection_and_testing():
    rows, y_true = add_anomalies(make_plant_table(500), 0.08)
    detector = support.run_detector_search(
        rows.assign(fault=np.where(y_true, "Yes", "no")), "fault", n_trials=2, n_seeds=1, tunes_baseline=True
    )
    assert (detector.metric, detector.test_score > 0.97, detector.baseline_score > 0.9) == (
        "roc_auc",
        True,
        True,
    )
    assert detector.evaluate(*add_anomalies(make_plant_table(1000, seed=1), 0.08, seed=1)).f1 > 0.9


def test_spike_or_changed_constant_raises_an_alarm_attributed_to_its_column(detector):
    rows = make_plant_table(4, seed=1)
    rows.loc[0, "c"] *= 100
    rows.loc[1, "setting"] = 5.01
    rows.loc[2, "mode"] = "never seen"
    rows.loc[3, "e"] = -1e50
    assert detector.predict(rows).tolist() == [1, 1, 1, 1]
    assert [columns[0] for columns in detector.explain(rows)["columns"]] == ["c", "setting", "mode", "e"]


def test_explain_returns_the_anomalous_column():
    rows = make_plant_table(200, seed=1)
    rows.loc[::10, "d"] += 3
    top_columns = get_detector().explain(rows, top=1)["columns"]
    assert np.mean([top_columns.get(row) == ["d"] for row in range(0, 200, 10)]) > 0.8
    np.testing.assert_allclose(get_detector().contributions(rows).sum(axis=1), 1)


def test_score_is_invariant_to_batching_and_reloading(detector, tmp_path):
    rows = pd.concat([make_plant_table(5), add_anomalies(make_plant_table(15, seed=1), 0.5)[0]])
    scores = detector.decision_function(rows)
    np.testing.assert_allclose(
        [detector.decision_function(rows.iloc[[index]])[0] for index in range(20)], scores, rtol=1e-7
    )
    detector.save(tmp_path / "d.aqml")
    assert np.array_equal(aqml.load(tmp_path / "d.aqml").decision_function(rows), scores)


def test_contamination_can_be_changed_after_fitting(tmp_path):
    detector = aqml.Detector(get_detector().record)
    for contamination in (0.02, 0.1, 0.3):
        detector.contamination = contamination
        assert detector.predict(make_plant_table(300)).mean() == pytest.approx(contamination, abs=0.005)
    detector.save(tmp_path / "d.aqml")
    assert aqml.load(tmp_path / "d.aqml").threshold == detector.threshold < get_detector().threshold
    with pytest.raises(aqml.OptionError, match="contamination"):
        detector.contamination = 0.7


def test_missing_values_and_zero_rows_give_finite_scores(detector):
    rows = make_plant_table(3, seed=1)
    rows.iloc[0, :7], rows.iloc[1, :7], rows.iloc[2, 0] = 0.0, np.nan, np.nan
    assert np.isfinite(detector.decision_function(rows)).all()
    assert np.isfinite(detector.contributions(rows)).all(axis=None)
    assert detector.predict(rows)[0] == 1
    assert len(detector.predict(rows[:0])) == 0


@pytest.mark.parametrize(
    "table",
    [
        np.zeros((40, 3)),
        np.random.default_rng(0).normal(size=(20, 1)),
        np.random.default_rng(0).integers(2, size=(60, 2)),
        np.where(np.eye(50, 4), np.nan, np.random.default_rng(0).normal(size=(50, 4))),
    ],
    ids=["constant", "one column", "few distinct rows", "missing values"],
)
@pytest.mark.slow
def test_degenerate_tables_train_without_failed_trials(table):
    detector = support.run_detector_search(table, n_trials=8, n_seeds=1, n_epochs=1)
    assert "failed" not in set(detector.leaderboard["state"])
    assert detector.predict(table).mean() < 0.2
    assert detector.predict(np.full((1, table.shape[1]), 500.0)) == [1]


@pytest.mark.slow
def test_sampled_candidates_all_train():
    adapter = support.create_adapter(make_plant_table(60), task="anomaly", n_epochs=1, cv=2)
    for seed in range(40):
        trial = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=seed)).ask()
        result = ValidateCandidate(seed, adapter.suggest_settings({}, trial)).execute(adapter)
        assert not result.failed, result.validation.reason


def test_exports_return_the_latent_code():
    detector, rows = get_detector("paper"), make_plant_table(3, seed=1)
    np.testing.assert_allclose(
        detector.to_pennylane()(detector.encode(rows)), detector.expectations(rows), atol=1e-9
    )
    with pytest.raises(aqml.UnsupportedError, match="no circuit"):
        get_detector("paper_plain").to_qiskit()


def test_cost_counts_parameter_shifts_of_weights_and_inputs():
    adapter = support.create_adapter(
        make_plant_table(100), task="anomaly", recipe="paper", circuit=20, n_epochs=1
    )
    cost = Refit(adapter.suggest_settings({}), 1000, np.inf).execute(adapter).cost
    trained_rows = 4 * 75 + 100
    assert cost.training_circuits == trained_rows * (1 + 2 * (8 + 4)) + trained_rows + 100 + 100


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (10, {}, "at least 20"),
        (50, {"labels": [2] * 50}, "1 for an anomaly"),
        (50, {"labels": ["2026-01-01"]}, "needs a `time_column`"),
        (50, {"tolerance": "10min"}, "needs a `time_column`"),
        (50, {"tolerance": -1}, "not valid"),
        (50, {"time_column": "mode"}, "dates or numbers"),
        (50, {"recipe": "papre"}, "Did you mean 'paper'"),
        (50, {"recipe": "paper", "circuit": 99}, "circuits 1 to"),
        (50, {"circuit": 3}, "recipe='paper'"),
        (50, {"families": "qnn"}, "option of find_model"),
    ],
)
def test_invalid_options_are_rejected(rows, options, message):
    with pytest.raises(aqml.AqmlError, match=message):
        support.create_adapter(make_plant_table(rows), task="anomaly", **options)
