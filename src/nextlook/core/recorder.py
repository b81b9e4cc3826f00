"""What the loop writes down, and the traces made from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nextlook.core.boxes import Box
from nextlook.core.calibration import Calibration
from nextlook.core.interfaces import Agent, Beliefs, Choice, Observer, Sensor
from nextlook.core.options import EpisodeOptions, costs_of, has_stop_rule
from nextlook.core.space import Ints
from nextlook.core.task import Task
from nextlook.core.trace import Trace
from nextlook.portable import familiarity, promises
from nextlook.portable.held import Inspector

_MOST_KNOWN = 1 << 14  # reads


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
    precision: str = "float32"  # of any backbone
    calibrates: bool = False  # whether traces say at which steps they would have been held
    known: dict[Any, Any] = field(default_factory=dict)  # what earlier episodes worked out: it saves time


class _Pixels(NamedTuple):
    """One step's glimpses by `Sensor.plain`, which the inspector will see."""

    episodes: Ints
    glimpses: Tensor
    step: int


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


def _trace_of(shared: dict[str, Any], promised: dict[str, Any], **fields: Any) -> Trace:
    """A frozen dataclass sets its fields one by one, which would take a tenth of a batch's time."""
    object.__setattr__(trace := object.__new__(Trace), "__dict__", shared | promised | fields)
    return trace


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
        self.held: str | None = None  # why none of them gets a label, whatever is read
        self.stop_reasons: dict[int, str] = {}
        self._states: dict[int, Tensor] = {}  # the last of each episode, if the observer has suspects
        self._has_suspects = type(agent.observer)._suspects is not Observer._suspects

    @property
    def steps(self) -> int:
        return len(self._steps)

    def last_reads(self, running: Ints) -> list[Box | None]:
        if not self._reads:
            return [None] * len(running)
        last = self._reads[-1]
        return list(starmap(Box, self._boxes(last)[last.episodes.searchsorted(running)].tolist()))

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
        log_belief: NDArray[np.float32],
        appearance: NDArray[np.float32] | None,
    ) -> None:
        imagined = None if choice.completions is None else self._agent.sensor.restore(choice.completions)
        others = (None if each is None else each.cpu().numpy() for each in (choice.scores, imagined))
        self._steps.append(_Step(running, positions, belief, log_belief, appearance, *others))

    def add_state(self, running: Ints, state: Tensor) -> None:
        if self._has_suspects:
            self._states.update(zip(running.tolist(), state, strict=True))

    def add_pixels(self, running: Ints, glimpses: Tensor) -> None:
        """Where reads differ in shape, those like the first stand for all."""
        if not self._pixels or glimpses.shape[1:] == self._pixels[0].glimpses.shape[1:]:
            self._pixels.append(_Pixels(running, glimpses, self.steps))

    def traces(self, score_unit: str | None, may_stop_early: bool) -> list[Trace]:
        reads, steps, sizes = self._reads, self._steps, list(map(tuple, self._sizes.tolist()))
        shared, by_size = self._shared(score_unit), {size: self._by_size(size) for size in set(sizes)}
        facts, kinds = self._facts(), [read.kind for read in reads]
        failed, preliminary = (
            [at for at, each in enumerate(kinds) if each == kind] for kind in ("failed", "preliminary")
        )
        peeks = (
            self._table(reads, "positions")[:, preliminary]
            if preliminary and not shared["gist_size"]
            else None
        )
        positions, beliefs = self._table(steps, "positions"), self._table(steps, "belief")
        looks = None if steps[0].appearance is None else self._table(steps, "appearance").cumsum(axis=1)
        scores, completions, log_beliefs = map(self._columns, ("scores", "completions", "log_belief"))
        step_counts, suspects = self._counts(steps), self._agent.observer._suspects
        held, unfamiliar = self._held(self.steps), self._unfamiliar(looks)
        by_step = [self._held(count + 1) for count in range(self.steps * self._terms.calibrates)]

        def made(values: list[Any]) -> list[Any]:
            return [each for at, each in enumerate(values) if at not in failed] if failed else values[:]

        def trace(episode: int) -> Trace:
            taken, size, reason = step_counts[episode], sizes[episode], self.stop_reasons.get(episode)
            route, pixels, costs = map(list, zip(*facts[episode], strict=True))
            probabilities, (centres, ran) = beliefs[episode, :taken], by_size[size]
            return _trace_of(
                shared,
                self._promised(probabilities, bool(reason), ran, unfamiliar[episode], held[episode]),
                size=size,
                seed=int(self._seeds[episode]),
                boxes=made(route),
                preliminary_positions=[] if peeks is None else list(map(tuple, peeks[episode].tolist())),
                positions=positions[episode, :taken],
                probabilities=probabilities,
                log_beliefs=[self._log_prior, *log_beliefs[episode][:taken]],
                pixels=made(pixels),
                scores=list(scores[episode][:taken]),
                score_centres=centres,
                completions=list(completions[episode][:taken]),
                stop_reason=reason,
                held=held[episode],
                _held_by_step=tuple(bool(each[episode]) for each in by_step) if by_step else (),
                undecided=reason == "blocked" or (reason == "budget" and may_stop_early),
                route=route,
                without_data=[],
                suspects=suspects(self._states[episode], size) if self._states else None,
                failed=[route[at] for at in failed if at < len(route)],
                reads=sum(costs),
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

    def _by_size(self, size: tuple[int, int]) -> tuple[Any, promises.Conditions]:
        """The centres of the maps' cells, and how the episodes ran."""
        agent, options = self._agent, self._options
        has_maps = agent.policy.score_grid is not None or agent.policy.unit is not None
        return agent.score_space.map_centres(size) if has_maps else None, promises.Conditions(
            size,
            self.departures,
            self._terms.precision,
            options.steps,
            has_stop_rule(options),
            options.stop_early,
            costs_of(options),
            bool(options.forbidden),
        )

    def _promised(
        self, beliefs: Beliefs, has_ended: bool, ran: promises.Conditions, unfamiliar: Any, held: str | None
    ) -> dict[str, Any]:
        """The fields of a trace that a calibration fills."""
        if (fitted := self._terms.calibration) is None:
            return {"lapsed": []}
        answer, label_set = self._terms.task.promised(beliefs[-1], fitted)
        return {
            "calibrated": True,
            "answer": answer,
            "label_set": label_set if has_ended and not held else None,
            "unfamiliar": unfamiliar if has_ended else None,
            **promises.standing(fitted, ran, unfamiliar, held),
            **({} if has_ended else {"guaranteed": False}),
        }

    def _held(self, steps: int) -> Sequence[str | None]:
        """After at most so many steps."""
        reads = [each for each in self._pixels if each.step < steps]
        if self.held or (inspector := self._terms.inspector) is None or not reads:
            return [self.held] * len(self._sizes)
        pixels = self._agent.sensor.pixels_in(torch.cat([each.glimpses for each in reads]))
        table = self._spread(reads, pixels)  # whose zeros are no data
        tallies = inspector.tally(table.reshape(len(table), -1, *table.shape[3:]))
        facts = zip(tallies, self._counts(reads), self.forms, strict=True)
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

    def _table(self, record: Sequence[_Reads | _Step], name: str) -> NDArray[Any]:
        return self._spread(record, np.concatenate([getattr(each, name) for each in record]))

    def _spread(self, record: Sequence[_Reads | _Step | _Pixels], rows: NDArray[Any]) -> NDArray[Any]:
        """The rows of all the entries as (episodes, entries, ...), with zeros after an episode's end."""
        shape = len(record), len(self._sizes), *rows.shape[1:]
        if len(rows) == shape[0] * shape[1]:
            return np.ascontiguousarray(rows.reshape(shape).swapaxes(0, 1))
        table, episodes = np.zeros(shape, rows.dtype), [each.episodes for each in record]
        table[np.arange(len(record)).repeat(list(map(len, episodes))), np.concatenate(episodes)] = rows
        return np.ascontiguousarray(table.swapaxes(0, 1))

    def _columns(self, name: str) -> list[tuple[Any, ...]]:
        """For each episode, its row of each step's array. Those may differ in shape, or be missing."""
        arrays, count = [getattr(step, name) for step in self._steps], len(self._sizes)
        columns = [[None] * count if array is None else list(array) for array in arrays]
        for at, step in enumerate(self._steps):
            if len(columns[at]) < count:
                rows = dict(zip(step.episodes.tolist(), columns[at], strict=True))
                columns[at] = list(map(rows.get, range(count)))
        return list(zip(*columns, strict=True))

    def _boxes(self, read: _Reads) -> Ints:
        return (
            read.sensor.boxes(read.positions, self._sizes[read.episodes])
            if read.boxes is None
            else read.boxes
        )

    def _facts(self) -> list[list[tuple[Box, int, float]]]:
        """The box, the pixels and the cost of each episode's reads. On a grid, most are known."""
        sensor, known, sizes = self._agent.sensor, self._terms.known, self._sizes.tolist()
        facts: list[list[Any]] = [[] for _ in sizes]
        if len(known) > _MOST_KNOWN:
            known.clear()
        for read in self._reads:
            episodes, is_usual = read.episodes.tolist(), read.boxes is None and read.sensor is sensor
            keys = [(*place, *sizes[at]) for place, at in zip(read.positions.tolist(), episodes, strict=True)]
            found = list(map(known.get, keys))
            if not (is_usual and all(found)):
                where, boxes = (read.positions, self._sizes[read.episodes]), self._boxes(read)
                pixels = np.minimum(read.sensor.space.pixels(*where), boxes[:, 2] * boxes[:, 3]).tolist()
                costs = sensor.space.costs(*where).tolist()
                found = list(zip(starmap(Box, boxes.tolist()), pixels, costs, strict=True))
                known.update(zip(keys, found, strict=True) if is_usual else ())
            for episode, each in zip(episodes, found, strict=True):
                facts[episode].append(each)
        return facts
