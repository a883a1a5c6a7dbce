"""Compares optimisers on a model that a search has found."""

import dataclasses
from typing import Any

import pandas as pd

from aqml._utils.text import format_names
from aqml.api.finder import run_job
from aqml.api.model import Model
from aqml.api.submission import build_tuning_submission
from aqml.errors import OptionError, UnsupportedError
from aqml.formats.upload import TRAINING_SETTINGS
from aqml.options import CIRCUIT_CONSTRAINTS, Settings

_DESIGN_OPTIONS = ("max_qubits", "preprocessing", *CIRCUIT_CONSTRAINTS)
_SEARCH_SPACE_OPTIONS = {
    "task",
    "families",
    "embeddings",
    "layers",
    "readouts",
    "n_clusters",
    *_DESIGN_OPTIONS,
}


@dataclasses.dataclass(frozen=True)
class TuningResult:
    settings: Settings  # the best optimiser and its settings
    model: Model  # retrained with them
    trials: pd.DataFrame  # every setting tried, with its score and circuit cost
    optimisers: pd.DataFrame  # the best row of `trials` for each optimiser


class HyperparameterTuner:
    """Keeps a model's design, and searches how to train it. Further keywords are those of `find_model`.

    A `qnn` is trained on its loss. The circuit of a kernel or reservoir model is trained by
    kernel-target alignment.
    """

    def __init__(
        self, X: Any, y: Any, model: Model, n_seeds: int = 3, n_trials: int = 20, **options: Any
    ) -> None:
        if not isinstance(model, Model):
            raise OptionError(f"model must be a model from find_model or load, not a {type(model).__name__}.")
        if model.task == "clustering":
            raise UnsupportedError("Optimisers are compared on a target, and a clustering model has none.")
        if fixed_options := _SEARCH_SPACE_OPTIONS & options.keys():
            raise OptionError(
                f"{format_names(sorted(fixed_options))} cannot be changed here: the model's design is kept."
            )
        self.X, self.y, self.model = X, y, model
        self.options = {"n_seeds": n_seeds, "n_trials": n_trials, **options}

    def find_hyperparameters(self) -> TuningResult:
        model, summary, keywords = self.model, self.model.record.summary, dict(self.options)
        server, token, verbose = (
            keywords.pop("server", None),
            keywords.pop("token", None),
            keywords.pop("verbose", True),
        )
        tuned_model = run_job(
            lambda: build_tuning_submission(model, self.X, self.y, keywords), server, token, verbose
        ).model

        leaderboard = tuned_model.leaderboard
        result_columns = ["score", "score_error", "training_circuits", "qpu_seconds", "state", "selected"]
        # A plugin optimiser's own hyperparameters are the settings that the model did not have.
        tuned_names = dict.fromkeys(
            name
            for candidate in tuned_model.record.summary.candidates
            for name in candidate.settings
            if name in TRAINING_SETTINGS or name not in summary.settings
        )
        trials = leaderboard[["trial", *tuned_names, *result_columns]]
        settings = {name: value for name, value in tuned_model.settings.items() if name in tuned_names}
        return TuningResult(
            settings, tuned_model, trials, trials.drop_duplicates("optimiser").set_index("optimiser")
        )
