"""k-means, and its centres as a readout."""

import numpy as np

from aqml._utils.arrays import Floats
from aqml.pipeline.readouts import Readout
from aqml_server.training.aggregates import MIN_GROUP_ROWS

MAX_SEARCHED_CLUSTERS = 10


def fit_k_means(points: Floats, n_clusters: int, rng: np.random.Generator) -> Floats:
    """Return the centres, fewer than `n_clusters` only if there are fewer distinct points.

    Models store them, so the centre of a smaller cluster is the mean of the 5 nearest points.
    """
    from sklearn.cluster import KMeans  # slow to import, and of no use to other tasks

    n_clusters = min(n_clusters, len(np.unique(points, axis=0)))
    fitted = KMeans(n_clusters, n_init=8, random_state=int(rng.integers(2**31))).fit(points)
    centres = fitted.cluster_centers_
    for index in np.flatnonzero(np.bincount(fitted.labels_, minlength=n_clusters) < MIN_GROUP_ROWS):
        nearest = np.square(points - centres[index]).sum(axis=1).argsort(kind="stable")[:MIN_GROUP_ROWS]
        centres[index] = points[nearest].mean(axis=0)
    return centres


def create_nearest_centre_readout(centres: Floats, to_points: Floats, offset: Floats) -> Readout:
    """The readout whose highest score is the centre nearest to measured @ to_points − offset."""
    if len(centres) == 1:  # a single score would be read as two classes
        centres = centres.repeat(2, axis=0)
    return Readout(to_points @ centres.T, -offset @ centres.T - np.square(centres).sum(axis=1) / 2)
