"""The one glimpse loop. Evaluation, `look` and live episodes all step it."""

from collections.abc import Sequence
from functools import cache
from itertools import starmap
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nextlook.core.boxes import Box
from nextlook.core.calibration import at_true_frequencies
from nextlook.core.constraints import Constraints
from nextlook.core.interfaces import Agent, Beliefs, Choice, Sensor, Situation
from nextlook.core.options import EpisodeOptions, has_stop_rule
from nextlook.core.policies import check_choice
from nextlook.core.recorder import Recorder, Terms
from nextlook.core.scene import Scene
from nextlook.core.space import Ints
from nextlook.core.stopping import budget_of, stop_rule
from nextlook.core.trace import Trace
from nextlook.errors import UnreadableImageError, UsageError
from nextlook.portable.familiarity import appearance

_name_of = cache(lambda dtype: dtype.name)  # which NumPy works out afresh, slowly


def _array_of(tensor: Tensor) -> NDArray[Any]:
    return (tensor if tensor.is_cpu else tensor.cpu()).numpy()


class Loop:
    """A batch of episodes, stepped by `propose` and `take`. It holds no scene.

    An episode ends at the first rule that stops it, and then leaves the batch.
    """

    def __init__(
        self,
        agent: Agent,
        terms: Terms,
        sizes: Sequence[tuple[int, int]],
        seeds: Sequence[int],
        options: EpisodeOptions,
        completions: int = 0,
    ) -> None:
        self._agent, self._terms, calibration = agent, terms, terms.calibration
        self._observer, self._policy, self._sensor = agent.observer, agent.policy, agent.sensor
        self._rule, self._budget = (
            stop_rule(options, terms.task, calibration),
            budget_of(options, terms.budget),
        )
        self._inspects = terms.inspector is not None
        self._may_settle = (
            agent.policy.may_stop and options.stop_early and not (has_stop_rule(options) or calibration)
        )
        self._may_stop_early = bool(self._rule) or options.min_gain is not None or self._may_settle
        self._forbidden = options.forbidden
        for size in set(sizes):
            agent.sensor.space.check_size(size)
        self._sizes = np.array(sizes, dtype=np.int64)
        self._seeds = np.array(seeds, dtype=np.uint64)
        self._completions = completions
        self._state = agent.observer.start(len(sizes)).detach()
        if (log_prior := terms.known.get("prior")) is None:
            log_prior = terms.known["prior"] = agent.observer.log_belief(self._state[:1])[0].numpy(force=True)
        self._recorder = Recorder(agent, terms, self._sizes, seeds, options, log_prior)
        self._constraints = Constraints(agent, options, self._sizes)
        self._pending: Choice | None = None
        self._preliminary = agent.policy.preliminary  # until it is read
        self._preliminary_positions: Tensor | None = None  # where it then was
        self.running = np.arange(len(sizes))  # the episodes that have not stopped
        self._memory: Tensor | None = None  # the policy's
        self._glimpses: Tensor | None = None  # the latest
        self._log_belief: Tensor | None = None
        self._places = np.zeros((len(sizes), 0, agent.sensor.space.axes), np.int64)  # the positions so far
        self._history = self._as_tensor(self._places)
        if options.forbidden and self._awaits_gist:
            raise UsageError("This model begins with a gist of the whole scene, so nothing can be forbidden.")
        self._drop_stuck()
        if len(self.running) < len(sizes):
            raise UnreadableImageError(
                "Every box that this model can read touches a forbidden region. Forbid less."
            )

    @property
    def done(self) -> bool:
        return len(self.running) == 0

    @property
    def has_stepped(self) -> bool:
        return self._recorder.steps > 0

    @property
    def sensor(self) -> Sensor:
        """That of the next read."""
        return (None if self._preliminary is None else self._preliminary.gist) or self._sensor

    @property
    def positions(self) -> Tensor:
        """Those (running, axes) of the proposed boxes."""
        return self._decide().positions

    @property
    def _awaits_gist(self) -> bool:
        return self.sensor is not self._sensor

    def propose(self) -> list[Box]:
        """The next box of each running episode. It stays the same until it is taken."""
        boxes = self.sensor.boxes(self.positions.cpu().numpy(), self._sizes[self.running])
        return list(starmap(Box, boxes.tolist()))

    @torch.no_grad()
    def take(self, glimpses: Tensor, plain: Tensor | None, positions: Tensor, boxes: list[Box]) -> None:
        """Take in glimpses (running, ...), which may come from other positions than the proposed ones.

        `plain` are the same reads by `Sensor.plain`, if they are known.
        """
        self._take(glimpses, plain, positions, positions.cpu().numpy(), np.array(boxes))

    def note_forms(self, forms: list[tuple[str, int]]) -> None:
        """The type and the number of channels in which each scene's pixels come."""
        self._recorder.forms = forms

    def fail(self, positions: Tensor, boxes: list[Box]) -> None:
        """These reads gave nothing. They are paid for, and no box centred in one is asked for again."""
        self._pending = None
        self._recorder.add_reads(
            self.running, self.sensor, positions.cpu().numpy(), np.array(boxes), "failed"
        )
        if self._awaits_gist:
            self._drop(["blocked"] * len(self.running))
            return
        for episode, position in zip(self.running.tolist(), positions, strict=True):
            self._constraints.ban(episode, position, around=True)
        self._drop_stuck()

    def depart(self, *departures: str) -> None:
        """Note how these episodes differ from those of calibration."""
        self._recorder.departures += departures

    def hold(self, reason: str | None) -> None:
        """With a reason, these scenes get no label, whatever is read."""
        self._recorder.held = reason

    @torch.no_grad()
    def run(self, scenes: Sequence[Scene]) -> list[Trace]:
        """Step to the end on scenes that are at hand."""
        self.note_forms([(_name_of(scene.dtype), scene.shape[2]) for scene in scenes])
        sensor = None
        while not self.done:
            if sensor is not self.sensor:
                read = (sensor := self.sensor)._reader(scenes, self._sizes)
                read_plain = None if sensor.plain is sensor else sensor.plain._reader(scenes, self._sizes)
            places = _array_of(positions := self._decide().positions)
            glimpses = read(self.running, places)
            self._take(
                glimpses, read_plain(self.running, places) if read_plain else glimpses, positions, places
            )
        return self.traces()

    def traces(self) -> list[Trace]:
        return self._recorder.traces(self._constraints.unit, self._may_stop_early)

    def _take(
        self,
        glimpses: Tensor,
        plain: Tensor | None,
        positions: Tensor,
        places: Ints,
        boxes: Ints | None = None,
    ) -> None:
        """`places` are the positions as an array."""
        choice, running, observer, sensor = self._decide(), self.running, self._observer, self.sensor
        self._pending = None
        self._recorder.add_reads(
            running, sensor, places, boxes, "preliminary" if self._preliminary else "glimpse"
        )
        if self._preliminary is not None:
            self._memory, self._preliminary, self._preliminary_positions = glimpses, None, positions
            self._drop_stuck()
            return
        if positions is not choice.positions:
            for row in (positions != choice.positions).any(dim=1).nonzero()[:, 0].tolist():
                self._constraints.ban(int(running[row]), choice.positions[row])  # lest it be asked again
        if self._forbidden and sensor.space.is_overview(places).any():
            plain = glimpses = sensor.conceal(glimpses, self._forbidden)
        if self._inspects:
            if plain is not None:
                self._recorder.add_pixels(running, plain)
            # An overview is judged alone, since it does not depend on the policy.
            self._inspects = self.has_stepped or not sensor.space.is_overview(places)[0]
        self._memory, self._glimpses = choice.memory, glimpses
        self._state = observer.update(self._state, glimpses, positions)
        self._places = np.concatenate([self._places, places[:, None]], axis=1)  # torch's is slower
        self._history = self._as_tensor(self._places)
        self._log_belief = observer.log_belief(self._state)
        log_belief = _array_of(self._log_belief)
        belief = self._probabilities(log_belief)
        looks = appearance(glimpses.cpu().numpy(), sensor.preprocessing) if self._terms.describes else None
        self._recorder.add_step(running, places, choice, belief, log_belief, looks)
        self._recorder.add_state(running, self._state)
        self._drop_stopped(belief)
        self._drop_stuck()

    def _as_tensor(self, values: Ints) -> Tensor:
        tensor = torch.from_numpy(values)
        return tensor if self._state.is_cpu else tensor.to(self._state.device)

    def _decide(self) -> Choice:
        if self._pending is None:
            self._pending = (torch.no_grad()(self._choose) if torch.is_grad_enabled() else self._choose)()
        return self._pending

    def _choose(self) -> Choice:
        if self._preliminary is not None:
            return Choice(self._preliminary.position.repeat(len(self.running), 1))
        situation = Situation(
            self._state,
            self._history,
            self._seeds[self.running],
            self._completions,
            self._memory,
            self._sizes[self.running],
            self._preliminary_positions,
            self._glimpses,
            self._log_belief,
        )
        choice = self._policy.choose(situation, self._observer, self._sensor)
        if not self._policy._is_trusted:
            check_choice(choice, self._agent, situation)
        return choice

    def _probabilities(self, log_belief: NDArray[np.float32]) -> Beliefs:
        """(running, classes). Policies go by the state, so calibration moves no glimpse."""
        terms = self._terms
        if terms.repeats:
            log_belief = at_true_frequencies(torch.from_numpy(log_belief), terms.repeats).numpy()
        belief = terms.task.probabilities(log_belief)
        if terms.calibration is None:
            return belief
        return terms.task.tempered(belief, terms.calibration.temperatures[self._recorder.steps])

    def _drop_stopped(self, belief: Beliefs) -> None:
        steps, rule = self._recorder.steps, self._rule
        reason = "budget" if steps >= self._budget else None
        if rule:
            self._drop([rule.reason if stops else reason for stops in rule.stops(belief, steps).tolist()])
        elif reason:
            self._drop([reason] * len(self.running))

    def _drop_stuck(self) -> None:
        """Constrain the next choice now: whether an episode is over depends on what is left to choose."""
        needs_choice = self._constraints.is_needed or self._may_settle
        while needs_choice and not (self._pending or self.done or self._awaits_gist):
            running, choice = self.running.tolist(), self._decide()
            self._pending = None
            reasons: list[str | None] = [None] * len(running)
            if self._constraints.is_needed:
                last_reads = self._recorder.last_reads(self.running)
                choice, reasons = self._constraints.apply(choice, running, last_reads, self._history)
            if self._may_settle and choice.is_settled is not None and self.has_stepped:
                reasons = [
                    "settled" if stops else reason
                    for reason, stops in zip(reasons, choice.is_settled.tolist(), strict=True)
                ]
            if any(reasons):
                self._drop(reasons)
            else:
                self._pending = choice

    def _drop(self, reasons: Sequence[str | None]) -> None:
        """End the running episodes that have a reason."""
        if not any(reasons):
            return
        ended = zip(self.running.tolist(), reasons, strict=True)
        self._recorder.stop_reasons |= {episode: reason for episode, reason in ended if reason}
        if all(reasons):
            self.running = self.running[:0]
            return
        goes_on = torch.tensor([reason is None for reason in reasons])
        self.running = self.running[goes_on.numpy()]
        self._state, self._places = self._state[goes_on], self._places[goes_on.numpy()]
        self._history = self._as_tensor(self._places)
        self._memory, self._glimpses, self._log_belief, self._preliminary_positions = (
            None if each is None else each[goes_on]
            for each in (self._memory, self._glimpses, self._log_belief, self._preliminary_positions)
        )
