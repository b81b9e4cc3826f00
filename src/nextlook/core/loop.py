"""The one glimpse loop. Evaluation, `look` and live episodes all step it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nextlook.core.geometry import Box
from nextlook.core.interfaces import Agent, Choice, Scene, Sensor, Situation, StopRule
from nextlook.core.trace import Trace


@dataclass(frozen=True)
class _Step:
    """One glimpse of each episode that was running. The lists have an entry for each row."""

    rows: dict[int, int]  # by episode
    boxes: list[Box]
    positions: list[list[int]]
    beliefs: list[NDArray[np.float32]]
    scores: list[NDArray[np.float32] | None]
    completions: list[NDArray[np.float32] | None]


class Loop:
    """A batch of episodes, stepped by `propose` and `observe`. It holds no scene.

    An episode ends at the first of `rules` that stops it, and then leaves the batch.
    """

    def __init__(
        self,
        agent: Agent,
        rules: Sequence[StopRule],
        classes: list[str],
        sizes: Sequence[tuple[int, int]],
        seeds: Sequence[int],
        completions: int = 0,
    ) -> None:
        self._agent = agent
        self._rules = rules
        self._classes = classes
        self._sizes = np.array(sizes, dtype=np.int64)
        self._seeds = np.array(seeds, dtype=np.uint64)
        self._completions = completions
        self._steps: list[_Step] = []
        self._stop_reasons: dict[int, str] = {}
        grid = agent.policy.score_grid
        self._centres = {size: None if grid is None else grid.centres(*size) for size in set(sizes)}
        self._pending: tuple[Choice, list[Box]] | None = None
        self._preliminary = agent.policy.preliminary
        self._preliminary_boxes: list[Box] = []  # by episode
        self.running = np.arange(len(sizes))  # the episodes that have not stopped
        self._state = agent.observer.start(len(sizes))
        self._memory: Tensor | None = None  # the policy's
        self._history = torch.zeros(len(sizes), 0, 2, dtype=torch.long, device=agent.device)

    @property
    def done(self) -> bool:
        return len(self.running) == 0

    @property
    def has_stepped(self) -> bool:
        return bool(self._steps)

    @property
    def _awaits_preliminary(self) -> bool:
        return self._preliminary is not None and not self._preliminary_boxes

    @property
    def _gist(self) -> Sensor | None:
        return None if self._preliminary is None else self._preliminary.gist

    @property
    def _sensor(self) -> Sensor:
        """That of the next read."""
        return (self._gist if self._awaits_preliminary else None) or self._agent.sensor

    def propose(self) -> list[Box]:
        """The next box of each running episode. It stays the same until it is observed."""
        return self._decide()[1]

    @torch.no_grad()
    def observe(self, crops: Sequence[Scene]) -> None:
        """Take in the pixels of the proposed boxes. If the sensor refuses them, nothing changes."""
        choice, boxes = self._decide()
        sensor, observer = self._sensor, self._agent.observer
        glimpses = sensor.sense(crops, choice.positions.cpu().numpy(), self._sizes[self.running])
        self._pending = None
        if self._awaits_preliminary:
            self._memory, self._preliminary_boxes = glimpses, boxes
            return
        self._memory = choice.memory
        self._state = observer.update(self._state, glimpses, choice.positions)
        self._history = torch.cat([self._history, choice.positions[:, None]], dim=1)
        belief = observer.log_belief(self._state).exp().cpu()
        self._record(choice, boxes, belief)
        self._drop_stopped(belief)

    def run(self, scenes: Sequence[Scene]) -> list[Trace]:
        """Step to the end on scenes that are at hand."""
        while not self.done:
            reads = zip(self.running.tolist(), self.propose(), strict=True)
            self.observe([scenes[index][box.slices] for index, box in reads])
        return [self.trace(index) for index in range(len(scenes))]

    def trace(self, index: int) -> Trace:
        taken = [(step, step.rows[index]) for step in self._steps if index in step.rows]
        height, width = self._sizes[index].tolist()
        before, gist = self._preliminary, self._gist
        return Trace(
            classes=self._classes,
            size=(height, width),
            seed=int(self._seeds[index]),
            boxes=self._preliminary_boxes[index : index + 1] + [step.boxes[row] for step, row in taken],
            preliminary_positions=[] if before is None or gist else [tuple(before.position.tolist())],
            gist_size=None if gist is None else (gist.geometry.height, gist.geometry.width),
            positions=np.array([step.positions[row] for step, row in taken]),
            probabilities=np.array([step.beliefs[row] for step, row in taken]),
            scores=[step.scores[row] for step, row in taken],
            score_unit=self._agent.policy.unit,
            score_centres=self._centres[height, width],
            completions=[step.completions[row] for step, row in taken],
            stop_reason=self._stop_reasons.get(index),
        )

    @torch.no_grad()
    def _decide(self) -> tuple[Choice, list[Box]]:
        if self._pending is None:
            choice = self._choose()
            boxes = self._sensor.boxes(choice.positions.cpu().numpy(), self._sizes[self.running])
            self._pending = choice, list(map(Box._make, boxes.tolist()))
        return self._pending

    def _choose(self) -> Choice:
        if self._awaits_preliminary:
            assert self._preliminary is not None
            return Choice(self._preliminary.position.repeat(len(self.running), 1))
        agent, seeds = self._agent, self._seeds[self.running]
        situation = Situation(self._state, self._history, seeds, self._completions, self._memory)
        return agent.policy.choose(situation, agent.observer, agent.sensor)

    def _record(self, choice: Choice, boxes: list[Box], belief: Tensor) -> None:
        def rows(values: Tensor | None) -> list[Any]:
            return [None] * len(boxes) if values is None else list(values.cpu().numpy())

        imagined = None if choice.completions is None else self._agent.sensor.restore(choice.completions)
        row_of = {episode: row for row, episode in enumerate(self.running.tolist())}
        self._steps.append(
            _Step(row_of, boxes, choice.positions.tolist(), rows(belief), rows(choice.scores), rows(imagined))
        )

    def _drop_stopped(self, belief: Tensor) -> None:
        goes_on = torch.ones(len(belief), dtype=torch.bool)
        for rule in self._rules:
            stops = goes_on & rule.stops(belief, self._history.shape[1])
            for index in self.running[stops.numpy()].tolist():
                self._stop_reasons[index] = rule.reason
            goes_on &= ~stops
        if not goes_on.all():
            self.running = self.running[goes_on.numpy()]
            self._state, self._history = self._state[goes_on], self._history[goes_on]
            if self._memory is not None:
                self._memory = self._memory[goes_on]
