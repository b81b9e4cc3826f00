"""What `zoom` is measured against, with the same reader: every pixel, and the scene shrunk to as many."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, max_pool2d

from nextlook.core.geometry import Geometry
from nextlook.core.policies import RandomPolicy
from nextlook.core.pyramid import Pyramid
from nextlook.core.space import Space
from nextlook.methods.batch import rollout
from nextlook.methods.layout import LayoutOptions, Survey
from nextlook.methods.lessons import Allowance, Lessons
from nextlook.methods.zoom.learner import EvidenceLearner, EvidenceObserver
from nextlook.methods.zoom.method import levels_of, levels_to_keep
from nextlook.methods.zoom.mining import Level
from nextlook.methods.zoom.networks import in_tiles
from nextlook.methods.zoom.settings import pyramid_for
from nextlook.portable import search

_PEAKS = 16  # that are counted
_CANVAS_VIEW = 32  # pixels, which the reader enlarges


class ScanningObserver(EvidenceObserver):
    """Runs the reader over a whole picture. The state (batch, 6, classes) is the `search.TERMS`."""

    def start(self, batch: int) -> Tensor:
        return self.numbers.log_prior.new_zeros(batch, 0, len(self.numbers.log_prior))

    @torch.no_grad()
    def update(self, state: Tensor, glimpses: Tensor, positions: Tensor) -> Tensor:
        return torch.stack(list(map(self._terms, glimpses)))

    def log_belief(self, state: Tensor) -> Tensor:
        if not state.shape[1]:
            return self.numbers.log_prior.expand(len(state), -1)
        return state.new_tensor(self.numbers.tally.log_belief(state.cpu().numpy()))

    def _terms(self, picture: Tensor) -> Tensor:
        reader = self.levels[-1]
        logits = in_tiles(reader.network, picture, reader.network.cell).permute(2, 0, 1)
        # A thing counts once, at its peak, with the votes of the patch around that.
        apart, best = reader.side // (2 * reader.network.cell), logits.amax(dim=0, keepdim=True)
        peaks = best.where(best == max_pool2d(best, 2 * apart + 1, 1, apart), -math.inf).flatten()
        scores, cells = peaks.topk(min(_PEAKS, len(peaks)))
        odds = avg_pool2d(logits.clamp(max=50).exp(), 2 * apart + 1, 1, apart, divisor_override=1)
        votes = odds.flatten(1)[:, cells[scores.isfinite()]].T.log().clamp(min=search.FAINTEST)
        terms = logits.new_zeros(len(search.TERMS), len(logits))
        terms[search.FOUND] = terms[search.IN_CONTEXT] = logits.flatten(1).logsumexp(dim=1)
        terms[search.COUNT] = terms.new_tensor(search.named(votes.cpu().numpy()).sum(axis=0))
        terms[search.UNREAD] = search.FAINTEST
        terms[search.AREA] = math.log(picture[..., 0].numel() * 4**reader.level)
        return terms.clamp(min=search.FAINTEST)


class _Baseline(EvidenceLearner):
    concluding_share = 0.1

    def _build_from(self, levels: list[Level]) -> None:
        self.observer = ScanningObserver(levels, self.classes)
        self.policy = RandomPolicy(self.sensor.space)  # there is one position to choose from

    def conclude(self, validation: Lessons, training: Lessons, allowance: Allowance) -> None:
        super().conclude(validation, training, allowance)
        batches = self.held_out(validation, allowance)
        if terms := [
            rollout(self.observer, self.policy, batch, 1).states[-1].cpu().numpy() for batch in batches
        ]:
            self.tally.fit_beliefs(np.array(terms, np.float64), validation.labels[: len(terms)].numpy())


class Scanned(Pyramid):
    """One read of everything at its only level. Training takes its proposals from another pyramid."""

    proposals: Pyramid


class Scan(_Baseline):
    """It learns as `zoom` does, and from the decoys that its reader finds anywhere too."""

    space_class = Scanned

    @classmethod
    def layout(cls, options: LayoutOptions, survey: Survey) -> tuple[Space, int]:
        pyramid, _ = pyramid_for(options.model_copy(update={"steps": None}), survey)
        labelling = pyramid.model_copy(update={"object_levels": ()})
        return Scanned(levels=pyramid.levels[-1:], patch=pyramid.patch, proposals=labelling), 1

    @classmethod
    def levels_read(cls, space: Space) -> tuple[int, ...]:
        return levels_to_keep(Scanned.model_validate(space).proposals)

    def build(self) -> None:
        *maps, reader = levels_of(self, Scanned.model_validate(self.sensor.space).proposals)
        self._build_from([*maps, replace(reader, is_mined=True)])


def shrunk_like(
    layout: Callable[[LayoutOptions, Survey], tuple[Pyramid, int]], options: LayoutOptions, survey: Survey
) -> Geometry:
    """Unless --size is given, as many pixels as a search of that layout would read of the median scene."""
    options = options.model_copy(update={"steps": None}) if options.steps == 1 else options
    if options.size:
        return Geometry.of_whole(*options.size)
    (pyramid, steps), size = layout(options, survey), np.median(survey.sizes, axis=0)
    pixels = math.prod(pyramid.overview_shape(size.astype(np.int64))) + (steps - 1) * pyramid.patch**2
    shrunk = np.ceil(size * min(1, math.sqrt(pixels / size.prod())))
    return Geometry.of_whole(*shrunk.astype(int).tolist())


class Downscale(_Baseline):
    @classmethod
    def layout(cls, options: LayoutOptions, survey: Survey) -> tuple[Space, int]:
        return shrunk_like(pyramid_for, options, survey), 1

    def build(self) -> None:
        reader = self.detector(stages=3, zoom=2, cell=4)
        self._build_from([Level(reader, 0, _CANVAS_VIEW, _CANVAS_VIEW / 8, sees_whole=True)])
