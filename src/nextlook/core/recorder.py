"""What the loop writes down, and the traces made from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nextlook.core.boxes import Box
from nextlook.core.calibration import Calibration, in_label_set
from nextlook.core.interfaces import Agent, Choice
from nextlook.core.options import EpisodeOptions, costs_of
from nextlook.core.space import Space
from nextlook.core.trace import Trace


@dataclass(frozen=True)
class _Step:
    """One glimpse of each episode that was running. The lists have an entry for each row."""

    rows: dict[int, int]  # by episode
    positions: list[list[int]]
    beliefs: list[NDArray[np.float32]]
    log_beliefs: list[NDArray[np.float32]]
    scores: list[NDArray[np.float32] | None]
    completions: list[NDArray[np.float32] | None]
    appearances: list[NDArray[np.float32] | None]


class Recorder:
    """The record of a batch of episodes. Its lists have an entry for each."""

    def __init__(
        self,
        agent: Agent,
        classes: list[str],
        sizes: Sequence[tuple[int, int]],
        seeds: Sequence[int],
        options: EpisodeOptions,
        calibration: Calibration | None,
    ) -> None:
        self._agent, self._classes, self._options, self._calibration = agent, classes, options, calibration
        self._sizes = [(int(height), int(width)) for height, width in sizes]
        self._size_array, self._seeds = np.array(self._sizes), seeds
        self._reads = np.zeros(len(sizes))  # each counted at its own cost
        policy, self._costs = agent.policy, costs_of(options)
        self._gist = None if policy.preliminary is None else policy.preliminary.gist
        has_maps = policy.score_grid is not None or policy.unit is not None
        self._centres = {size: agent.score_space.map_centres(size) for size in set(self._sizes) if has_maps}
        with torch.no_grad():
            self._log_prior = agent.observer.log_belief(agent.observer.start(1))[0].cpu().numpy()
        self._steps: list[_Step] = []
        self._boxes: list[list[Box]] = [[] for _ in sizes]
        self._pixels: list[list[int]] = [[] for _ in sizes]
        self._routes: list[list[Box]] = [[] for _ in sizes]
        self._failed: list[list[Box]] = [[] for _ in sizes]
        self._preliminary: list[list[tuple[int, ...]]] = [[] for _ in sizes]
        self.departures: list[str] = []  # from the episodes of calibration, beyond what the options show
        self.stop_reasons: dict[int, str] = {}

    @property
    def steps(self) -> int:
        return len(self._steps)

    def last_read(self, episode: int) -> Box | None:
        return self._routes[episode][-1] if self._routes[episode] else None

    def add_reads(
        self, running: list[int], space: Space, positions: Tensor, boxes: list[Box], have_failed: bool = False
    ) -> None:
        where = positions.cpu().numpy(), self._size_array[running]
        self._reads[running] += self._agent.sensor.space.costs(*where)
        for episode, box, pixels in zip(running, boxes, space.pixels(*where).tolist(), strict=True):
            if not have_failed:
                self._pixels[episode].append(min(pixels, box.height * box.width))
            self._routes[episode].append(box)
            (self._failed if have_failed else self._boxes)[episode].append(box)

    def add_preliminary(self, running: list[int], positions: Tensor) -> None:
        for episode, position in zip(running, positions.tolist(), strict=True):
            self._preliminary[episode].append(tuple(position))

    def add_step(
        self,
        running: list[int],
        choice: Choice,
        belief: Tensor,
        log_belief: Tensor,
        appearance: Tensor | None,
    ) -> None:
        def rows(values: Tensor | None) -> list[Any]:
            return [None] * len(running) if values is None else list(values.cpu().numpy())

        imagined = None if choice.completions is None else self._agent.sensor.restore(choice.completions)
        row_of = {episode: row for row, episode in enumerate(running)}
        self._steps.append(
            _Step(
                row_of,
                choice.positions.tolist(),
                rows(belief),
                rows(log_belief),
                rows(choice.scores),
                rows(imagined),
                rows(appearance),
            )
        )

    def trace(self, episode: int, score_unit: str | None, may_stop_early: bool) -> Trace:
        taken = [(step, step.rows[episode]) for step in self._steps if episode in step.rows]
        gist, calibration, size = self._gist, self._calibration, self._sizes[episode]
        probabilities = np.array([step.beliefs[row] for step, row in taken])
        reason = self.stop_reasons.get(episode)
        lapsed = [] if calibration is None else self.departures + calibration.lapses(self._options, size)
        counts: list[Any] = [step.appearances[row] for step, row in taken]
        appearance, unfamiliar = None if counts[0] is None else np.cumsum(counts, axis=0), None
        if reason and calibration and (familiar := calibration.familiarity) and appearance is not None:
            unfamiliar = bool(familiar.distances(appearance[-1]) > familiar.limit)
        return Trace(
            classes=self._classes,
            size=size,
            seed=int(self._seeds[episode]),
            boxes=list(self._boxes[episode]),
            preliminary_positions=[] if gist else list(self._preliminary[episode]),
            gist_size=None if gist is None else gist.space.canvas,
            positions=np.array([step.positions[row] for step, row in taken]),
            probabilities=probabilities,
            log_beliefs=[self._log_prior, *(step.log_beliefs[row] for step, row in taken)],
            pixels=list(self._pixels[episode]),
            scores=[step.scores[row] for step, row in taken],
            score_unit=score_unit,
            score_centres=self._centres.get(size),
            completions=[step.completions[row] for step, row in taken],
            stop_reason=reason,
            undecided=reason == "blocked" or (reason == "budget" and may_stop_early),
            route=list(self._routes[episode]),
            failed=list(self._failed[episode]),
            reads=float(self._reads[episode]),
            read_cost=self._costs.read,
            travel_cost=self._costs.travel,
            calibrated=calibration is not None,
            label_set=None if reason is None else self._label_set(probabilities[-1]),
            lapsed=list(dict.fromkeys(lapsed)),
            guaranteed=bool(
                reason and calibration and calibration.has_promises and not (lapsed or unfamiliar)
            ),
            unfamiliar=unfamiliar,
            answer=None if calibration is None else calibration.answer(probabilities[-1]),
            appearance=appearance,
        )

    def _label_set(self, belief: NDArray[np.float32]) -> list[str] | None:
        if self._calibration is None or self._calibration.set_floor is None:
            return None
        is_member = in_label_set(belief, self._calibration.set_floor)
        is_member[self._calibration.answer(belief)] = True
        return [self._classes[index] for index in np.argsort(-belief, kind="stable") if is_member[index]]
