"""What the loop writes down, and the traces made from it."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from nextlook.core.boxes import Box
from nextlook.core.calibration import Calibration, in_label_set
from nextlook.core.interfaces import Agent, Beliefs, Choice, Sensor
from nextlook.core.options import EpisodeOptions, costs_of
from nextlook.core.space import Ints
from nextlook.core.trace import Trace

shared_box = lru_cache(4096)(Box)  # a batch reads the same few again and again, and making one is slow


class _Reads(NamedTuple):
    """One read of each of some episodes."""

    episodes: Ints
    sensor: Sensor
    positions: Ints
    boxes: Ints | None  # unless they are the sensor's own for those positions
    kind: str  # "glimpse", "preliminary" or "failed"


class _Step(NamedTuple):
    """Each array has a row for each of the episodes."""

    episodes: Ints
    positions: Ints
    belief: NDArray[np.float32]
    log_belief: NDArray[np.float32]
    appearance: NDArray[np.float32] | None
    scores: NDArray[np.float32] | None
    completions: NDArray[np.float32] | None


class Recorder:
    """The record of a batch of episodes. It keeps each step's arrays whole, and parts them only for traces.

    An episode that leaves the batch never comes back, so its reads and steps are the first so many.
    """

    def __init__(
        self,
        agent: Agent,
        classes: list[str],
        sizes: Ints,
        seeds: Sequence[int],
        options: EpisodeOptions,
        calibration: Calibration | None,
        log_prior: NDArray[np.float32],
    ) -> None:
        self._agent, self._classes, self._options, self._calibration = agent, classes, options, calibration
        self._sizes, self._seeds, self._log_prior = sizes, seeds, log_prior
        self._reads: list[_Reads] = []
        self._steps: list[_Step] = []
        self.departures: list[str] = []  # from the episodes of calibration, beyond what the options show
        self.stop_reasons: dict[int, str] = {}

    @property
    def steps(self) -> int:
        return len(self._steps)

    def last_reads(self, running: Ints) -> list[Box | None]:
        if not self._reads:
            return [None] * len(running)
        last = self._reads[-1]
        return list(starmap(shared_box, self._boxes(last)[last.episodes.searchsorted(running)].tolist()))

    def add_reads(
        self, running: Ints, sensor: Sensor, positions: Ints, boxes: Ints | None, kind: str
    ) -> None:
        self._reads.append(_Reads(running, sensor, positions, boxes, kind))

    def add_step(
        self,
        running: Ints,
        positions: Ints,
        choice: Choice,
        belief: Beliefs,
        log_belief: Tensor,
        appearance: NDArray[np.float32] | None,
    ) -> None:
        imagined = None if choice.completions is None else self._agent.sensor.restore(choice.completions)
        others = (None if each is None else each.cpu().numpy() for each in (choice.scores, imagined))
        self._steps.append(_Step(running, positions, belief, log_belief.numpy(), appearance, *others))

    def traces(self, score_unit: str | None, may_stop_early: bool) -> list[Trace]:
        agent, calibration, reads, steps = self._agent, self._calibration, self._reads, self._steps
        policy, costs, sizes = agent.policy, costs_of(self._options), list(map(tuple, self._sizes.tolist()))
        gist = None if policy.preliminary is None else policy.preliminary.gist
        has_maps = policy.score_grid is not None or policy.unit is not None
        centres = {size: agent.score_space.map_centres(size) for size in set(sizes) if has_maps}
        lapsed = {
            size: [*dict.fromkeys(self.departures + calibration.lapses(self._options, size))]
            if calibration
            else []
            for size in set(sizes)
        }
        read_counts, step_counts = (
            np.bincount(np.concatenate([each.episodes for each in record]), minlength=len(sizes)).tolist()
            for record in (reads, steps)
        )
        places, kinds = self._table(reads, "positions"), [read.kind for read in reads]
        routes, pixels, paid = self._boxes_pixels_and_costs(places)
        failed, preliminary = (
            [at for at, each in enumerate(kinds) if each == kind] for kind in ("failed", "preliminary")
        )
        positions, beliefs, log_beliefs = (
            self._table(steps, name) for name in ("positions", "belief", "log_belief")
        )
        looks = None if steps[0].appearance is None else self._table(steps, "appearance").cumsum(axis=1)
        scores, completions = self._columns("scores"), self._columns("completions")
        unfamiliar: list[Any] = [None] * len(sizes)
        if calibration and (familiar := calibration.familiarity) and looks is not None:
            unfamiliar = (familiar.distances(looks[:, -1]) > familiar.limit).tolist()
        shared: dict[str, Any] = {
            "classes": self._classes,
            "gist_size": None if gist is None else gist.space.canvas,
            "score_unit": score_unit,
            "_score_space": agent.score_space,
            "read_cost": costs.read,
            "travel_cost": costs.travel,
            "calibrated": calibration is not None,
            "starts_at_random": policy.first == "random",
        }

        def trace(episode: int) -> Trace:
            count, taken, size = read_counts[episode], step_counts[episode], sizes[episode]
            route, reason = routes[episode][:count], self.stop_reasons.get(episode)
            probabilities, is_unfamiliar = (
                beliefs[episode, :taken].copy(),
                unfamiliar[episode] if reason else None,
            )

            def made(values: list[Any]) -> list[Any]:
                return (
                    [each for at, each in enumerate(values[:count]) if at not in failed]
                    if failed
                    else values[:count]
                )

            return Trace(
                **shared,
                size=size,
                seed=int(self._seeds[episode]),
                boxes=made(route),
                preliminary_positions=[tuple(places[episode, at].tolist()) for at in preliminary if not gist],
                positions=positions[episode, :taken].copy(),
                probabilities=probabilities,
                log_beliefs=[self._log_prior, *log_beliefs[episode, :taken]],
                pixels=made(pixels[episode]),
                scores=list(scores[episode][:taken]),
                score_centres=centres.get(size),
                completions=list(completions[episode][:taken]),
                stop_reason=reason,
                undecided=reason == "blocked" or (reason == "budget" and may_stop_early),
                route=route,
                failed=[route[at] for at in failed if at < count],
                reads=paid[episode][count - 1],
                label_set=self._label_set(probabilities[-1]) if reason and calibration else None,
                lapsed=[*lapsed[size]],
                guaranteed=bool(
                    reason
                    and calibration
                    and calibration.has_promises
                    and not (lapsed[size] or is_unfamiliar)
                ),
                unfamiliar=is_unfamiliar,
                answer=None if calibration is None else calibration.answer(probabilities[-1]),
                appearance=None if looks is None else looks[episode, :taken],
            )

        return list(map(trace, range(len(sizes))))

    def _table(self, record: Sequence[_Reads | _Step], name: str) -> NDArray[Any]:
        """(episodes, entries, ...), with zeros after an episode's end."""
        arrays = [getattr(each, name) for each in record]
        table = np.zeros((len(self._sizes), len(arrays), *arrays[0].shape[1:]), arrays[0].dtype)
        for at, (each, array) in enumerate(zip(record, arrays, strict=True)):
            table[each.episodes if len(array) < len(table) else slice(None), at] = array
        return table

    def _columns(self, name: str) -> list[tuple[Any, ...]]:
        """For each episode, its row of each step's array. Those may differ in shape, or be missing."""
        columns = []
        for step in self._steps:
            column: list[Any] = [None] * len(self._sizes)
            if (array := getattr(step, name)) is not None:
                for episode, row in zip(step.episodes.tolist(), array, strict=True):
                    column[episode] = row
            columns.append(column)
        return list(zip(*columns, strict=True))

    def _boxes(self, read: _Reads) -> Ints:
        return (
            read.sensor.boxes(read.positions, self._sizes[read.episodes])
            if read.boxes is None
            else read.boxes
        )

    def _boxes_pixels_and_costs(
        self, positions: Ints
    ) -> tuple[list[list[Box]], list[list[int]], list[list[float]]]:
        """Of each episode's reads. The cost is that of the reads so far."""
        sensor, is_made = self._agent.sensor, np.zeros(positions.shape[:2], bool)
        for at, read in enumerate(self._reads):
            is_made[read.episodes, at] = True
        where = positions[is_made], self._sizes[is_made.nonzero()[0]]
        boxes, pixels, costs = (
            np.zeros((*is_made.shape, 4), np.int64),
            np.zeros(is_made.shape, np.int64),
            np.zeros(is_made.shape),
        )
        boxes[is_made], pixels[is_made], costs[is_made] = (
            sensor.boxes(*where),
            sensor.space.pixels(*where),
            sensor.space.costs(*where),
        )
        for at, read in enumerate(self._reads):
            if read.boxes is not None or read.sensor is not sensor:  # a real sensor's, or a gist
                boxes[read.episodes, at] = self._boxes(read)
                pixels[read.episodes, at] = read.sensor.space.pixels(
                    read.positions, self._sizes[read.episodes]
                )
        made, count = list(map(shared_box, *boxes.reshape(-1, 4).T.tolist())), len(self._reads)
        routes = [made[start : start + count] for start in range(0, len(made), count)]
        return (
            routes,
            np.minimum(pixels, boxes[..., 2] * boxes[..., 3]).tolist(),
            costs.cumsum(axis=1).tolist(),
        )

    def _label_set(self, belief: NDArray[np.float32]) -> list[str] | None:
        if self._calibration is None or self._calibration.set_floor is None:
            return None
        is_member = in_label_set(belief, self._calibration.set_floor)
        is_member[self._calibration.answer(belief)] = True
        return [self._classes[index] for index in np.argsort(-belief, kind="stable") if is_member[index]]
