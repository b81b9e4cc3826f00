"""The policy: a map for each level ranks the candidates, and a small head turns their ranks into nats."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from nextlook.core.interfaces import Choice, First, Observer, Policy, Sensor, Situation
from nextlook.errors import UsageError
from nextlook.methods.zoom.networks import MapNet
from nextlook.methods.zoom.observer import are_near
from nextlook.methods.zoom.settings import ZoomSettings
from nextlook.sensors.pyramid import PyramidSensor

_FACTS = 6
_FAINTEST = -12.0  # a log-probability


class Descent(Policy):
    """Looks at the best unread child of any read so far, so it can back out of a dead end.

    Its memory (batch, candidates) is their logits, with −inf at those that are spent.
    """

    unit = "nats"
    first = "learned"
    may_stop = True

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
        listed = self.pyramid.candidates(history.cpu().numpy(), situation.sizes)
        # There are very many, and 32 bits are faster to compare.
        candidates = torch.from_numpy(listed).to(history.device, torch.int32).expand(len(history), -1, -1)
        rows = torch.arange(len(history))
        if situation.step == 0:
            return Choice(candidates[:, 0].long()), None
        logits = self._logits(situation, candidates)
        peak, best = logits.max(dim=1)
        log_belief, positions = observer.log_belief(situation.state), candidates[rows, best].long()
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

    def _logits(self, situation: Situation, candidates: Tensor) -> Tensor:
        """The memory, with the latest read's children added, and without what that read has shown."""
        history, pixels, pyramid = situation.history.int(), situation.glimpse, self.pyramid
        assert pixels is not None
        known = (
            history.new_zeros(len(history), 0, dtype=pixels.dtype)
            if situation.memory is None
            else situation.memory
        )
        old, new = candidates[:, : known.shape[1]], candidates[:, known.shape[1] :]
        # A candidate whose centre has been read at its level shows little that is new.
        known = known.masked_fill(are_near(old, history[:, -1:], pyramid.patch // 2), -math.inf)
        if not new.shape[1]:
            return known
        logits = known.new_full(new.shape[:2], -math.inf)
        for depth in range(1, len(self.maps)) if situation.step > 1 else [0]:
            if (is_here := history[:, -1, 0] == pyramid.levels[depth]).any():
                logits[is_here] = self.child_logits(depth, pixels[is_here])
        exists = torch.from_numpy(pyramid.contains(new.cpu().numpy(), situation.sizes[:, None])).to(
            logits.device
        )
        # A new child may have been read under another parent.
        is_shown = are_near(new[:, :, None], history[:, None, 1:], pyramid.patch // 2).any(dim=-1)
        return torch.cat([known, logits.masked_fill_(is_shown | ~exists, -math.inf)], dim=1)
