"""Series detectors without labels: on public recordings, and on synthetic ones with known false-alarm rates."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from sklearn.metrics import f1_score

import aqml
from benchmarks.common import Meter, get_seeds, main
from tests.anomaly.recordings import compute_daily_wave, draw_noise, is_office_hour, make_recording

_SEARCHES = {"aqml": {}, "no circuit": {"recipe": "no_circuit"}}
_TRAINING_ROWS, _TEST_ROWS = 3000, 5000


def _find_detector(recording, time_column, seed, **options):
    return aqml.find_detector(
        recording, time_column=time_column, seed=seed, verbose=False, server="local", **options
    )


def score_recordings(arguments):
    """Train on each whole NAB recording. A window is found if it holds an alarm."""
    all_windows = pd.read_csv(arguments.data / "series" / "anomaly_windows.csv", parse_dates=["start", "end"])
    for name, windows in all_windows.groupby("recording"):
        recording = pd.read_csv(arguments.data / "series" / f"{name}.csv", parse_dates=["timestamp"])
        masks = np.array([recording["timestamp"].between(row.start, row.end) for row in windows.itertuples()])
        distances = (recording["value"] - recording["value"].median()).abs().to_numpy()
        cases = {"farthest 1% from the median": distances > np.quantile(distances, 0.99)}
        for seed in get_seeds(arguments, 3):
            cases[f"aqml, seed {seed}"] = _find_detector(recording, "timestamp", seed).predict(recording) == 1
        for case, alarms in cases.items():
            yield {
                "recording": name,
                "case": case,
                "windows": len(masks),
                "found": (masks & alarms).any(axis=1).sum(),
                "false alarms": alarms[~masks.any(axis=0)].mean(),
            }


def score_sensors(arguments):
    """Train on the first 400 rows of each SKAB recording, and pool the other rows."""
    recordings = [pd.read_csv(file, sep=";") for file in sorted(arguments.data.glob("sensors/*/*.csv"))]
    y_true = np.concatenate([recording["anomaly"][400:] for recording in recordings])
    for name, options in _SEARCHES.items():
        alarms = np.concatenate(
            [
                _find_detector(
                    recording[:400],
                    "datetime",
                    arguments.first_seed,
                    ignore=["anomaly", "changepoint"],
                    **options,
                ).predict(recording[400:])
                for recording in recordings
            ]
        )
        yield {"case": name, "F1": f1_score(y_true, alarms), "false alarms": alarms[y_true == 0].mean()}


def _generate_recordings(seed):
    rng, hours = np.random.default_rng(seed), np.arange(float(_TRAINING_ROWS + _TEST_ROWS))
    noise, other_noise = draw_noise((2, len(hours)), seed)
    irregular_hours = (rng.exponential(1, len(hours)) + 100 * (rng.random(len(hours)) < 0.002)).cumsum()
    yield "white noise", make_recording(hours, x=noise)
    yield "heavy tails", make_recording(hours, x=0.7 * rng.standard_t(3, len(hours)))
    yield "autocorrelated", make_recording(hours, x=lfilter([0.44], [1, -0.9], noise))
    yield "random walk", make_recording(hours, x=noise + 0.1 * other_noise.cumsum())
    yield "trend", make_recording(hours, x=noise + 0.02 * hours)
    yield "weekly", make_recording(hours, x=noise + 8 * (is_office_hour(hours) & (hours // 24 % 7 < 5)))
    yield "daylight saving", make_recording(hours, x=noise + 8 * is_office_hour(hours + (hours // 2200 % 2)))
    yield "period of 37.3 rows", make_recording(hours, x=noise + 8 * np.sin(2 * np.pi * hours / 37.3))
    yield (
        "irregular, with gaps",
        make_recording(irregular_hours, x=noise + 8 * compute_daily_wave(irregular_hours)),
    )
    yield "two related sensors", make_recording(hours, x=noise, y=noise + 0.3 * other_noise)


def score_synthetic(arguments):
    """False alarms on new normal rows, and the recall of a 40-row fault of 5 noise standard deviations."""
    for name, recording in _generate_recordings(arguments.first_seed):
        row = {"case": name}
        for label, failure_size in (("clean", 0), ("5% failure", 9)):
            training, test = (
                recording[:_TRAINING_ROWS].copy(),
                recording[_TRAINING_ROWS:].reset_index(drop=True),
            )
            training.loc[1000:1149, "x"] += failure_size
            detector = _find_detector(training, "time", arguments.first_seed)
            row[f"{label}: false alarms"] = detector.predict(test).mean()
            test.loc[3000:3039, "x"] -= 5
            row[f"{label}: recall"] = detector.predict(test)[3000:3040].mean()
        yield row


def measure_stream(arguments):
    """Eight sensors with a daily cycle, one row per minute."""
    hours = np.arange(200_000) / 60
    columns = {
        f"x{index}": 5 * compute_daily_wave(hours) + draw_noise(len(hours), index) for index in range(8)
    }
    recording = make_recording(hours, **columns)
    detector = _find_detector(recording[:10_000], "time", arguments.first_seed, n_trials=1)
    stream = detector.open_stream()
    with Meter() as batch_meter:
        stream.update(recording[:-200])
    with Meter() as row_meter:
        for index in range(len(recording) - 200, len(recording)):
            stream.update(recording[index : index + 1])
    yield {
        "rows per second": (len(recording) - 200) / batch_meter.seconds,
        "one row, ms": 5 * row_meter.seconds,
    }


PARTS = (score_recordings, score_sensors, score_synthetic, measure_stream)

if __name__ == "__main__":
    main(__doc__, PARTS)
