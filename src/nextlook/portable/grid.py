"""Where a grid's reads lie, and the random numbers that choose the first."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

_MASK = 2**64 - 1


def splitmix(seeds: ArrayLike, index: ArrayLike) -> NDArray[np.uint64]:
    """Output number `index`, from 0, of SplitMix64 started at `seeds`. The two broadcast.

    >>> hex(splitmix(0, 0)[0])
    '0xe220a8397b1dcdaf'
    """
    steps = np.atleast_1d(np.asarray(index, dtype=np.uint64)) + np.uint64(1)
    return mixed(np.asarray(seeds, dtype=np.uint64), steps)


def mixed(seed: Any, steps: Any = 1) -> Any:
    """SplitMix64's output after so many steps, for arrays of uint64 or, far faster for one, Python's ints."""
    z = (seed + steps * 0x9E3779B97F4A7C15) & _MASK
    z = ((z ^ (z >> 30)) * 0xBF58476D1CE4E5B9) & _MASK
    z = ((z ^ (z >> 27)) * 0x94D049BB133111EB) & _MASK
    return z ^ (z >> 31)


def windows_at(positions: NDArray[np.int64], glimpse: int, side: int, canvas: ArrayLike) -> NDArray[np.int64]:
    """The part (..., 4) on the canvas of the squares of that side around glimpses at positions (..., 2)."""
    corner = positions - (side - glimpse) // 2
    start = corner.clip(min=0)
    return np.concatenate([start, np.minimum(corner + side, canvas) - start], axis=-1)


def stretched(windows: NDArray[np.int64], canvas: ArrayLike, sizes: NDArray[np.int64]) -> NDArray[np.int64]:
    """Boxes (..., 4) on the canvas, rounded outwards, in scenes of sizes (..., 2)."""
    corner, extent = windows[..., :2], windows[..., 2:]
    start = corner * sizes // np.asarray(canvas)
    return np.concatenate([start, -(-(corner + extent) * sizes // np.asarray(canvas)) - start], axis=-1)


def area_weights(start: int, count: int, canvas: int, scene: int) -> NDArray[np.float32]:
    """Weights (count, covered scene pixels) for `count` canvas pixels from `start`, along one axis."""
    # In units of 1 / canvas of a scene pixel, every edge is a whole number.
    wanted = np.arange(start, start + count + 1) * scene
    given = np.arange(wanted[0] // canvas, -(-wanted[-1] // canvas) + 1) * canvas
    edges = np.union1d(wanted, given[1:-1])  # each piece between two lies in one pixel of each kind
    weights = np.zeros((count, len(given) - 1), np.float32)
    weights[edges[:-1] // scene - start, (edges[:-1] - given[0]) // canvas] = np.diff(edges) / scene
    return weights
