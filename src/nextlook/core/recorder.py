"""What the loop writes down, and the traces made from it."""

from collections.abc import Sequence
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
        self.steps = 0
        # For each glimpse: its position, belief, log-belief, scores, completions and appearance.
        self._taken: list[list[tuple[Any, ...]]] = [[] for _ in sizes]
        self._pixels: list[list[int]] = [[] for _ in sizes]
        self._routes: list[list[Box]] = [[] for _ in sizes]
        self._failed: list[list[int]] = [[] for _ in sizes]  # places on the route
        self._preliminary: list[list[tuple[int, ...]]] = [[] for _ in sizes]
        self.departures: list[str] = []  # from the episodes of calibration, beyond what the options show
        self.stop_reasons: dict[int, str] = {}

    def last_read(self, episode: int) -> Box | None:
        return self._routes[episode][-1] if self._routes[episode] else None

    def add_reads(
        self, running: list[int], space: Space, positions: Tensor, boxes: list[Box], have_failed: bool = False
    ) -> None:
        where = positions.cpu().numpy(), self._size_array[running]
        self._reads[running] += self._agent.sensor.space.costs(*where)
        for episode, box, pixels in zip(running, boxes, space.pixels(*where).tolist(), strict=True):
            self._routes[episode].append(box)
            if have_failed:
                self._failed[episode].append(len(self._routes[episode]) - 1)
            else:
                self._pixels[episode].append(pixels if pixels <= (area := box[2] * box[3]) else area)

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
        columns = map(rows, (belief, log_belief, choice.scores, imagined, appearance))
        for episode, step in zip(running, zip(choice.positions.tolist(), *columns, strict=True), strict=True):
            self._taken[episode].append(step)
        self.steps += 1

    def trace(self, episode: int, score_unit: str | None, may_stop_early: bool) -> Trace:
        positions, beliefs, log_beliefs, scores, completions, counts = zip(*self._taken[episode], strict=True)
        gist, calibration, size = self._gist, self._calibration, self._sizes[episode]
        probabilities, route, failed = np.array(beliefs), self._routes[episode], self._failed[episode]
        reason = self.stop_reasons.get(episode)
        lapsed = [] if calibration is None else self.departures + calibration.lapses(self._options, size)
        appearance, unfamiliar = None if counts[0] is None else np.cumsum(counts, axis=0), None
        if reason and calibration and (familiar := calibration.familiarity) and appearance is not None:
            unfamiliar = bool(familiar.distances(appearance[-1]) > familiar.limit)
        return Trace(
            classes=self._classes,
            size=size,
            seed=int(self._seeds[episode]),
            boxes=[box for at, box in enumerate(route) if at not in failed] if failed else list(route),
            preliminary_positions=[] if gist else list(self._preliminary[episode]),
            gist_size=None if gist is None else gist.space.canvas,
            positions=np.array(positions),
            probabilities=probabilities,
            log_beliefs=[self._log_prior, *log_beliefs],
            pixels=list(self._pixels[episode]),
            scores=list(scores),
            score_unit=score_unit,
            score_centres=self._centres.get(size),
            completions=list(completions),
            stop_reason=reason,
            undecided=reason == "blocked" or (reason == "budget" and may_stop_early),
            route=list(route),
            failed=[route[at] for at in failed],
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
