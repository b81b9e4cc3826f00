"""Randomness as a pure function of a seed, so that no episode depends on its batch or on global state.

Everything comes from SplitMix64 (Steele, Lea and Flood 2014), whose n-th output can be computed
directly, and in a few lines of any language.
"""

import secrets
from numbers import Integral

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nextlook.errors import UsageError
from nextlook.portable.grid import mixed, splitmix

Seeds = NDArray[np.uint64]

COMMAND_SEED = 0  # of the episodes of `predict` and `explain`, unless they are given another


def derive(seed: int, *path: int) -> int:
    """An independent seed for each path, such as (purpose, epoch)."""
    for index in path:
        seed = mixed(int(seed), int(index) + 1)
    return seed


def first_cells(seeds: Seeds, cells: int | NDArray[np.int64]) -> Tensor:
    """The cell (batch,) that each episode starts at."""
    counts = [cells] * len(seeds) if isinstance(cells, int) else cells.tolist()
    pairs = zip(seeds.tolist(), counts, strict=True)
    return torch.from_numpy(np.array([mixed(seed) % count for seed, count in pairs], np.int64))


def uniform(seeds: Seeds, count: int) -> Tensor:
    """Draws (batch, count) from the open interval (0, 1)."""
    bits = splitmix(seeds[:, None], np.arange(count)) >> np.uint64(41)
    return (torch.from_numpy(bits.astype(np.float32)) + 0.5) / 2**23


def seeded_normal(seeds: Seeds, count: int) -> Tensor:
    """Standard normal draws (batch, count), of which each row depends on its own seed alone.

    >>> seeded_normal(np.uint64([5, 6]), 3)[1].equal(seeded_normal(np.uint64([6]), 3)[0])
    True
    """
    return torch.special.ndtri(uniform(seeds, count))


def given_or_drawn(seed: int | None) -> int:
    if seed is None:
        return secrets.randbits(32)
    if not isinstance(seed, Integral) or not 0 <= int(seed) < 2**64:
        raise UsageError(f"'seed' must be a whole number from 0 to 2**64 − 1, not {seed!r}.")
    return int(seed)
