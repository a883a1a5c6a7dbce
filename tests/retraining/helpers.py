"""In-process refits, with the upload and the model passed through their file formats."""

import time

import numpy as np
import pandas as pd

from aqml.api.loading import create_model
from aqml.api.submission import build_fit_submission, build_refit_submission, build_submission
from aqml.formats.model import MODEL_FORMAT
from aqml.formats.upload import UPLOAD_FORMAT
from aqml_server.search.search import Search
from aqml_server.tasks.registry import create_task_adapter
from tests import support

QUICK = {"families": "reservoir", "max_qubits": 2, "n_trials": 1, "n_seeds": 1}


def make_frame(row_count=90, seed=0):
    """Column "a" is distinct in every row, so it identifies a row in an adapter's values."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(row_count, 2)), columns=["a", "b"])
    frame["y"] = np.where(frame["a"] + frame["b"] + 0.7 * rng.normal(size=row_count) > 0, "yes", "no")
    return frame


def get_row_ids(adapter, rows):
    return set(adapter.values[rows, 0])


def create_adapter(submission):
    upload = UPLOAD_FORMAT.unpack(UPLOAD_FORMAT.pack(submission.upload), "The upload")
    return create_task_adapter(upload, submission.options)


def run_submission(submission, tunes_baseline=False):
    adapter = create_adapter(submission)
    record = Search(adapter, support.InlineRunner(adapter, tunes_baseline), time.time()).run()
    return create_model(MODEL_FORMAT.unpack(MODEL_FORMAT.pack(record), "The model"), submission.custom_metric)


def run_search(X, y=None, tunes_baseline=False, **options):
    return run_submission(build_submission(X, y, options), tunes_baseline)


def run_fit(X, y, settings, **options):
    return run_submission(build_fit_submission(X, y, settings, options))


def run_refit(model, X, y=None, trial=None, **options):
    return run_submission(build_refit_submission(model, X, y, trial, options))
