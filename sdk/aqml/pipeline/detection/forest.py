"""An Isolation Forest as arrays."""

import msgspec
import numpy as np

from aqml._utils.arrays import Floats, Integers


class Forest(msgspec.Struct, frozen=True, eq=False):
    """Complete binary trees. Node 1 is the root, and node i has the children 2i and 2i + 1."""

    features: Integers  # trees × inner nodes, of which node 0 is unused
    thresholds: Floats
    lengths: Floats  # trees × leaves: the path's length over that of an average path

    def __call__(self, points: Floats) -> Floats:
        """Return scores in [0, 1], as in Liu et al. (2008): the negative of scikit-learn's score_samples."""
        tree_count, leaf_count = self.lengths.shape
        flat_points = points.astype(np.float32).ravel()  # as scikit-learn's trees compare them
        offsets = np.arange(len(points)) * points.shape[1]
        total_lengths = np.zeros(len(points))
        for features, thresholds, lengths in zip(self.features, self.thresholds, self.lengths, strict=True):
            nodes = np.ones(len(points), dtype=np.intp)
            for _ in range(leaf_count.bit_length() - 1):
                nodes += nodes + (flat_points[offsets + features[nodes]] > thresholds[nodes])
            total_lengths += lengths[nodes - leaf_count]
        return 2 ** (-total_lengths / tree_count)
