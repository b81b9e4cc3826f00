"""What a loss is given, and how it plays episodes on it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from nextlook.core.geometry import Grid
from nextlook.core.interfaces import Choice, Observer, Policy, Sensor, Situation
from nextlook.core.seeds import Seeds
from nextlook.core.space import Ints
from nextlook.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class Batch(ABC):
    """Training images, which a loss reads by position, and the only source of randomness that it may use.

    The trainer makes it, from canvases, from a backbone's cached features, or from scenes on disk.

    Attributes:
        labels: (batch,), indices into the model's classes.
        sizes: (batch, 2), each scene's height and width. On a grid, they are the canvas's.
        boxes: (batch, n, 4), the top, left, height and width of each box from --boxes, in those pixels.
            There is at least one for each image, and those that an image lacks are NaN.
        box_labels: (batch, n), their classes.
        ignored: (batch, m, 4), as `boxes`: regions such as crowds, which are neither evidence nor background.
            There may be none.
        done: (batch, k, 4), as `ignored`: regions in which all is boxed, even if the boxes are partial.
        generator: On the CPU, so that draws are the same on every device.
        progress: The fraction of the stage that is spent.
        indices: (batch,), each scene's place among the `Lessons`.
        notes: The scenes' rows (batch, ...) of what `Method.study` gave.

    `Method` has an example.
    """

    sensor: Sensor
    labels: Tensor
    sizes: Ints
    generator: torch.Generator
    progress: float = 0.0
    boxes: Tensor = field(default_factory=lambda: torch.zeros(0, 0, 4))
    box_labels: Tensor = field(default_factory=lambda: torch.zeros(0, 0, dtype=torch.long))
    ignored: Tensor = field(default_factory=lambda: torch.zeros(0, 0, 4))
    done: Tensor = field(default_factory=lambda: torch.zeros(0, 0, 4))
    indices: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    notes: Mapping[str, Tensor] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.labels)

    @abstractmethod
    def glimpses(self, positions: Tensor) -> Tensor:
        """What the sensor gives (batch, n, ...) at positions (batch or 1, n, axes)."""

    def whole(self, size: tuple[int, int] | None = None) -> Tensor:
        """The normalised canvases (batch, height, width, channels), resized to `size` if it is given."""
        raise UsageError(
            "This loss asks for whole images, which it cannot have with a backbone or off a grid."
        )

    def windows(self, positions: Tensor, shape: tuple[int, int]) -> Tensor:
        """In a pyramid, normalised pixels (batch, n, *shape, channels) from any positions (batch, n, 3)."""
        raise UsageError("This loss asks for the windows of a pyramid, and its method has another space.")

    def among_available(self, scores: Tensor, grid: Grid) -> Tensor:
        """Scores (batch, cells), with −inf wherever `glimpses` cannot look: a backbone encodes only some."""
        return scores

    def random_positions(self, grid: Grid, count: int) -> Tensor:
        """Available ones (batch, count, 2), without revisits."""
        return grid.positions[self.among_available(self.uniform(len(grid)), grid).topk(count).indices]

    def seeds(self) -> Seeds:
        """One (batch,) for each episode."""
        return torch.randint(2**62, (len(self),), generator=self.generator).numpy().astype(np.uint64)

    def uniform(self, *shape: int) -> Tensor:
        """Draws (batch, *shape) from 0 to 1."""
        return torch.rand(len(self), *shape, generator=self.generator).to(self.labels.device)

    def normal(self, *shape: int) -> Tensor:
        """Standard normal draws (batch, *shape)."""
        return torch.randn(len(self), *shape, generator=self.generator).to(self.labels.device)


@dataclass(frozen=True)
class Rollout:
    """Training episodes: their `positions`, the policy's `choices`, and the observer's `states`.

    Entry t of `states` is what choice t was made from, so there is one more of them.

    `Method` has an example.
    """

    positions: Tensor  # (batch, steps, axes)
    choices: list[Choice]
    states: list[Tensor]  # each (batch, ...)
    preliminary: Tensor | None  # the glimpses (batch, ...) of the policy's preliminary read


def rollout(
    observer: Observer,
    policy: Policy,
    batch: Batch,
    steps: int,
    choose: Callable[[Situation], Choice] | None = None,
    *,
    last_state: bool = True,
) -> Rollout:
    """Play an episode on each image of a batch, as inference would. Gradients pass through states and scores.

    Args:
        observer, policy: Usually the method's own.
        batch: The one that the loss was given.
        steps: Glimpses an episode.
        choose: Stands in for `policy.choose`, to explore.
        last_state: If false, the last glimpse is chosen but not observed, which saves time.

    `Method` has an example.
    """
    seeds, sensor = batch.seeds(), batch.sensor
    history = batch.labels.new_zeros(len(batch), 0, sensor.space.axes, dtype=torch.int64)
    states, choices = [observer.start(len(batch))], list[Choice]()
    preliminary = place = latest = None
    if (read := policy.preliminary) is not None:
        place = read.position.expand(len(batch), -1)
        glimpses = (
            batch.glimpses(place[:, None])
            if read.gist is None
            else read.gist.cut(batch.whole(), place[:, None])
        )
        preliminary = glimpses[:, 0]
    for step in range(steps):
        memory = choices[-1].memory if choices else preliminary
        situation = Situation(states[-1], history, seeds, 0, memory, batch.sizes, place, latest)
        choices.append(policy.choose(situation, observer, sensor) if choose is None else choose(situation))
        positions = choices[-1].positions
        history = torch.cat([history, positions[:, None]], dim=1)
        if last_state or step < steps - 1:
            latest = batch.glimpses(positions[:, None])[:, 0]
            states.append(observer.update(states[-1], latest, positions))
    return Rollout(history, choices, states, preliminary)
