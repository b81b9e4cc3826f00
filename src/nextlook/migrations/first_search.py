"""How the first `zoom` models judge and predict their gain. Like the search, it needs only NumPy."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from nextlook.portable.search import Review, Search, Seen, are_near, entropy, log_softmax, sigmoid
from nextlook.portable.units import Array


@dataclass(frozen=True)
class FirstSearch(Search):
    """Votes are probabilities. `tally` has the belief's weights by name, and `gain` a small network's."""

    tally: Any
    gain: Any

    @property
    def classes(self) -> int:
        return len(self.tally["bias"])

    def review(self, seen: Seen) -> Review:
        log_belief = first_belief(self.tally, seen.positions, seen.votes, self.patch, len(seen.votes) - 1)
        return Review(self._open(seen), seen.votes, log_belief)

    def _promises(self, logits: Array) -> Array:
        return logits

    def _sureness(self, log_belief: Array) -> float:
        return math.exp(log_belief.max())

    def _votes(self, logits: Array) -> Array:
        """A map has one output, and no vote."""
        return logits[0, 0] if logits.shape[-1] > 1 else np.zeros(self.classes, np.float32)

    def _facts(self, seen: Seen, terms: Array, log_belief: Array, logits: Array, is_finest: bool) -> Array:
        found, doubt = max(-np.logaddexp(0, -float(logits.max())), -12), entropy(log_belief)
        step = math.log(len(seen.positions))
        return np.array([found / 3, 3 * math.exp(found), doubt, math.log(doubt + 1e-4) / 2, step, is_finest])

    def _nats(self, facts: Array, log_belief: Array) -> float:
        first, first_bias, last, last_bias = map(np.asarray, self.gain)
        hidden = first @ facts + first_bias
        return math.exp((last @ (hidden * sigmoid(hidden)) + last_bias)[0] + 1.5 * facts[0])


def first_belief(tally: Any, positions: Array, votes: Array, patch: int, patches: float) -> Array:
    """Of patches that share a pixel, only the strongest counts for a class. A tie goes to the first."""
    mine = votes[:, None]
    beats = (votes > mine) | (np.tri(len(votes), k=-1, dtype=bool)[..., None] & (votes == mine))
    is_beaten = (are_near(positions[:, None], positions, patch - 1)[..., None] & beats).any(axis=1)
    logits = tally["sum"] * (votes * ~is_beaten).sum(axis=0) + tally["max"] * votes.max(axis=0, initial=0)
    return log_softmax(logits + tally["bias"] + np.array(tally["early"]) * math.exp(-max(0, patches) / 3))
