"""The observer: each patch at the finest level votes, and a tally turns the votes into a belief."""

import math

import torch
from torch import Tensor, nn

from nextlook.core.interfaces import Observer
from nextlook.errors import UsageError
from nextlook.methods.zoom.networks import Reader
from nextlook.methods.zoom.settings import ZoomSettings
from nextlook.sensors.pyramid import PyramidSensor


def are_near(first: Tensor, second: Tensor, reach: int) -> Tensor:
    """Whether positions (..., 3) are at one level, and at most `reach` apart along both axes."""
    level, down, across = (first[..., axis] - second[..., axis] for axis in range(3))
    return (level == 0) & (down.abs_() <= reach) & (across.abs_() <= reach)


class Tally(nn.Module):
    """logits = a · Σ votes + b · max votes + bias. The sum counts, and the maximum lets one find decide."""

    def __init__(self, patch: int, classes: int, empty_class: int) -> None:
        super().__init__()
        self.patch = patch
        self.log_weights = nn.Parameter(torch.tensor([3.0, 1.0]).log())
        self.bias = nn.Parameter(torch.tensor([2.0 * (index == empty_class) for index in range(classes)]))
        self.early = nn.Parameter(torch.zeros(classes))  # no find yet is weak news after few reads

    def forward(self, votes: Tensor, positions: Tensor, reads: float) -> Tensor:
        """The log-belief (batch, classes) from votes (batch, n, classes) at positions (batch, n, 3)."""
        by_sum, by_max = self.log_weights.exp()
        logits = by_sum * self.counted(votes, positions).sum(dim=1) + by_max * votes.amax(dim=1)
        return (logits + self.bias + self.early * math.exp(-reads / 3)).log_softmax(dim=-1)

    def counted(self, votes: Tensor, positions: Tensor) -> Tensor:
        """Of patches that share a pixel, only the strongest counts for a class. A tie goes to the first."""
        overlaps = are_near(positions[:, :, None], positions[:, None], self.patch - 1)
        is_earlier = torch.ones_like(overlaps[0]).tril(-1)[..., None]
        mine, other = votes[:, :, None], votes[:, None]
        is_beaten = overlaps[..., None] & ((other > mine) | (is_earlier & (other == mine)))
        return votes * ~is_beaten.any(dim=2)


class VotingObserver(Observer):
    """The state (batch, 1 + reads, 3 + classes) is a blank row, and then each read's position and votes."""

    def __init__(self, sensor: PyramidSensor, settings: ZoomSettings, classes: int) -> None:
        super().__init__()
        if settings.empty_class >= classes:
            raise UsageError(f"'empty_class' must be a class's index, up to {classes - 1}, or -1 for none.")
        self.pyramid, self.classes = sensor.space, classes
        self.reader = Reader(sensor, settings.width, classes, settings.empty_class)
        self.tally = Tally(sensor.space.patch, classes, settings.empty_class)

    def start(self, batch: int) -> Tensor:
        state = self.tally.bias.new_zeros(batch, 1, 3 + self.classes)
        return state.index_fill(2, state.new_zeros(1, dtype=torch.long), -1)  # at no level

    def update(self, state: Tensor, glimpses: Tensor, positions: Tensor) -> Tensor:
        votes = state.new_zeros(len(state), self.classes)
        if (is_finest := positions[:, 0] == self.pyramid.levels[-1]).any():
            votes[is_finest] = self.votes(glimpses[is_finest])
        return torch.cat([state, torch.cat([positions, votes], dim=-1)[:, None]], dim=1)

    def log_belief(self, state: Tensor) -> Tensor:
        return self.tally(state[..., 3:], state[..., :3], reads=max(0, state.shape[1] - 2))

    def votes(self, patches: Tensor) -> Tensor:
        """(n, classes), which add up to less than 1."""
        return self.reader(patches).softmax(dim=-1)[:, :-1]
