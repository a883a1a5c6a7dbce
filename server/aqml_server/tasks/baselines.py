"""The classical models among which a supervised search's baseline is selected."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

# An exact SVM's time grows with the square of the rows.
_MAX_SVM_ROWS = 12_000
# Above this many rows × trees per round, or cells, histogram boosting is much the faster of scikit-learn's two.
_MAX_EXACT_BOOSTING_ROWS, _MAX_EXACT_BOOSTING_CELLS = 10_000, 250_000
_TUNING_ROUNDS, _MAX_TUNING_TREES, _FINAL_FACTOR = 70, 180, 4


class BaselineConstructors(NamedTuple):
    linear: Callable[[float], Any]  # takes the inverse penalty
    svm: Callable[..., Any]
    boosting: Callable[..., Any]
    histogram_boosting: Callable[..., Any]
    extra_trees: Callable[..., Any]


@dataclass(frozen=True)
class EstimatorSpec:
    name: str
    create: Callable[
        [int, int, bool], Any
    ]  # takes the row count, the feature count, and whether it is tested
    max_rows: float = math.inf


def list_estimators(
    constructors: BaselineConstructors, output_count: int, seed: int
) -> Iterator[EstimatorSpec]:
    """One of each kind comes first, in case time runs out."""

    def create_boosting(
        depth: int, min_leaf_rows: int, row_count: int, feature_count: int, is_final: bool
    ) -> Any:
        # Tuning takes fewer and larger steps along the same path.
        round_count = max(30, min(_TUNING_ROUNDS, _MAX_TUNING_TREES // output_count)) * (
            _FINAL_FACTOR if is_final else 1
        )
        # Deeper trees learn more in each round, and more rows leave more to learn.
        rate = min(0.3, 36 / (round_count * (depth + 1)) * max(0.5, min(2.0, (row_count / 800) ** 0.25)))
        shared = {
            "learning_rate": rate,
            "max_depth": depth,
            "min_samples_leaf": min(min_leaf_rows, max(1, row_count // 50)),
            "max_features": min(1.0, max(0.2, 1.2 / math.sqrt(feature_count))),
            "random_state": seed,
        }
        if (
            row_count * output_count <= _MAX_EXACT_BOOSTING_ROWS
            and row_count * feature_count <= _MAX_EXACT_BOOSTING_CELLS
        ):
            return constructors.boosting(n_estimators=round_count, subsample=0.8, **shared)
        return constructors.histogram_boosting(max_iter=round_count, early_stopping=False, **shared)

    def create_extra_trees(row_count: int, feature_count: int, is_final: bool) -> Any:
        return constructors.extra_trees(
            40 * (_FINAL_FACTOR if is_final else 1),
            max_features=0.4,
            min_samples_leaf=1 + row_count // 5000,
            random_state=seed,
        )

    def specify_boosting(depth: int, min_leaf_rows: int) -> EstimatorSpec:
        return EstimatorSpec("gradient boosting", functools.partial(create_boosting, depth, min_leaf_rows))

    def specify_linear(c: float) -> EstimatorSpec:
        return EstimatorSpec("linear model", lambda *_: constructors.linear(c))

    def specify_svm(c: float, gamma: float) -> EstimatorSpec:
        return EstimatorSpec(
            "RBF SVM", lambda _, count, __: constructors.svm(C=c, gamma=gamma / count), _MAX_SVM_ROWS
        )

    yield from (specify_svm(3, 1), specify_linear(1), specify_boosting(5, 8))
    yield from (
        specify_boosting(2, 10),
        EstimatorSpec("extra trees", create_extra_trees),
        specify_boosting(8, 5),
    )
    yield from map(specify_linear, (0.03, 30))
    yield from (specify_svm(c, gamma) for c in (1, 10, 100) for gamma in (0.1, 0.5, 3, 20))
