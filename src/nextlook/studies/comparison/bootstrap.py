"""Intervals by the percentile bootstrap, over images or their groups, and over seeds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nextlook.portable.grid import splitmix

REPLICATES = 1_000

_CHUNK_DRAWS = 1 << 21


@dataclass(frozen=True)
class Estimate:
    values: NDArray[np.float64]  # (steps,)
    replicates: NDArray[np.float64]  # (REPLICATES, steps)

    def __len__(self) -> int:
        return len(self.values)

    def __neg__(self) -> "Estimate":
        return Estimate(-self.values, -self.replicates)

    def __sub__(self, other: "Estimate") -> "Estimate":
        """At each step that both have. A single step, such as a CNN's, stands against all of the other's."""
        steps = None if 1 in (len(self), len(other)) else min(len(self), len(other))
        return Estimate(
            self.values[:steps] - other.values[:steps],
            self.replicates[:, :steps] - other.replicates[:, :steps],
        )

    @property
    def interval(self) -> list[tuple[float, float]]:
        """95%, for each step."""
        return list(map(tuple, np.quantile(self.replicates, [0.025, 0.975], axis=0).T.tolist()))

    def over(self, steps: slice) -> "Estimate":
        """The mean over those steps."""
        return Estimate(
            self.values[steps].mean(keepdims=True), self.replicates[:, steps].mean(axis=1, keepdims=True)
        )

    def at(self, x: float, xs: Sequence[float]) -> "Estimate":
        """Interpolated to `x`, where the steps stand at the rising `xs`."""
        weights = np.array([[np.interp(x, xs, step)] for step in np.eye(len(self))])
        return Estimate(self.values @ weights, self.replicates @ weights)


def estimate(
    runs: Sequence[NDArray[np.bool_] | NDArray[np.float32]], stream: int = 0, groups: ArrayLike = ()
) -> Estimate:
    """The mean over images and runs, one a seed, of values (images, steps).

    Every call on as many images draws the same ones, so differences between estimates are paired. Seeds are
    drawn by `stream`, which should differ between methods. Any `groups` (images,) are drawn whole.
    """
    values = np.stack(runs, axis=1).astype(np.float32)  # (images, runs, steps)
    images, replicates = len(values), np.arange(REPLICATES)
    groups = np.unique(groups, return_inverse=True)[1] if np.size(groups) else np.arange(images)
    count, means = int(groups.max()) + 1, []
    for few in np.array_split(replicates, min(REPLICATES, 1 + REPLICATES * images // _CHUNK_DRAWS)):
        counts = np.array(
            [np.bincount(row, minlength=count)[groups] for row in _draws(few, count)], np.float32
        )
        means.append(
            counts @ values.reshape(images, -1) / counts.sum(axis=1, keepdims=True, dtype=np.float64)
        )
    by_run = np.concatenate(means).reshape(REPLICATES, len(runs), -1)
    drawn = _draws(splitmix(stream, replicates), len(runs))
    return Estimate(
        values.mean(axis=(0, 1), dtype=np.float64), by_run[replicates[:, None], drawn].mean(axis=1)
    )


def _draws(seeds: NDArray[np.integer], count: int) -> NDArray[np.int64]:
    """For each seed, `count` numbers below `count`."""
    return (splitmix(seeds[:, None], np.arange(count)) % np.uint64(count)).astype(np.int64)
