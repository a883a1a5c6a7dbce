"""The readout parameters that families share."""

from collections.abc import Sequence

from aqml_server.families.base import SearchContext, Space
from aqml_server.training.clusters import MAX_SEARCHED_CLUSTERS
from aqml_server.training.kernel_readouts import ReadoutParams


def suggest_readout(space: Space, context: SearchContext, names: Sequence[str]) -> ReadoutParams:
    name = space.suggest_categorical(
        "readout", [name for name in names if name in (context.options.readouts or names)]
    )
    if name != "svm":
        return ReadoutParams(name)
    c = space.suggest_float("C", 0.03, 300.0, default=3.0, log=True)
    epsilon = (
        space.suggest_float("epsilon", 0.01, 0.8, default=0.1, log=True) if context.is_regression else 0.0
    )
    return ReadoutParams(name, c, epsilon)


def suggest_cluster_count(space: Space, context: SearchContext) -> int:
    requested = context.options.n_clusters
    return space.suggest_int("n_clusters", requested or 2, requested or MAX_SEARCHED_CLUSTERS, default=3)
