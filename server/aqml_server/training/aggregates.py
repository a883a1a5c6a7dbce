"""Summaries of training rows that a model may store, as none gives back an individual row or cell."""

import numpy as np

from aqml._utils.arrays import Floats, Integers

MIN_GROUP_ROWS = 5
# Even, as the mean of an odd number of evenly spaced values, such as timestamps, is one of them.
_MIN_SORTED_GROUP_ROWS = 6
_GRID_STEPS = 32
# Three weighted means per group span its two main deviations. Every weight is positive, and each row has the
# same leverage, 3/5, so that the three cannot be solved for any row.
_LANDMARK_WEIGHTS = (
    1 + 0.9 * np.cos(2 * np.pi * (np.arange(3)[:, None] / 3 - np.arange(MIN_GROUP_ROWS) / MIN_GROUP_ROWS))
) / MIN_GROUP_ROWS


def group_nearest_rows(points: Floats) -> Integers:
    """Return groups × MIN_GROUP_ROWS row indices, with no row in two groups.

    The row farthest from the mean takes its nearest free rows first. Up to four rows are left over.
    """
    centred = points - points.mean(axis=0)
    half_norms = np.square(centred).sum(axis=1) / 2  # infinite once a row is in a group
    group_size = min(MIN_GROUP_ROWS, len(points))
    groups: list[Integers] = []
    for seed in np.argsort(-half_norms, kind="stable").tolist():
        if half_norms[seed] < np.inf and (len(groups) + 1) * group_size <= len(points):
            groups.append((half_norms - centred @ centred[seed]).argpartition(group_size - 1)[:group_size])
            half_norms[groups[-1]] = np.inf
    return np.array(groups)


def create_landmarks(points: Floats, max_count: int) -> Floats:
    """Return at most `max_count` weighted means of neighbouring rows. Every prefix of `points` is a fair sample."""
    groups = group_nearest_rows(points[: MIN_GROUP_ROWS * max_count])
    members = points[np.sort(groups, axis=1)]
    if len(groups) == max_count or groups.shape[1] < MIN_GROUP_ROWS:
        return members.mean(axis=1)
    return np.concatenate(create_group_landmarks(members).swapaxes(0, 1))[:max_count]


def create_group_landmarks(members: Floats) -> Floats:
    """Return three weighted means of each group. `members` is groups × MIN_GROUP_ROWS × columns."""
    return np.einsum("lr,grc->glc", _LANDMARK_WEIGHTS, members)


def split_sorted_rows(row_count: int, max_group_count: int) -> list[Integers]:
    """Divide range(row_count) into runs of equal, even length. The last run takes the remainder."""
    size = max(_MIN_SORTED_GROUP_ROWS, 2 * -(-row_count // (2 * max_group_count)))
    return np.split(np.arange(row_count), range(size, row_count - size + 1, size))


def compute_quantile_means(columns: Floats, max_count: int) -> Floats:
    """Return the mean of each run of sorted values, runs × columns, in place of quantiles."""
    ordered = np.sort(columns, axis=0)
    starts = np.array([run[0] for run in split_sorted_rows(len(columns), max_count)])
    ends = np.append(starts[1:], len(columns))
    means = np.add.reduceat(ordered, starts) / (ends - starts)[:, None]
    return means.clip(ordered[starts], ordered[ends - 1])  # so that rounding leaves tied values equal


def compute_central_means(columns: Floats) -> Floats:
    """Return the mean of the middle values of each column, in place of its median. NaN is skipped."""
    ordered, counts = np.sort(columns, axis=0), (~np.isnan(columns)).sum(axis=0)
    indices = (counts - _MIN_SORTED_GROUP_ROWS) // 2 + np.arange(_MIN_SORTED_GROUP_ROWS)[:, None]
    middle = np.take_along_axis(ordered, indices.clip(0, (counts - 1).clip(0)), axis=0)
    return np.nan_to_num(middle.mean(axis=0).clip(middle[0], middle[-1]))


def round_limits_outward(low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """Round each minimum down and each maximum up, by at most 1/32 of their distance."""
    steps = 2.0 ** np.floor(np.log2(np.maximum((high - low) / _GRID_STEPS, 1e-150)))
    return np.floor(low / steps) * steps, np.ceil(high / steps) * steps
