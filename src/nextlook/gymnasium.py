"""A Gymnasium environment, in which an agent of your own learns where a trained model should look."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nextlook.analysis.cases import read_for, select
from nextlook.core.boxes import box_centres
from nextlook.core.geometry import Grid
from nextlook.core.interfaces import Choice, Observer, Policy, Sensor, Situation
from nextlook.core.policies import random_start
from nextlook.errors import UnreadableImageError, UsageError
from nextlook.model.model import Model, PolicyMaker, classifier_of
from nextlook.scenes.images import name_of

try:
    from gymnasium import Env, spaces
except ImportError as error:
    raise ImportError("This needs Gymnasium. Run: pip install gymnasium") from error

__all__ = ["GlimpseEnv"]

Observation = dict[str, NDArray[np.float32]]


class GlimpseEnv(Env[Observation, int]):
    """An episode is one image. As in the standard protocol, `reset` takes its first glimpse at random.

    An action is a position: an index into `positions`. An observation holds the frozen observer's "state"
    and "belief", and 1 in "seen" for each position that has been read. The reward is the rise in the true
    class's log-probability, less the read's cost.

    Args:
        model: A trained model that looks at a grid. Its own policy is not used.
        data: Anything that `train` takes.
        split: As for `evaluate`. By default the training images, or all if the data has none of them.
        read_cost, travel_cost: In nats: for a read, and for a pixel between two reads' centres.

    >>> env = GlimpseEnv(model, (images, labels))
    >>> observation, _ = env.reset(seed=0)
    >>> observation, reward, is_over, _, _ = env.step(3)
    >>> env.positions[3].tolist(), float(observation["seen"][3]), is_over
    ([0, 12], 1.0, False)
    >>> model.with_policy(env.as_policy(lambda observation: 3)).look(images[0]).positions[1].tolist()
    [0, 12]
    """

    def __init__(
        self,
        model: Model,
        data: Any,
        *,
        split: str | None = None,
        read_cost: float = 0.0,
        travel_cost: float = 0.0,
    ) -> None:
        self._model = classifier = classifier_of(model)
        self._grid = Grid(classifier.space.as_grid("`GlimpseEnv`")).to(classifier.method.device)
        classifier.task.check_one_label("`GlimpseEnv`")
        if classifier.steps < 2:
            raise UsageError(
                "This model reads just once, so an agent has nothing to choose. Train one with more steps."
            )
        splits = read_for(classifier, data)
        try:
            self._selection = select(classifier, splits, split or "train", None, 0)
        except UsageError:
            self._selection = select(classifier, splits, split or "all", None, 0)
        classifier.task.check_labels(self._selection.examples)
        self._costs = read_cost, travel_cost
        self._history: Tensor | None = None
        self.positions = self._grid.positions.cpu().numpy()
        state, most = classifier.method.observer.start(1).numel(), float(np.finfo(np.float32).max)
        self.action_space: Any = spaces.Discrete(len(self._grid))
        self.observation_space: Any = spaces.Dict(
            state=spaces.Box(-most, most, (state,)),
            belief=spaces.Box(0, 1, (len(classifier.classes),)),
            seen=spaces.Box(0, 1, (len(self._grid),)),
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        example = self._selection.examples[index := int(self.np_random.integers(self._selection.count))]
        try:
            self._scene = example.open()
        except UnreadableImageError as error:
            raise UnreadableImageError(f"{name_of(example.source, index)}: {error}") from None
        self._label = self._model.classes.index(example.label)
        self._state, self._history = self._model.method.observer.start(1), self._grid.positions[None, :0]
        return self._read(int(self.np_random.integers(len(self._grid)))), {"label": self._label}

    def step(self, action: int) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        if self._history is None or self._history.shape[1] >= self._model.steps:
            raise UsageError("No episode is running. Call `reset`.")
        if not 0 <= action < len(self._grid):
            raise UsageError(
                f"An action is a position's index, from 0 to {len(self._grid) - 1}, not {action}."
            )
        before, centre = self._truth, self._centre
        observation = self._read(int(action))
        cost = self._costs[0] + self._costs[1] * float(np.linalg.norm(self._centre - centre))
        facts = {"label": self._label, "is_success": bool(observation["belief"].argmax() == self._label)}
        return (
            observation,
            self._truth - before - cost,
            self._history.shape[1] == self._model.steps,
            False,
            facts,
        )

    def action_masks(self) -> NDArray[np.bool_]:
        """The positions that are unread, as sb3-contrib's `MaskablePPO` asks for them."""
        assert self._history is not None
        return ~self._grid.visited(self._history)[0].cpu().numpy()

    def as_policy(self, act: Callable[[Observation], Any]) -> PolicyMaker:
        """For `Model.with_policy`, from a function that gives an observation's action."""
        return lambda geometry: _AgentPolicy(Grid(geometry), act)

    @torch.no_grad()
    def _read(self, cell: int) -> Observation:
        method, position, size = (
            self._model.method,
            self._grid.positions[cell, None],
            np.array([self._scene.shape[:2]]),
        )
        glimpse = method.sensor.read([self._scene], self.positions[cell, None], size)
        assert self._history is not None
        self._state = method.observer.update(self._state, glimpse, position)
        self._history = torch.cat([self._history, position[None]], dim=1)
        self._truth = method.observer.log_belief(self._state)[0, self._label].item()
        self._centre = box_centres(method.sensor.boxes(self.positions[cell, None], size))
        return _observations(method.observer, self._grid, self._state, self._history)[0]


def _observations(observer: Observer, grid: Grid, state: Tensor, history: Tensor) -> list[Observation]:
    parts = {
        "state": state.flatten(1),
        "belief": observer.log_belief(state).exp(),
        "seen": grid.visited(history).float(),
    }
    return [
        {name: values[row].cpu().numpy().copy() for name, values in parts.items()}
        for row in range(len(state))
    ]


class _AgentPolicy(Policy):
    def __init__(self, grid: Grid, act: Callable[[Observation], Any]) -> None:
        super().__init__()
        self.grid, self.act = grid, act

    def choose(self, situation: Situation, observer: Observer, sensor: Sensor) -> Choice:
        if situation.step == 0:
            return random_start(self.grid, situation)
        observations = _observations(observer, self.grid, situation.state, situation.history)
        return Choice(self.grid.positions[[int(self.act(each)) for each in observations]])
