"""Compares what a top-k chose as a set, since entries with almost equal scores swap their ranks."""

import math

import numpy as np
import torch

from arm_passes.accuracy.structure import Ranking
from arm_passes.ir.encoding import Array

_SAME_ENTRY = 0.01  # the mean squared difference, relative to each column's power
_OTHER_ENTRY = 16.0  # relative to the lower quartile of those differences
_MOST_COMPARISONS = 1 << 28


def common_labels(want: Array, got: Array, ranking: Ranking) -> tuple[int, int]:
    """How many of the wanted integers are in their set at any rank, and how many are wanted."""
    # A full ranking is always the same set, so only its first half is compared.
    length = ranking.length // 2 if ranking.is_whole else ranking.length
    both = np.stack([np.moveaxis(x, ranking.axis, -1).reshape(-1, ranking.length)[:, :length] for x in (want, got)])
    values, codes = np.unique(both, return_inverse=True)
    keys, codes = np.unique(
        codes.reshape(both.shape) + np.arange(both.shape[1])[:, None] * len(values), return_inverse=True
    )
    wanted, given = (np.bincount(side, minlength=len(keys)) for side in codes.reshape(2, -1))
    return int(np.minimum(wanted, given).sum()), int(wanted.sum())


def align_entries(want: Array, got: Array, ranking: Ranking) -> tuple[Array, int, int]:
    """`got` in the order of `want`; how many of the wanted entries it has; and how many are wanted.

    An entry that another has displaced counts as a miss and not as noise, so the wanted entry stands in for it.
    """
    moved = np.moveaxis(want, ranking.axis, 0).shape
    has_sets = any(math.prod(moved[1:end]) == ranking.sets for end in range(1, len(moved) + 1))
    shape = (ranking.length, ranking.sets if has_sets else 1, -1)
    wanted, given = (np.moveaxis(x, ranking.axis, 0).reshape(shape).swapaxes(0, 1) for x in (want, got))
    sizes = np.sqrt(np.square(np.nan_to_num(wanted, posinf=0, neginf=0)).mean((0, 1))) * math.sqrt(wanted.shape[2])
    ours, theirs = (np.nan_to_num(x, posinf=0, neginf=0) / np.where(sizes > 0, sizes, 1) for x in (wanted, given))
    partners = _partners(ours, theirs)[..., None]
    costs = np.square(ours - np.take_along_axis(theirs, partners, 1)).sum(2)
    # An entry is displaced only if it differs far more than the closest ones. Otherwise its difference is noise.
    is_other = costs > max(_SAME_ENTRY, _OTHER_ENTRY * np.quantile(costs, 0.25))
    aligned = np.where(is_other[..., None], wanted, np.take_along_axis(given, partners, 1))
    return (
        np.moveaxis(aligned.swapaxes(0, 1).reshape(moved), 0, ranking.axis),
        int((costs <= _SAME_ENTRY).sum()),
        costs.size,
    )


def _partners(ours: Array, theirs: Array) -> Array:
    """For each of our entries the rank of theirs. Mutually nearest entries are paired first."""
    sets, length, columns = ours.shape
    if sets * length * length * max(columns, 32) > _MOST_COMPARISONS:
        ranks = np.argsort(np.argsort(ours.sum(2), 1), 1)
        return np.take_along_axis(np.argsort(theirs.sum(2), 1), ranks, 1)
    ranks = np.arange(length)
    costs = torch.cdist(torch.from_numpy(ours).double(), torch.from_numpy(theirs).double()).numpy()
    costs = np.nan_to_num(costs, nan=1e30, posinf=1e30).round(6) + 1e-12 * np.abs(ranks[:, None] - ranks)
    partners = np.full((sets, length), -1)
    while (partners < 0).any():
        nearest = costs.argmin(2)
        which, rank = np.nonzero((np.take_along_axis(costs.argmin(1), nearest, 1) == ranks) & (partners < 0))
        partners[which, rank] = nearest[which, rank]
        costs[which, rank, :] = costs[which, :, nearest[which, rank]] = np.inf
    return partners
