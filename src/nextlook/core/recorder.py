"""What the loop writes down, and the traces made from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from nextlook.core.boxes import Box
from nextlook.core.calibration import Calibration
from nextlook.core.interfaces import Agent, Beliefs, Choice, Sensor
from nextlook.core.options import EpisodeOptions, costs_of
from nextlook.core.space import Ints
from nextlook.core.task import Task
from nextlook.core.trace import Trace
from nextlook.portable import familiarity, promises
from nextlook.portable.held import Inspector

shared_box = lru_cache(4096)(Box)  # a batch reads the same few again and again, and making one is slow


@dataclass(frozen=True)
class Terms:
    """What a model brings to each of its episodes, beside its agent."""

    task: Task
    budget: int
    calibration: Calibration | None = None
    repeats: Sequence[int] = ()  # see `at_true_frequencies`
    inspector: Inspector | None = None  # without one, no scene is held
    describes: bool = False  # whether traces have an `appearance`
    draw: Callable[[Trace], bytes] | None = None  # a trace's picture, for notebooks


class _Pixels(NamedTuple):
    """Those (episodes, height, width, channels) of one step, that the inspector will see."""

    episodes: Ints
    pixels: NDArray[np.float32]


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
        terms: Terms,
        sizes: Ints,
        seeds: Sequence[int],
        options: EpisodeOptions,
        log_prior: NDArray[np.float32],
    ) -> None:
        self._agent, self._terms, self._options = agent, terms, options
        self._sizes, self._seeds, self._log_prior = sizes, seeds, log_prior
        self._reads: list[_Reads] = []
        self._steps: list[_Step] = []
        self._pixels: list[_Pixels] = []
        self.forms: list[tuple[str, int]] = []  # each scene's type and channels, as they came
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

    def add_pixels(self, running: Ints, pixels: NDArray[np.float32]) -> None:
        """Where reads differ in shape, those like the first stand for all."""
        if not self._pixels or pixels.shape[1:] == self._pixels[0].pixels.shape[1:]:
            self._pixels.append(_Pixels(running, pixels))

    def traces(self, score_unit: str | None, may_stop_early: bool) -> list[Trace]:
        reads, steps, sizes = self._reads, self._steps, list(map(tuple, self._sizes.tolist()))
        shared, by_size = self._shared(score_unit), {size: self._by_size(size) for size in set(sizes)}
        places, kinds = self._table(reads, "positions"), [read.kind for read in reads]
        routes, pixels, paid = self._boxes_pixels_and_costs(places)
        failed, preliminary = (
            [at for at, each in enumerate(kinds) if each == kind] for kind in ("failed", "preliminary")
        )
        preliminary = [] if shared["gist_size"] else preliminary
        positions, beliefs, log_beliefs = (
            self._table(steps, name) for name in ("positions", "belief", "log_belief")
        )
        looks = None if steps[0].appearance is None else self._table(steps, "appearance").cumsum(axis=1)
        scores, completions = self._columns("scores"), self._columns("completions")
        read_counts, step_counts = self._counts(reads), self._counts(steps)
        held, unfamiliar = self._held(), self._unfamiliar(looks)

        def made(values: list[Any]) -> list[Any]:
            return [each for at, each in enumerate(values) if at not in failed] if failed else values[:]

        def trace(episode: int) -> Trace:
            count, taken, size = read_counts[episode], step_counts[episode], sizes[episode]
            route, reason = routes[episode][:count], self.stop_reasons.get(episode)
            probabilities, (centres, lapsed) = beliefs[episode, :taken].copy(), by_size[size]
            return Trace(
                **shared,
                **self._promised(probabilities[-1], bool(reason), lapsed, unfamiliar[episode], held[episode]),
                size=size,
                seed=int(self._seeds[episode]),
                boxes=made(route),
                preliminary_positions=[tuple(places[episode, at].tolist()) for at in preliminary],
                positions=positions[episode, :taken].copy(),
                probabilities=probabilities,
                log_beliefs=[self._log_prior, *log_beliefs[episode, :taken]],
                pixels=made(pixels[episode][:count]),
                scores=list(scores[episode][:taken]),
                score_centres=centres,
                completions=list(completions[episode][:taken]),
                stop_reason=reason,
                held=held[episode],
                undecided=reason == "blocked" or (reason == "budget" and may_stop_early),
                route=route,
                failed=[route[at] for at in failed if at < count],
                reads=paid[episode][count - 1],
                appearance=None if looks is None else looks[episode, :taken],
            )

        return list(map(trace, range(len(sizes))))

    def _shared(self, score_unit: str | None) -> dict[str, Any]:
        """The fields that all the traces have in common."""
        policy, costs, terms = self._agent.policy, costs_of(self._options), self._terms
        gist = None if policy.preliminary is None else policy.preliminary.gist
        return {
            "classes": list(terms.task.classes),
            "gist_size": None if gist is None else gist.space.canvas,
            "score_unit": score_unit,
            "read_cost": costs.read,
            "travel_cost": costs.travel,
            "starts_at_random": policy.first == "random",
            "_task": terms.task,
            "_score_space": self._agent.score_space,
            "_draw": terms.draw,
        }

    def _by_size(self, size: tuple[int, int]) -> tuple[Any, list[str]]:
        """The centres of the maps' cells, and what has lapsed."""
        agent, fitted = self._agent, self._terms.calibration
        has_maps = agent.policy.score_grid is not None or agent.policy.unit is not None
        return (
            agent.score_space.map_centres(size) if has_maps else None,
            [*dict.fromkeys(self.departures + fitted.lapses(self._options, size))] if fitted else [],
        )

    def _promised(
        self, belief: Beliefs, has_ended: bool, lapsed: list[str], unfamiliar: bool | None, held: str | None
    ) -> dict[str, Any]:
        """The fields of a trace that a calibration fills."""
        if (fitted := self._terms.calibration) is None:
            return {}
        has_set = has_ended and not held
        return {
            "calibrated": True,
            "answer": promises.promised_answer(belief, fitted),
            "label_set": promises.label_set(belief, fitted, self._terms.task.classes) if has_set else None,
            "lapsed": [*lapsed],
            "unfamiliar": unfamiliar if has_ended else None,
            "guaranteed": has_ended and promises.is_guaranteed(fitted, bool(lapsed), unfamiliar, held),
        }

    def _held(self) -> Sequence[str | None]:
        if (inspector := self._terms.inspector) is None or not self._pixels:
            return [None] * len(self._sizes)
        table = self._table(self._pixels, "pixels")  # whose zeros are no data
        tallies = inspector.tally(table.reshape(len(table), -1, *table.shape[3:])).T.tolist()
        facts = zip(tallies, self._counts(self._pixels), self.forms, strict=True)
        return [inspector.why_held(tally, reads, *form) for tally, reads, form in facts]

    def _unfamiliar(self, looks: NDArray[np.float32] | None) -> Sequence[bool | None]:
        fitted = self._terms.calibration
        if looks is None or not (fitted and (familiar := fitted.familiarity)):
            return [None] * len(self._sizes)
        return (familiarity.distances(looks[:, -1], familiar) > familiar.limit).tolist()

    def _counts(self, record: Sequence[_Reads | _Step | _Pixels]) -> list[int]:
        """How many entries each episode has."""
        if len(record[-1].episodes) == len(self._sizes):
            return [len(record)] * len(self._sizes)
        return np.bincount(np.concatenate([each.episodes for each in record])).tolist()

    def _table(self, record: Sequence[_Reads | _Step | _Pixels], name: str) -> NDArray[Any]:
        """(episodes, entries, ...), with zeros after an episode's end."""
        arrays = [getattr(each, name) for each in record]
        if len(arrays[-1]) == len(self._sizes):
            return np.array(arrays).swapaxes(0, 1)
        table = np.zeros((len(self._sizes), len(arrays), *arrays[0].shape[1:]), arrays[0].dtype)
        for at, (each, array) in enumerate(zip(record, arrays, strict=True)):
            table[each.episodes, at] = array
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
