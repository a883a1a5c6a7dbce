"""One search's rows and splits. They are the same in every process."""

from functools import cached_property

import numpy as np

from aqml._utils.arrays import Floats, Integers
from aqml.formats.splits import Splits, count_test_rows
from aqml.options import Options
from aqml.tables.dataset import Dataset
from aqml_server.simulators.noise import DeviceNoiseProfile
from aqml_server.validation.splits import Fold, Splitter, group_duplicate_rows, shuffle_stratified
from aqml_server.validation.user_folds import list_test_candidates, remove_test_rows

# At 1,024 shots, this many one-circuit rows already take two hours of QPU time.
MAX_TRAINING_ROWS = 20_000
MAX_TRAINING_CELLS = 20_000_000
_FIRST_RUNG_ROWS = 800
_RUNG_GROWTH = 4
_VALIDATION_ROWS = 2000
# The user's own folds are all used, with up to this many validation rows in all: by a trial, and by a finalist.
_USER_VALIDATION_ROWS, _USER_FINALIST_ROWS = 5000, 100_000


class Problem:
    is_subsample = False

    def __init__(
        self,
        dataset: Dataset,
        options: Options,
        strata: Integers,
        profile: DeviceNoiseProfile | None,
        splits: Splits,
        test_size: float | None,
    ) -> None:
        self.dataset, self.options, self.strata, self.profile = dataset, options, strata, profile
        self.values = dataset.values
        group_ids = dataset.groups
        if group_ids is None:
            group_ids = np.arange(len(strata)) if options.time_ordered else group_duplicate_rows(self.values)
        self.splitter = Splitter(group_ids, strata, options.time_ordered, options.seed)
        self.trainable_row_count = dataset.trainable_row_count  # the others are validation_data and test_data
        self.holdout = self._split_test_rows(splits, test_size)
        self.is_test = np.zeros(len(self.values), dtype=bool)  # the rows that play no part in the search
        self.is_test[self.holdout.valid] = True
        if splits.reserved_rows is not None:
            self.is_test[splits.reserved_rows] = True
        self._user_folds = remove_test_rows(splits.folds, self.is_test) if splits.folds else []
        self.max_rows = max(
            _FIRST_RUNG_ROWS, min(MAX_TRAINING_ROWS, MAX_TRAINING_CELLS // self.values.shape[1])
        )
        self.sample_rows = self.draw_sample(self.holdout.train, _VALIDATION_ROWS)
        self._cv_repeats: dict[int, list[list[Fold]]] = {}

    @property
    def final_row_count(self) -> int:
        return min(self.max_rows, self.trainable_row_count)

    def get_sample_weight(self, rows: Integers) -> Floats | None:
        return None if self.dataset.sample_weight is None else self.dataset.sample_weight[rows]

    @cached_property
    def rung_rows(self) -> list[int]:
        """The maximum training rows at each rung. Every trial runs at rung 0, and only finalists at the others."""
        available = min(self.max_rows, len(self.get_cv_repeats(0)[0][0].train))
        limits = [_FIRST_RUNG_ROWS, _FIRST_RUNG_ROWS * _RUNG_GROWTH]
        while limits[-1] * 2 < available:
            limits.append(limits[-1] * _RUNG_GROWTH)
        return [min(limit, self.max_rows) for limit in limits]

    def count_training_rows(self, rung: int) -> int:
        return min(self.rung_rows[rung], len(self.get_cv_repeats(rung)[0][0].train))

    def draw_sample(self, rows: Integers, count: int, stream: int = 0) -> Integers:
        return shuffle_stratified(rows, self.strata, np.random.default_rng([self.options.seed, stream]))[
            :count
        ]

    def select_scored_rows(self, rows: Integers, count: int) -> Integers:
        return self.draw_sample(rows, count)

    def get_cv_repeats(self, rung: int) -> list[list[Fold]]:
        """Each rung has new folds, so that the selection bias of the previous one does not carry over."""
        if rung not in self._cv_repeats:
            self._cv_repeats[rung] = self._create_cv_repeats(rung)
        return self._cv_repeats[rung]

    def _split_test_rows(self, splits: Splits, test_size: float | None) -> Fold:
        if splits.holdout:
            return Fold(splits.holdout.train, splits.holdout.valid)
        row_count = self.trainable_row_count
        test_count = None if test_size is None else count_test_rows(test_size, row_count)
        candidates = list_test_candidates(splits.folds, row_count, test_count)
        test_rows = self.splitter.split_test_rows(candidates, test_count).valid
        return Fold(np.delete(np.arange(row_count), test_rows), test_rows)

    def _create_cv_repeats(self, rung: int) -> list[list[Fold]]:
        if self._user_folds:
            return [self._sample_user_folds(rung)]
        options, rows = self.options, self.holdout.train
        scored_count = _VALIDATION_ROWS * (2 if rung else 1)
        repeat_count = min(options.n_seeds, max(1, scored_count // len(rows))) if rung else 1
        repeats = []
        for repeat in range(repeat_count):
            folds = self.splitter.create_folds(rows, options.cv, repeat + rung * options.n_seeds)
            folds = folds[: max(1 if rung else 2, round(scored_count / len(folds[0].valid)))]
            rows_per_fold = max(1, scored_count // len(folds))
            repeats.append(
                [
                    Fold(
                        self.draw_sample(fold.train, self.max_rows, repeat),
                        self.select_scored_rows(fold.valid, rows_per_fold),
                    )
                    for fold in folds
                ]
            )
        return repeats

    def _sample_user_folds(self, rung: int) -> list[Fold]:
        rows_per_fold = (_USER_FINALIST_ROWS if rung else _USER_VALIDATION_ROWS) // len(self._user_folds)
        return [
            Fold(
                self.draw_sample(fold.train, self.max_rows, rung),
                self.select_scored_rows(fold.valid, rows_per_fold),
            )
            for fold in self._user_folds
        ]
