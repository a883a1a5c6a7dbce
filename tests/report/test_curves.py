"""Test curves, loss histories, and the comparison of several models."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.datasets import make_classification
from typer.testing import CliRunner

import aqml
from aqml.cli import app
from aqml.pipeline.calibration import ClassPredictions
from aqml_server.tasks.class_curves import compute_class_curves
from aqml_server.training.loss_curves import MAX_LOSS_POINTS, create_loss_curve
from tests import support

X, Y = make_classification(150, n_features=4, random_state=0)
QUICK_SEARCH = {"n_trials": 1, "n_seeds": 1, "cv": 2}


def create_predictions(probabilities):
    return ClassPredictions(probabilities, probabilities.argmax(axis=1))


@pytest.fixture(scope="module")
def models():
    families = ("qnn", "reservoir", "adaptive_qnn")
    return {name: support.run_search(X, Y, families=name, **QUICK_SEARCH) for name in families}


@settings(max_examples=25)
@given(st.integers(0, 1000), st.integers(2, 4), st.integers(20, 600), st.sampled_from([1, 8]))
def test_class_curves_match_scikit_learn(seed, class_count, row_count, decimals):
    rng = np.random.default_rng(seed)
    y_true, weights = np.arange(row_count) % class_count, rng.uniform(0.1, 2, row_count)
    probabilities = (rng.random((row_count, class_count)) + 0.3 * np.eye(class_count)[y_true]).round(decimals)
    class_curves = compute_class_curves(y_true, create_predictions(probabilities), weights)
    assert len(class_curves) == (1 if class_count == 2 else class_count)
    for curves in class_curves:
        arguments = y_true == curves.class_index, probabilities[:, curves.class_index]
        assert curves.roc_auc == pytest.approx(metrics.roc_auc_score(*arguments, sample_weight=weights))
        assert curves.average_precision == pytest.approx(
            metrics.average_precision_score(*arguments, sample_weight=weights)
        )
        expected = np.column_stack(
            metrics.roc_curve(*arguments, sample_weight=weights, drop_intermediate=False)[:2]
        )
        points = np.column_stack([curves.false_positives, curves.true_positives])
        distances = np.abs((points / points[-1])[:, None] - expected).max(axis=2)
        assert distances.min(axis=1).max() < 1e-4
        assert distances.min(axis=0)[1:].max() < 0.03  # no part of the curve is lost
    if class_count == 2:
        counts = metrics.confusion_matrix(y_true, probabilities.argmax(axis=1), sample_weight=weights)
        np.testing.assert_allclose(class_curves[0].operating_point, counts[:, 1], rtol=1e-5)


def test_calibration_curve_shows_miscalibration():
    rng = np.random.default_rng(0)
    probabilities = rng.random(20_000)
    y_true = (rng.random(20_000) < probabilities**2).astype(int)
    [curves] = compute_class_curves(
        y_true, create_predictions(np.column_stack([1 - probabilities, probabilities])), np.ones(20_000)
    )
    np.testing.assert_allclose(curves.frequencies, np.square(curves.mean_probabilities), atol=0.03)


@given(st.integers(2, 80))
def test_calibration_curve_holds_no_single_probability(row_count):
    probabilities = np.append(1.0, np.zeros(row_count - 1))
    [curves] = compute_class_curves(
        probabilities.astype(int),
        create_predictions(np.column_stack([1 - probabilities, probabilities])),
        np.ones(row_count),
    )
    assert max(curves.mean_probabilities, default=0) < 0.17


def test_long_loss_curve_is_averaged_and_skips_values_that_are_not_finite():
    curve = create_loss_curve("training", [np.nan, *range(10 * MAX_LOSS_POINTS)])
    assert (len(curve.steps), curve.steps[0], curve.losses[0]) == (MAX_LOSS_POINTS, 11, 4.5)
    assert create_loss_curve("training", [np.inf]) is None


@pytest.mark.parametrize(
    ("family", "phases"), [("qnn", ["training"]), ("adaptive_qnn", ["growth", "training"])]
)
def test_loss_history_falls_and_is_saved(models, family, phases, tmp_path):
    models[family].save(tmp_path / "model.aqml")
    history = aqml.load(tmp_path / "model.aqml").loss_history
    assert history["phase"].unique().tolist() == phases
    assert history["loss"].iloc[-3:].mean() < 0.9 * history["loss"].iloc[0]
    assert "Training loss" in models[family].to_html()


def test_model_without_gradient_steps_has_no_loss_history(models):
    page = models["reservoir"].to_html()
    assert (models["reservoir"].loss_history, "Training loss" in page) == (None, False)
    [curves] = models["reservoir"].record.summary.evidence.class_curves
    for expected in (f"AUC {curves.roc_auc:.3f}", f"AP {curves.average_precision:.3f}", "Calibration"):
        assert expected in page


def test_comparison_lists_each_model_and_escapes_its_name(models):
    comparison = aqml.compare_models({f"<b>{name}": model for name, model in models.items()})
    assert comparison.table["test_score"].tolist() == [model.test_score for model in models.values()]
    page = comparison.to_html()
    assert (page.count(": AUC"), "<b>" in page, "different rows" in page) == (3, False, False)


def test_comparison_warns_of_other_rows_and_does_not_rank_other_tasks(models, wine_model):
    reseeded = support.run_search(X, Y, families="reservoir", seed=1, **QUICK_SEARCH)
    comparison = aqml.compare_models([models["reservoir"], reseeded])
    assert comparison.table.index.tolist() == ["1. reservoir", "2. reservoir"]
    assert "were tested on different rows" in repr(comparison)
    page = aqml.compare_models([reseeded, wine_model]).to_html()
    assert ("cannot be compared" in page, "highest test score" in page) == (True, False)


def test_comparison_refuses_other_arguments(models):
    for argument in (models["qnn"], [models["qnn"]], [models["qnn"]] * 11, [1, 2]):
        with pytest.raises(aqml.OptionError, match="models"):
            aqml.compare_models(argument)


def test_report_command_compares_several_files(models, tmp_path):
    paths = [tmp_path / f"{name}.aqml" for name in models]
    for model, path in zip(models.values(), paths, strict=True):
        model.save(path)
    CliRunner().invoke(app, ["report", *map(str, paths), "-o", str(tmp_path / "page.html")])
    assert (tmp_path / "page.html").read_text(encoding="utf-8") == aqml.compare_models(models).to_html()


def test_summary_and_report_give_both_prices(models):
    model = models["reservoir"]
    seconds = model.describe()["cost"]["validation_qpu_seconds"]
    assert f"{seconds:,.0f} QPU s to validate" in repr(model)
    assert f"validation takes {seconds:.0f} seconds" in model.to_html()
