"""A failure after the trials does not lose the search's model."""

import pytest
from sklearn import datasets

import aqml
from aqml_server.tasks import work
from tests import support

X, Y = datasets.make_moons(150, noise=0.1, random_state=0)
OPTIONS = {"n_trials": 4, "families": "projected_kernel"}


@pytest.fixture(scope="module")
def expected_model():
    return support.run_search(X, Y, **OPTIONS)


def inject_failure(monkeypatch, work_item_class, should_fail=lambda work_item, adapter: True):
    original_run = work_item_class.run

    def run_or_fail(work_item, adapter):
        if should_fail(work_item, adapter):
            raise ArithmeticError("injected")
        return original_run(work_item, adapter)

    monkeypatch.setattr(work_item_class, "run", run_or_fail)


def test_failed_baseline_descriptors_and_alternatives_are_omitted(monkeypatch, expected_model):
    assert expected_model.record.alternatives
    inject_failure(monkeypatch, work.FindBaseline)
    inject_failure(monkeypatch, work.DescribeCircuit)
    inject_failure(
        monkeypatch, work.FitAndTest, lambda work_item, _: work_item.settings != expected_model.settings
    )
    model = support.run_search(X, Y, **OPTIONS)
    assert (model.predict_proba(X) == expected_model.predict_proba(X)).all()
    assert (model.baseline_score, model.record.alternatives) == (None, {})
    for component in ("baseline", "descriptors", "alternatives"):
        assert any(component in note and "ArithmeticError: injected" in note for note in model.notes)
    assert "injected" in model.to_html()


def test_a_failed_refit_keeps_the_tested_model(monkeypatch, expected_model):
    inject_failure(monkeypatch, work.Refit)
    model = support.run_search(X, Y, **OPTIONS)
    assert (model.settings, model.test_score) == (expected_model.settings, expected_model.test_score)
    assert "not refitted" in model.notes[-1]


def test_a_failed_final_fit_is_repeated_on_the_validated_rows(monkeypatch, expected_model):
    inject_failure(monkeypatch, work.FitAndTest, lambda work_item, _: work_item.max_rows > len(X))
    model = support.run_search(X, Y, **OPTIONS)
    assert model.settings == expected_model.settings
    assert model.score(X, Y) > 0.8


def test_next_finalist_is_selected_if_the_final_fit_fails(monkeypatch, expected_model):
    inject_failure(
        monkeypatch, work.FitAndTest, lambda work_item, _: work_item.settings == expected_model.settings
    )
    model = support.run_search(X, Y, **OPTIONS)
    assert model.settings != expected_model.settings
    assert model.leaderboard["selected"].sum() == 1
    assert "ArithmeticError: injected" in model.notes[-1]
    assert model.score(X, Y) > 0.8


def test_the_cause_is_reported_if_no_final_fit_succeeds(monkeypatch):
    inject_failure(monkeypatch, work.FitAndTest)
    with pytest.raises(aqml.SearchError, match=r"final fit.*injected"):
        support.run_search(X, Y, n_trials=1)


def test_detector_is_returned_after_failed_baseline_and_final_fit(monkeypatch):
    inject_failure(monkeypatch, work.FindBaseline)
    inject_failure(monkeypatch, work.Refit, lambda work_item, _: work_item.max_rows > len(X))
    detector = support.run_detector_search(X, n_trials=1)
    assert detector.baseline_score is None
    assert detector.predict(X[:5] + 20).all()
