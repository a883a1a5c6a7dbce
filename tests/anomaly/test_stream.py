import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import aqml
from aqml.cli import app
from aqml.formats.stream import STREAM_STATE_FORMAT
from tests import support
from tests.anomaly.recordings import compute_daily_wave, draw_noise, make_recording
from tests.anomaly.samples import make_plant_table

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"


def make_site_recording(row_count, seed):
    hours = np.arange(row_count) + 200.0 * (np.arange(row_count) > 333)
    noise = draw_noise((5, row_count), seed)
    return make_recording(
        hours,
        load=20 + 6 * compute_daily_wave(hours) + noise[0],
        stroke=4 * np.sin(hours / 3) + noise[1],
        wear=0.02 * hours + 0.2 * noise[2],
        flow=noise[3],
        current=noise[0] + 0.2 * noise[4],
        mode=np.where(hours % 5 < 2, "idle", "busy"),
    )


@pytest.fixture(scope="module")
def detector():
    return support.run_detector_search(
        make_site_recording(1200, 0), time_column="time", n_trials=1, n_seeds=1
    )


@pytest.fixture
def recording():
    recording = make_site_recording(700, 1)
    recording.loc[100:139, "flow"] += 12
    recording.loc[400:479, "wear"] += 20
    recording.loc[np.r_[:3, 200:225], ["wear", "load"]] = np.nan
    recording.loc[600:603, "time"] = recording.loc[600, "time"]
    return recording


def score_in_chunks(detector, table, boundaries, state_path, **options):
    """Return the rows and the last version of each event, with the state saved and read between chunks."""
    stream, rows, events = detector.open_stream(**options), [], []
    for start, stop in zip([0, *boundaries], [*boundaries, len(table)], strict=True):
        rows.append(stream.update(table[start:stop]))
        events.append(stream.events)
        stream.save(state_path)
        stream = detector.open_stream(state_path, **options)
    all_events = pd.concat(filter(len, events))
    return pd.concat(rows, ignore_index=True), all_events[~all_events.index.duplicated(keep="last")]


@pytest.mark.filterwarnings("ignore::aqml.DataWarning")
@pytest.mark.parametrize("max_gap", [0, 7])
def test_any_chunks_give_the_scores_and_events_of_the_whole_recording(detector, recording, tmp_path, max_gap):
    random_rows = np.random.default_rng(max_gap).integers(700, size=12)
    boundaries = sorted([1, 2, 2, 120, 205, 334, 470, 485, 602, *random_rows])
    rows, events = score_in_chunks(detector, recording, boundaries, tmp_path / "state", max_gap=max_gap)
    np.testing.assert_allclose(rows["score"], detector.decision_function(recording), rtol=1e-7)
    assert np.array_equal(rows["prediction"], detector.predict(recording))
    pd.testing.assert_frame_equal(events, detector.find_events(recording, max_gap=max_gap))
    assert rows["event"].value_counts().to_dict() == events["alarm_count"].to_dict()
    assert (tmp_path / "state").stat().st_size < 20_000


@pytest.mark.parametrize("name", ["format-1-series.aqml", "format-1-paper.aqml"])
def test_released_detector_scores_a_stream(name, tmp_path):
    detector, table = aqml.load(STORED_DIRECTORY / name), pd.read_csv(support.WINE).assign(minute=range(178))
    column_name = detector.record.schema.columns[0].name
    table.loc[50:60, column_name] *= 100
    rows, events = score_in_chunks(detector, table, [1, 14, 55, 100], tmp_path / "state")
    np.testing.assert_allclose(rows["score"], detector.decision_function(table), rtol=1e-7)
    assert events.loc[rows["event"][55], "columns"][0] == column_name


def test_event_has_the_times_and_the_column_of_its_fault(detector, recording):
    events = detector.find_events(recording.sample(frac=1, random_state=0))
    first, second = events.nlargest(2, "alarm_count").sort_index().itertuples()
    assert (first.start, first.columns, first.ongoing) == (recording["time"][100], ["flow"], False)
    assert recording["time"][139] <= first.end <= recording["time"][139 + 20]
    assert (second.first_row, second.columns) == (400, ["wear"])
    assert 479 <= second.last_row <= 479 + 20  # the return to normal is not a second alarm
    assert detector.find_events(recording[:120])["ongoing"].iloc[-1]


