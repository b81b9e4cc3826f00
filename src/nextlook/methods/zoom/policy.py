"""The policy: a map for each level ranks the candidates, and a small head turns their ranks into nats."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from nextlook.core.interfaces import Choice, First, Observer, Policy, Sensor, Situation
from nextlook.errors import UsageError
from nextlook.methods.zoom.networks import MapNet
from nextlook.methods.zoom.settings import ZoomSettings
from nextlook.sensors.pyramid import PyramidSensor

_FACTS = 6
_FAINTEST = -12.0  # a log-probability

Position = list[int]  # a level, a top and a left


class Descent(Policy):
    """Looks at the best unread child of any read so far, so it can back out of a dead end.

    Its memory (batch, candidates) is their logits, with −inf at those that are spent.
    """

    unit = "nats"
    first = "learned"
    may_stop = _is_trusted = True

    def __init__(self, sensor: PyramidSensor, settings: ZoomSettings, steps: int) -> None:
        super().__init__()
        self.pyramid, self.steps = sensor.space, steps
        self.sure, self.spare_gain = settings.sure, settings.spare_gain
        self.maps = nn.ModuleList(
            MapNet(sensor, settings.width, depth > 0) for depth in range(len(sensor.space.levels) - 1)
        )
        self.scale = nn.Sequential(nn.Linear(_FACTS, 64), nn.SiLU(), nn.Linear(64, 1))

    def variant(self, *, first: First | None = None, **options: Any) -> Policy:
        if first == "random":
            raise UsageError("The first read of `zoom` is always its overview. Leave out --first.")
        return super().variant(**options)

    def choose(self, situation: Situation, observer: Observer, sensor: Sensor) -> Choice:
        return self.decide(situation, observer)[0]

    def decide(self, situation: Situation, observer: Observer) -> tuple[Choice, Tensor | None]:
        """With the facts (batch, 6) about the best candidate from which its gain was predicted."""
        history = situation.history
        if situation.step == 0:
            return Choice(history.new_tensor([self.pyramid.levels[0], 0, 0]).repeat(len(history), 1)), None
        remembered, places = self._logits(situation)
        logits, positions = torch.from_numpy(remembered).to(history.device), history.new_tensor(places)
        peak = logits.amax(dim=1)
        log_belief = (
            observer.log_belief(situation.state) if situation.log_belief is None else situation.log_belief
        )
        is_spent = peak.isneginf()  # in a scene so small that all of it has been read
        positions = positions.where(~is_spent[:, None], history[:, -1] if situation.step > 1 else positions)
        entropy, found = -(log_belief.exp() * log_belief).sum(dim=1), logsigmoid(peak).clamp(min=_FAINTEST)
        facts = [found / 3, 3 * found.exp(), entropy, (entropy + 1e-4).log() / 2]
        facts += [torch.full_like(peak, math.log(situation.step)), positions[:, 0] == self.pyramid.levels[-1]]
        nats = self.log_gain(known := torch.stack(facts, dim=1)).exp() * ~is_spent
        # The others' gains are in proportion to their chance of holding evidence.
        scores = (
            logits.sigmoid()
            .mul_((nats / peak.sigmoid().clamp(min=1e-30))[:, None])
            .masked_fill_(logits.isneginf(), -math.inf)
        )
        is_firm = log_belief.amax(dim=1).exp() >= self.sure
        is_settled = is_spent | (is_firm & (nats * (self.steps - situation.step) <= self.spare_gain))
        return Choice(positions, scores, memory=logits, is_settled=is_settled), known

    def log_gain(self, facts: Tensor) -> Tensor:
        """The logarithm (...) of the nats that a read, and the reads under it, are expected to gain."""
        return self.scale(facts)[..., 0] + 1.5 * facts[..., 0]

    def child_logits(self, depth: int, pixels: Tensor) -> Tensor:
        """(n, children), in the pyramid's order, for reads (n, height, width, channels) at that depth."""
        cell = self.pyramid.cell(depth)
        return self.maps[depth](pixels)[:, ::cell, ::cell].flatten(1)

    def _logits(self, situation: Situation) -> tuple[NDArray[np.float32], list[Position]]:
        """The memory, with the latest read's children and without what it has shown, and each row's best."""
        pyramid, pixels, step = self.pyramid, situation.glimpse, situation.step
        assert pixels is not None
        histories, sizes = situation.history.tolist(), situation.sizes.tolist()
        rows, columns = (-(-side // pyramid.cell(0)) for side in pyramid.overview_shape(situation.sizes))
        side = pyramid.patch // pyramid.cell(1) if len(self.maps) > 1 else 0
        first, known = rows * columns, 0 if situation.memory is None else situation.memory.shape[1]
        logits = np.full((len(histories), first + side**2 * (step - 1)), -np.inf, np.float32)
        if situation.memory is not None:
            logits[:, :known] = situation.memory.cpu().numpy()
        for depth in range(1, len(self.maps)) if step > 1 else [0]:
            if here := [row for row, reads in enumerate(histories) if reads[-1][0] == pyramid.levels[depth]]:
                logits[here, known:] = self.child_logits(depth, pixels[here]).detach().float().cpu().numpy()
        best = []
        for row, reads, size in zip(logits, histories, sizes, strict=True):
            maps = [row[:first].reshape(rows, columns), *row[first:].reshape(step - 1, side, side)]
            self._strike_out(maps, reads, size)
            if (index := int(row.argmax())) < first:
                best.append(self._child(reads[0], *divmod(index, columns)))
            else:
                parent, index = divmod(index - first, side**2)
                best.append(self._child(reads[parent + 1], *divmod(index, side)))
        return logits, best

    def _strike_out(self, maps: list[NDArray[np.float32]], reads: list[Position], size: list[int]) -> None:
        """In each read's map of children. One whose centre has been read at its level shows little new."""
        levels, patch, latest = self.pyramid.levels, self.pyramid.patch, reads[-1]
        for children, parent in zip(maps, reads, strict=True):
            if parent[0] not in levels[:-1]:
                continue
            level = levels[levels.index(parent[0]) + 1]
            # A new child may have been read under another parent.
            for _, *corner in (
                each for each in (reads if parent is latest else [latest]) if each[0] == level
            ):
                children[self._centred_in(parent, corner, [start + patch for start in corner])] = -np.inf
            if parent is latest:
                is_outside = np.ones(children.shape, bool)
                is_outside[self._centred_in(parent, [0, 0], [(side - 1) >> level for side in size])] = False
                children[is_outside] = -np.inf

    def _centred_in(self, parent: Position, firsts: list[int], lasts: list[int]) -> tuple[slice, ...]:
        """The rows and columns of the children whose centres lie in those ranges of their level's pixels."""
        depth = self.pyramid.levels.index(parent[0])
        hop = parent[0] - self.pyramid.levels[depth + 1]
        return tuple(
            slice(
                max(0, -(((start << hop) - first) // self.pyramid.child_stride)),
                max(0, (last - (start << hop)) // self.pyramid.child_stride + 1),
            )
            for start, first, last in zip(parent[1:], firsts, lasts, strict=True)
        )

    def _child(self, parent: Position, row: int, column: int) -> Position:
        level = self.pyramid.levels[self.pyramid.levels.index(parent[0]) + 1]
        offsets = zip(parent[1:], (row, column), strict=True)
        return [
            level,
            *(
                (start << parent[0] - level) + self.pyramid.child_stride * at - self.pyramid.patch // 2
                for start, at in offsets
            ),
        ]
