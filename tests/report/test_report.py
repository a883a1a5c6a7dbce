import os
import subprocess
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

import aqml
from tests import support

pytestmark = pytest.mark.slow
HTML_INJECTION = '<script>alert(1)</script>"><img src=x onerror=alert(1)>'


def train_model(task):
    if task == "classification":
        X, y = support.make_mixed_frame()
        frame = X.rename(columns={"size": HTML_INJECTION}).assign(
            **{f"y{HTML_INJECTION}": np.char.add(y, HTML_INJECTION)}
        )
        return support.run_search(frame, f"y{HTML_INJECTION}", n_trials=20, min_score=0.8)
    if task == "anomaly":
        frame = pd.DataFrame(support.make_regression_data(300)[0]).assign(
            **{HTML_INJECTION: pd.date_range("2024", periods=300, freq="min")}
        )
        return support.run_detector_search(frame, time_column=HTML_INJECTION, n_trials=2)
    if task == "regression":
        return support.run_search(*support.make_regression_data(), n_trials=4)
    return support.run_search(support.make_cluster_data()[0], n_clusters=3, n_trials=2, families="spectral")


@pytest.fixture(scope="module")
def models():
    return {task: train_model(task) for task in ("classification", "regression", "clustering", "anomaly")}


class ParsedPage(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.attributes, self.text = set(), {}, ""
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= dict(attributes)

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize(
    ("task", "figure"),
    [
        ("classification", "Confusion matrix"),
        ("regression", "Errors"),
        ("clustering", "Clusters"),
        ("anomaly", "Scores and alarms"),
    ],
)
def test_report_renders_offline_without_console_errors(task, figure, models, tmp_path):
    model = models[task]
    (path := tmp_path / "report.html").write_text(model.to_html())
    flags = ["--headless", "--disable-gpu", "--disable-background-networking", "--disable-component-update"]
    flags += [
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--no-proxy-server",
        "--enable-logging=stderr",
        "--dump-dom",
    ]
    flags += [f"--user-data-dir={tmp_path}/profile", *["--no-sandbox"] * (os.geteuid() == 0)]
    run = subprocess.run(
        [support.find_executable("chromium"), *flags, path.as_uri()],
        capture_output=True,
        text=True,
        timeout=120,
    )
    page = ParsedPage(run.stdout)
    assert "CONSOLE" not in run.stderr
    assert not page.tags & {"script", "img"}
    for expected in (
        f"{model.test_score:.3f} ± {model.test_error:.3f}",
        f"{model.baseline_score:.3f}",
        "Entanglement",
        figure,
    ):
        assert expected in page.text
    assert (HTML_INJECTION in page.text) == (task in ("classification", "anomaly"))


def test_repr_html_wraps_the_report_in_an_iframe(models):
    frame = ParsedPage(models["classification"]._repr_html_())
    assert (frame.tags, frame.attributes["srcdoc"]) == ({"iframe"}, models["classification"].to_html())


def test_report_data_matches_test_score_and_informative_columns(models):
    counts = models["classification"].record.summary.evidence.table
    assert counts.trace() / counts.sum() == pytest.approx(models["classification"].test_score)
    importance = models["regression"].record.summary.evidence.importance
    assert importance[2] < 0.1 < importance[:2].min()  # the target does not depend on the third column


def test_report_warns_of_a_chance_level_score(models):
    X, y = support.load_iris()
    assert (
        "better than guessing"
        in support.run_search(X, np.random.default_rng(0).permutation(y), n_trials=3).to_html()
    )
    assert "better than guessing" not in models["regression"].to_html()


def test_model_file_holds_every_pareto_front_model(tmp_path):
    X, y = support.make_regression_data()
    support.run_search(X, y, n_trials=30, min_score=0.8).save(tmp_path / "m.aqml")
    model = aqml.load(tmp_path / "m.aqml")
    assert len(model.front) > 1
    for row in model.front.itertuples():
        alternative = model.alternative(row.trial)
        assert (alternative.family, alternative.leaderboard["trial"][0]) == (row.family, row.trial)
        assert alternative.score(X, y) == pytest.approx(row.score, abs=0.15)
        assert f"{alternative.test_score:.3f}" in alternative.to_html()
        assert alternative.ablations.notna().all(axis=None)
    with pytest.raises(aqml.OptionError, match="No model of trial 999"):
        model.alternative(999)


def test_series_report_joins_consecutive_alarms_into_events(models):
    record = models["anomaly"].record
    scores = models["anomaly"].threshold * np.array([0.5, 2, 3, 0.5, 2])
    table = np.column_stack([19_723 + np.arange(5), scores, np.zeros(5)])  # days from 2024-01-01
    summary = record.summary.__replace__(evidence=record.summary.evidence.__replace__(table=table))
    text = ParsedPage(aqml.Detector(record.__replace__(summary=summary)).to_html()).text
    assert "form 2 events" in text
    assert "2024-01-02 00:00:002024-01-03 00:00:00" in text