def test_table_detector_groups_alarms_by_row():
    table = make_plant_table(200)
    detector = support.run_detector_search(table, n_trials=1, n_seeds=1)
    rows = table.loc[[detector.decision_function(table).argmin()] * 12].reset_index(drop=True)
    assert detector.find_events(rows).empty
    rows.loc[[2, 3, 6], "c"] = 500
    assert detector.find_events(rows)[["start", "end"]].to_numpy().tolist() == [[2, 3], [6, 6]]
    assert detector.find_events(rows, max_gap=2)[["start", "end"]].to_numpy().tolist() == [[2, 6]]
    with pytest.raises(aqml.OptionError, match="needs a detector that was trained with a `time_column`"):
        detector.open_stream(late_rows="skip")


def test_failed_update_leaves_the_stream_unchanged(detector, recording):
    stream = detector.open_stream()
    stream.update(recording[:50])
    with pytest.raises(aqml.DataError, match=r"Row 1 has the time .* has reached"):
        stream.update(recording[40:60])
    with pytest.raises(aqml.OptionError, match="shots"):
        stream.update(recording[50:60], shots=-1)
    row = stream.update(recording.iloc[50].to_dict())
    assert row["score"].item() == pytest.approx(detector.decision_function(recording[:51])[50])


def test_late_rows_are_skipped_or_scored_on_request(detector, recording):
    stream = detector.open_stream(late_rows="skip")
    rows = pd.concat([stream.update(recording[:stop]) for stop in (300, 300, 602, 603, 700)])
    assert rows.index.tolist() == list(range(700))
    np.testing.assert_allclose(rows["score"], detector.decision_function(recording), rtol=1e-7)
    stream = detector.open_stream(late_rows="score")
    assert [len(stream.update(recording[start:50])) for start in (0, 48)] == [50, 2]


def test_unusable_state_is_refused(detector, tmp_path):
    path = tmp_path / "state"
    with pytest.raises(aqml.ModelFileError, match="no state file"):
        detector.open_stream(path)
    detector.open_stream().save(path)
    with pytest.raises(aqml.ModelFileError, match="another detector"):
        aqml.load(STORED_DIRECTORY / "format-1-series.aqml").open_stream(path)
    state = STREAM_STATE_FORMAT.unpack(path, "state")
    state.series.sensors.pop()
    path.write_bytes(STREAM_STATE_FORMAT.pack(state))
    with pytest.raises(aqml.ModelFileError, match="is damaged"):
        detector.open_stream(path)


def test_commands_follow_a_growing_file(detector, recording, tmp_path, monkeypatch):
    def run_command(command):
        return CliRunner().invoke(app, command.split(), catch_exceptions=False).stdout

    monkeypatch.chdir(tmp_path)
    detector.save("site.aqml")
    monitor_command, outputs = "monitor site.aqml log.csv --state site.state --late-rows skip", []
    for stop in (120, 120, 450):
        recording[:stop].to_csv("log.csv", index=False)
        outputs.append(pd.read_csv(io.StringIO(run_command(monitor_command))))
    rows = pd.concat(filter(len, outputs), ignore_index=True)
    np.testing.assert_allclose(rows["score"], detector.decision_function(recording[:450]), rtol=1e-7)
    assert pd.to_datetime(rows["time"]).tolist() == recording["time"][:450].tolist()
    recording.to_csv("log.csv", index=False)
    event = json.loads(run_command(f"{monitor_command} --events --json"))[0]
    assert (event["first_row"], event["columns"], event["ongoing"]) == (400, ["wear"], False)
    events = pd.read_csv(io.StringIO(run_command("events site.aqml log.csv")), index_col="event")
    assert events.loc[event["event"], "last_row"] == event["last_row"]
    with pytest.raises(aqml.OptionError, match="is an input"):
        run_command("monitor site.aqml log.csv --state log.csv")
