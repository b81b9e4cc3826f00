"""The parts that the loop joins: sensor, observer and policy."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from nextlook.core.boxes import Box
from nextlook.core.geometry import Geometry, Grid
from nextlook.core.options import First as First
from nextlook.core.preprocessing import Preprocessing
from nextlook.core.scene import Crop, Scene
from nextlook.core.seeds import Seeds
from nextlook.core.space import Ints, Space
from nextlook.core.task import Task
from nextlook.errors import UsageError
from nextlook.portable.grid import splitmix
from nextlook.portable.inspecting import Place

Beliefs = NDArray[np.float32]  # (batch, classes), probabilities


class Sensor(nn.Module, ABC):
    """Turns a position into a box, and a box's pixels into a glimpse. Nothing else touches a scene.

    `PatchSensor` has an example.
    """

    space: Space
    geometry: Geometry  # the same, where the space is a grid
    preprocessing: Preprocessing
    channels: int
    features: int = 0  # above 0, a glimpse is that many features from a backbone

    @property
    def glimpse_shape(self) -> tuple[int, ...]:
        return (self.features,) if self.features else (*self.geometry.glimpse_shape, self.channels)

    @property
    def working_bytes(self) -> int:
        """What `sense` needs for each read, beyond the read and its glimpse."""
        return 0

    @property
    def plain(self) -> "Sensor":
        """The sensor whose glimpses are this one's pixels: itself, unless a backbone encodes them."""
        return self

    def boxes(self, positions: NDArray[Any], sizes: NDArray[Any]) -> NDArray[Any]:
        """The boxes (batch, 4) to read for positions (batch, axes) in scenes of sizes (batch, 2)."""
        return self.space.boxes(positions, sizes)

    @abstractmethod
    def sense(self, crops: Sequence[Crop], positions: NDArray[Any], sizes: NDArray[Any]) -> Tensor:
        """Glimpses (batch, ...) from the pixels of those boxes, and from nothing else."""

    def read(self, scenes: Sequence[Scene], positions: NDArray[Any], sizes: NDArray[Any]) -> Tensor:
        """`sense`, for whole scenes that are at hand."""
        pairs = zip(scenes, self.boxes(positions, sizes).tolist(), strict=True)
        crops = [scene[top : top + tall, left : left + wide] for scene, (top, left, tall, wide) in pairs]
        return self.sense(crops, positions, sizes)

    def _reader(self, scenes: Sequence[Scene], sizes: Ints) -> Callable[[Ints, Ints], Tensor]:
        """`read`, again and again, for those of the scenes at some indices."""
        return lambda indices, positions: self.read(
            [scenes[at] for at in indices.tolist()], positions, sizes[indices]
        )

    def windows(self, scenes: Sequence[Scene], positions: NDArray[Any], shape: tuple[int, int]) -> Tensor:
        """In a pyramid, normalised pixels (batch, n, *shape, channels) from positions (batch, n, 3)."""
        raise UsageError("This loss asks for the windows of a pyramid, and its method has another space.")

    def pixels_in(self, glimpses: Tensor) -> NDArray[np.float32]:
        """The sharp pixels (batch, height, width, channels) in its glimpses (batch, ...)."""
        pixels = self.space.sharp_part(glimpses.cpu().numpy())
        if pixels.ndim == 4 and pixels.shape[-1] == self.channels:
            return pixels
        return pixels.reshape(len(pixels), 1, -1, 1).repeat(self.channels, axis=-1)  # a user's own form

    def conceal(self, overviews: Tensor, regions: Sequence[Box]) -> Tensor:
        """Overviews (batch, ...) with nothing of those regions left in them, in a space that has any."""
        raise NotImplementedError

    @abstractmethod
    def normalise(self, canvases: Tensor) -> Tensor:
        """Stored canvases (..., height, width, channels) as the networks see them."""

    @abstractmethod
    def restore(self, canvases: Tensor) -> Tensor:
        """The inverse of `normalise`, for showing what a model imagines."""

    @abstractmethod
    def cut(self, canvases: Tensor, positions: Tensor) -> Tensor:
        """Glimpses (batch, n, ...) at positions (batch or 1, n, 2) of whole normalised canvases.

        For training images and imagined ones. It gives what `sense` would.
        """


class Observer(nn.Module, ABC):
    """Folds glimpses into a state, and reads class probabilities from it.

    >>> class Votes(Observer):
    ...     "Each glimpse adds its logits."
    ...     def __init__(self, pixels, classes):
    ...         super().__init__()
    ...         self.logits = nn.Linear(pixels, classes)
    ...     def start(self, batch):
    ...         return self.logits.bias.new_zeros(batch, self.logits.out_features)
    ...     def update(self, state, glimpses, positions):
    ...         return state + self.logits(glimpses.flatten(-3))
    ...     def log_belief(self, state):
    ...         return state.log_softmax(dim=-1)
    >>> observer = Votes(pixels=64, classes=4)
    >>> observer.log_belief(observer.start(1)).exp()
    tensor([[0.2500, 0.2500, 0.2500, 0.2500]])
    """

    @abstractmethod
    def start(self, batch: int) -> Tensor:
        """The state (batch, ...) before any glimpse."""

    @abstractmethod
    def update(self, state: Tensor, glimpses: Tensor, positions: Tensor) -> Tensor:
        """The next state. Pure, and leading dimensions broadcast, so candidates can be tried side by side."""

    @abstractmethod
    def log_belief(self, state: Tensor) -> Tensor:
        """Log-probabilities (..., classes)."""

    def _suspects(self, state: Tensor, size: tuple[int, int]) -> list[Place] | None:
        """From one episode's state, if it looks for anomalies."""
        return None


