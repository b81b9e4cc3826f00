"""Whether a policy has collapsed: it is meant to adapt, but looks at the same places in every image."""

import numpy as np
from numpy.typing import NDArray

from nextlook.core.interfaces import Agent

_FEWEST_IMAGES = 20
_COLLAPSED = 0.95  # the share of glimpses at their step's usual position


def collapse_message(agent: Agent, positions: NDArray[np.int64]) -> str | None:
    """What to tell the user, if anything, about the agent's episodes at positions (images, steps, 2)."""
    if not agent.policy.is_adaptive:
        return None
    share = sameness(positions, agent.policy.first == "random", agent.sensor.geometry.glimpse / 4)
    if share is None or share < _COLLAPSED:
        return None
    return (
        f"The policy has collapsed: {share:.0%} of its glimpses fall at the same positions for every image. "
        "One order may suit this data, or training may have been too short. Compare with --policy fixed."
    )


def sameness(positions: NDArray[np.int64], starts_at_random: bool, tolerance: float) -> float | None:
    """The share of chosen glimpses within `tolerance` of their step's median, if there are enough to tell."""
    chosen = positions[:, int(starts_at_random) :]
    if chosen.shape[1] == 0:
        return None
    usual = np.median(chosen, axis=0)
    if starts_at_random:  # a ban on revisits shifts the order of an image that began at one of those places
        chosen = chosen[(abs(positions[:, :1] - usual).max(axis=-1) > tolerance).all(axis=-1)]
    if len(chosen) < _FEWEST_IMAGES:
        return None
    return float((abs(chosen - usual).max(axis=-1) <= tolerance).mean())
