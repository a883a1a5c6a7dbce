import pandas as pd
import pytest
from ray import tune

from aqml_server.runners import tune_results
from tests import support


@pytest.mark.slow
def test_tune_results_show_each_candidate_and_are_deleted_with_the_job(server):
    job = server.create_client().submit(*support.load_iris(), n_trials=15, n_seeds=1)
    candidates = sorted(job.result().record.summary.candidates, key=lambda candidate: candidate.trial)
    directory = server.data_dir / "jobs" / job.id / "tune"
    frame = tune.Result.from_path(directory).metrics_dataframe
    assert {"FindBaseline", "FitAndTest"} <= {name.partition(":")[2] for name in frame["config/work_type"]}
    rows = frame[frame["config/rung"] == 0].set_index("config/trial")
    assert sorted(rows.index) == list(range(15))
    for candidate in candidates:
        row = rows.loc[candidate.trial]
        assert {name: row[f"config/settings/{name}"] for name in candidate.settings} == candidate.settings
        assert row["fold_scores"]
        assert pd.isna(row["score"]) == (candidate.state != "complete")
    completed = job.trials().query("state == 'complete'")
    assert list(rows.loc[completed["trial"], "score"]) == list(completed["score"])
    job.delete()
    assert not directory.exists()


def test_the_result_file_is_bounded_and_holds_only_complete_lines(tmp_path, monkeypatch):
    monkeypatch.setattr(tune_results, "MAX_RESULT_FILE_BYTES", 50)
    for score in range(10):
        tune_results.append_result(tmp_path / "tune", {"score": score})  # 13 bytes
    assert list(tune.Result.from_path(tmp_path / "tune").metrics_dataframe["score"]) == [0, 1, 2]