@dataclass(frozen=True)
class Situation:
    """All that a policy may know, of a batch of episodes.

    Attributes:
        state: (batch, ...), the observer's.
        history: (batch, steps so far, axes), the positions.
        glimpse: (batch, ...), the latest that the observer got.
        memory: What the policy's last `Choice` kept.

    >>> Situation(torch.zeros(1, 16), history=torch.tensor([[[0, 4], [8, 8]]]), seeds=np.uint64([7])).step
    2
    """

    state: Tensor
    history: Tensor
    seeds: Seeds  # (batch,), one for each episode
    completions: int = 0  # how many imagined scenes to hand back, where the policy has any
    # (batch, ...), the policy's own: what its last choice left, or at first its preliminary read's glimpses.
    memory: Tensor | None = None
    sizes: Ints = field(default_factory=lambda: np.zeros((0, 2), np.int64))  # (batch, 2), of the scenes
    # (batch, axes), where any preliminary read was made: a real sensor may not reach the place asked for.
    preliminary: Tensor | None = None
    glimpse: Tensor | None = None
    log_belief: Tensor | None = None  # (batch, classes), the observer's, where it is already at hand

    @property
    def step(self) -> int:
        return self.history.shape[1]

    @property
    def step_seeds(self) -> Seeds:
        """Fresh seeds (batch,) for this step's noise."""
        return splitmix(self.seeds, self.step + 1)


@dataclass(frozen=True)
class Choice:
    """Where to look, and why.

    Attributes:
        positions: (batch, axes). On a grid, the top and left of each glimpse, in canvas pixels.
        scores: (batch, rows, columns) over the policy's grid, or else (batch, candidates); −inf where banned.
        memory: (batch, ...), for the next choice.
        is_settled: (batch,), the episodes that a policy with `may_stop` would end. Any other stop rule wins.

    >>> Choice(positions=torch.tensor([[0, 4]])).scores is None  # a policy need not give its reasons
    True
    """

    positions: Tensor
    scores: Tensor | None = None
    completions: Tensor | None = None  # (batch, samples, height, width, channels), normalised
    memory: Tensor | None = None
    is_settled: Tensor | None = None


@dataclass(frozen=True)
class PreliminaryRead:
    """A read that comes before the first step, and that the observer never gets.

    With a `gist`, that sensor reads the whole scene coarsely, in place of the model's own.

    >>> class Peeking(RandomPolicy):
    ...     preliminary = PreliminaryRead(torch.tensor([4, 4]))
    >>> model.with_policy(Peeking).look(images[0]).kinds
    ['preliminary', 'glimpse', 'glimpse', 'glimpse']
    """

    position: Tensor  # (axes,)
    gist: Sensor | None = None


class Policy(nn.Module, ABC):
    """Chooses the next position. It keeps nothing about an episode on `self`: that goes in `Choice.memory`.

    >>> class RowByRow(Policy):
    ...     def __init__(self, geometry):
    ...         super().__init__()
    ...         self.grid = Grid(geometry)
    ...     def choose(self, situation, observer, sensor):
    ...         return Choice(self.grid.positions[situation.step].repeat(len(situation.state), 1))
    >>> model.with_policy(RowByRow).look(images[0]).positions.tolist()
    [[0, 0], [0, 4], [0, 8]]
    """

    unit: str | None = None  # of its scores
    first: First = "random"
    may_stop: bool = False  # whether its choices have `is_settled`
    is_adaptive: bool = True  # whether it is meant to choose by what it has seen
    _is_trusted = False  # so the loop does not check its choices

    @property
    def score_grid(self) -> Grid | None:
        """The positions that its score maps cover. Without one, they follow the space's candidates."""
        return None

    @property
    def preliminary(self) -> PreliminaryRead | None:
        return None

    @abstractmethod
    def choose(self, situation: Situation, observer: Observer, sensor: Sensor) -> Choice:
        """One position for each episode. The other parts are lent for looking ahead."""

    @property
    def one_step(self) -> "Policy":
        """The same policy, with maps of what the next glimpse alone would gain."""
        return self

    def variant(self, **options: Any) -> "Policy":
        """The same weights under other evaluation options."""
        if options.pop("first", "random") != "random":
            raise UsageError("This policy has no learned first glimpse. Leave out --first.")
        if options:
            raise UsageError(f"'{min(options)}' is no option of this model's policy. Leave it out.")
        return self


class Agent(nn.Module):
    """The parts of a model that hold tensors."""

    observer: Observer
    policy: Policy
    task: Task  # of a method, once it is built

    def __init__(self, sensor: Sensor, device: torch.device | None = None) -> None:
        super().__init__()
        self.sensor, self._device = sensor, device

    @property
    def device(self) -> torch.device:
        return self._device or next(self.observer.parameters()).device

    @property
    def score_space(self) -> Space:
        """The space whose candidates the policy scores. An interpolated map has a finer one."""
        grid = self.policy.score_grid
        return self.sensor.space if grid is None else grid.geometry

    def _for_episodes(self, policy: Policy) -> "Agent":
        """One that plays as this would with that policy. It may be faster, and fit for nothing else."""
        if (parts := self._fused(policy)) is None:
            return self if policy is self.policy else self.with_policy(policy)
        agent = Agent(self.sensor, self.device)
        agent.observer, agent.policy = parts
        return agent

    def _fused(self, policy: Policy) -> tuple[Observer, Policy] | None:
        return None

    def with_policy(self, policy: Policy) -> "Agent":
        """The same sensor and observer, shared and not copied, led by another policy."""
        agent = Agent(self.sensor)
        agent.observer, agent.policy = self.observer, policy.to(self.device)
        return agent
