"""The one glimpse loop. Evaluation, `look` and live episodes all step it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nextlook.core.geometry import Box
from nextlook.core.interfaces import Agent, Choice, Pixels, Situation, StopRule
from nextlook.core.trace import Trace


@dataclass
class _Record:
    """A trace in the making."""

    boxes: list[Box] = field(default_factory=list)
    beliefs: list[NDArray[np.float32]] = field(default_factory=list)
    scores: list[NDArray[np.float32] | None] = field(default_factory=list)
    completions: list[NDArray[np.float32] | None] = field(default_factory=list)
    stop_reason: str | None = None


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
        self._records = [_Record() for _ in sizes]
        self._pending: tuple[Choice, list[Box]] | None = None
        self.running = np.arange(len(sizes))  # the episodes that have not stopped
        self._state = agent.observer.start(len(sizes))
        self._history = torch.zeros(len(sizes), 0, 2, dtype=torch.long, device=agent.device)

    @property
    def done(self) -> bool:
        return len(self.running) == 0

    def propose(self) -> list[Box]:
        """The next box of each running episode. It stays the same until it is observed."""
        return self._decide()[1]

    @torch.no_grad()
    def observe(self, crops: list[Pixels]) -> None:
        """Take in the pixels of the proposed boxes. If the sensor refuses them, nothing changes."""
        choice, boxes = self._decide()
        sensor, observer = self._agent.sensor, self._agent.observer
        glimpses = sensor.sense(crops, choice.positions.cpu().numpy(), self._sizes[self.running])
        self._state = observer.update(self._state, glimpses, choice.positions)
        self._history = torch.cat([self._history, choice.positions[:, None]], dim=1)
        self._pending = None
        belief = observer.log_belief(self._state).exp().cpu()
        self._record(choice, boxes, belief)
        self._drop_stopped(belief)

    def run(self, scenes: Sequence[Pixels]) -> list[Trace]:
        """Step to the end on scenes that are at hand."""
        while not self.done:
            reads = zip(self.running.tolist(), self.propose(), strict=True)
            self.observe([scenes[index][box.slices] for index, box in reads])
        return [self.trace(index) for index in range(len(scenes))]

    def trace(self, index: int) -> Trace:
        record, policy = self._records[index], self._agent.policy
        height, width = self._sizes[index].tolist()
        return Trace(
            classes=self._classes,
            size=(height, width),
            seed=int(self._seeds[index]),
            boxes=list(record.boxes),
            probabilities=np.stack(record.beliefs),
            scores=list(record.scores),
            score_unit=policy.unit,
            score_centres=None if policy.score_grid is None else policy.score_grid.centres(height, width),
            completions=list(record.completions),
            stop_reason=record.stop_reason,
        )

    @torch.no_grad()
    def _decide(self) -> tuple[Choice, list[Box]]:
        if self._pending is None:
            agent = self._agent
            situation = Situation(self._state, self._history, self._seeds[self.running], self._completions)
            choice = agent.policy.choose(situation, agent.observer, agent.sensor)
            boxes = agent.sensor.boxes(choice.positions.cpu().numpy(), self._sizes[self.running])
            self._pending = choice, [Box(*box) for box in boxes.tolist()]
        return self._pending

    def _record(self, choice: Choice, boxes: list[Box], belief: Tensor) -> None:
        def rows(values: Tensor | None) -> list[Any]:
            return [None] * len(boxes) if values is None else list(values.cpu().numpy())

        imagined = None if choice.completions is None else self._agent.sensor.restore(choice.completions)
        beliefs, scores, completions = rows(belief), rows(choice.scores), rows(imagined)
        for row, index in enumerate(self.running):
            record = self._records[index]
            record.boxes.append(boxes[row])
            record.beliefs.append(beliefs[row])
            record.scores.append(scores[row])
            record.completions.append(completions[row])

    def _drop_stopped(self, belief: Tensor) -> None:
        goes_on = torch.ones(len(belief), dtype=torch.bool)
        for rule in self._rules:
            stops = goes_on & rule.stops(belief, self._history.shape[1])
            for index in self.running[stops.numpy()]:
                self._records[index].stop_reason = rule.reason
            goes_on &= ~stops
        self.running = self.running[goes_on.numpy()]
        self._state, self._history = self._state[goes_on], self._history[goes_on]
