"""What `zoom` is measured against: reading every tile, and the whole scene shrunk to as many pixels."""

import math
from typing import Any

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, nll_loss, one_hot, pad

from nextlook.core.geometry import Geometry
from nextlook.core.interfaces import Observer
from nextlook.core.policies import RandomPolicy
from nextlook.core.pyramid import Pyramid
from nextlook.core.space import Space
from nextlook.methods.base import Loss, Method, Settings, Stage, Workload
from nextlook.methods.batch import Batch, rollout
from nextlook.methods.layout import LayoutOptions, Preset, Survey
from nextlook.methods.zoom.losses import SearchLoss
from nextlook.methods.zoom.method import NATS_RATE
from nextlook.methods.zoom.observer import VotingObserver
from nextlook.methods.zoom.policy import Descent
from nextlook.methods.zoom.proposals import best_apart
from nextlook.methods.zoom.settings import ZoomSettings, preset, pyramid_for
from nextlook.methods.zoom.views import closeness
from nextlook.nn.layers import channels_last
from nextlook.sensors.pyramid import PyramidSensor

_KEPT = 32  # tiles whose votes are tallied
_MINED = 64
_CHUNK = 256  # tiles at a time
_CELL = 8  # of `downscale`'s map, in canvas pixels


class Scanned(Pyramid):
    """One read of everything at its only level. Training takes its proposals from another pyramid."""

    proposals: Pyramid


class ScanningObserver(VotingObserver):
    """Reads tiles that overlap by half, and tallies the strongest votes."""

    def update(self, state: Tensor, glimpses: Tensor, positions: Tensor) -> Tensor:
        return torch.stack(list(map(self._scanned, glimpses)))

    def log_belief(self, state: Tensor) -> Tensor:
        return self.tally(state[..., 3:], state[..., :3], reads=math.inf)

    def _scanned(self, scene: Tensor) -> Tensor:
        """The positions and the votes (kept, 3 + classes) of a scene (height, width, channels)."""
        patch, step = self.pyramid.patch, self.pyramid.patch // 2
        tiles = pad(scene, (0, 0, *[step] * 4)).unfold(0, patch, step).unfold(1, patch, step).movedim(2, -1)
        cells = torch.cartesian_prod(*(torch.arange(count, device=scene.device) for count in tiles.shape[:2]))
        votes = scene.new_zeros(len(cells), self.classes)
        varied = 0
        for rows in torch.arange(len(cells)).split(_CHUNK):
            some = tiles[cells[rows, 0], cells[rows, 1]]
            # A plain tile is not worth the network's time.
            is_plain = (some == some[:, :1, :1]).flatten(1).all(dim=1).cpu()
            if not is_plain.all():
                votes[rows[~is_plain]] = self.votes(some[~is_plain])
            varied += int((~is_plain).sum())
        # Training met only a few tiles a scene. Among more, each is that much less likely to be evidence.
        voting = votes.sum(dim=-1, keepdim=True)
        votes = votes / (voting + max(1, varied / _MINED) * (1 - voting).clamp(min=0))
        positions = pad(cells * step, (1, 0))
        best = best_apart(votes.amax(dim=-1)[None], positions[None], _KEPT, step)[0]
        return torch.cat([positions[best], votes[best]], dim=-1)


class Scan(Method):
    """The reader of `zoom`, which learns in the same way and from random tiles too, on every tile."""

    settings_class = ZoomSettings
    space_class = Scanned
    owns_backbone = takes_boxes = True

    settings: ZoomSettings
    sensor: PyramidSensor
    observer: ScanningObserver

    @classmethod
    def preset(cls, name: Preset, workload: Workload) -> dict[str, Any]:
        return preset(workload)

    @classmethod
    def layout(cls, options: LayoutOptions, survey: Survey) -> tuple[Space, int]:
        pyramid, _ = pyramid_for(options, survey)
        return Scanned(levels=pyramid.levels[-1:], patch=pyramid.patch, proposals=pyramid), 1

    def build(self) -> None:
        proposals = Scanned.model_validate(self.sensor.space).proposals
        self.observer = ScanningObserver(self.sensor, self.settings, self.classes)
        self.policy = RandomPolicy(self.sensor.space)  # there is one position to choose from
        self.proposer = Descent(PyramidSensor(proposals, self.sensor.preprocessing), self.settings, _KEPT)

    def stages(self) -> list[Stage]:
        search = SearchLoss(self.observer, self.proposer, self.settings, 1 / 4, _MINED)
        return [
            Stage("search", search, self, share=1 - self.settings.nats_share),
            Stage("tally", self._tally_loss, self.observer.tally, rate=NATS_RATE),
        ]

    def _tally_loss(self, batch: Batch) -> Loss:
        with torch.no_grad():
            state = rollout(self.observer, self.policy, batch, 1).states[-1]
        return Loss(nll_loss(self.observer.log_belief(state), batch.labels))


class DownscaleSettings(Settings):
    width: PositiveInt = 32


class MapObserver(Observer):
    """A CNN's map of evidence for each class. The state is the logits, from its peaks and from its mean."""

    def __init__(self, channels: int, width: int, classes: int) -> None:
        super().__init__()
        sizes = [
            (channels, width // 2, 2),
            (width // 2, width, 2),
            (width, width, 1),
            (width, 2 * width, 2),
            (2 * width, 2 * width, 1),
        ]
        self.trunk = nn.Sequential()
        for inputs, outputs, stride in sizes:
            convolution = channels_last(nn.Conv2d(inputs, outputs, 2 + stride, stride, 1, bias=False))
            self.trunk.extend([convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)])
        self.local, self.overall = nn.Linear(2 * width, classes), nn.Linear(2 * width, classes)

    def start(self, batch: int) -> Tensor:
        return self.overall.bias.expand(batch, -1)

    def update(self, state: Tensor, glimpses: Tensor, positions: Tensor) -> Tensor:
        return self.logits(glimpses)[0]

    def log_belief(self, state: Tensor) -> Tensor:
        return state.log_softmax(dim=-1)

    def logits(self, canvases: Tensor) -> tuple[Tensor, Tensor]:
        """The scene's (n, classes), and its map's (n, rows, columns, classes)."""
        _, height, width, _ = canvases.shape
        features = self.trunk(
            pad(canvases, (0, 0, 0, -width % _CELL, 0, -height % _CELL)).permute(0, 3, 1, 2)
        ).permute(0, 2, 3, 1)
        cells = (local := self.local(features)).flatten(1, 2)
        peaks = cells.topk(min(3, cells.shape[1]), dim=1).values.mean(dim=1)
        return peaks + self.overall(features.mean(dim=(1, 2))), local


class Downscale(Method):
    settings_class = DownscaleSettings
    takes_boxes = True

    settings: DownscaleSettings
    observer: MapObserver

    @classmethod
    def preset(cls, name: Preset, workload: Workload) -> dict[str, Any]:
        return {"batch_size": 16, "learning_rate": 4e-3, "jitter": 0.2, "weight_decay": 0.1}

    @classmethod
    def layout(cls, options: LayoutOptions, survey: Survey) -> tuple[Space, int]:
        """Unless --size is given, as many pixels as `zoom` would read of the median scene."""
        options = options.model_copy(update={"steps": None}) if options.steps == 1 else options
        if options.size:
            return Geometry.of_whole(*options.size), 1
        (pyramid, steps), size = pyramid_for(options, survey), np.median(survey.sizes, axis=0)
        pixels = math.prod(pyramid.overview_shape(size.astype(np.int64))) + (steps - 1) * pyramid.patch**2
        return Geometry.of_whole(
            *np.ceil(size * min(1, math.sqrt(pixels / size.prod()))).astype(int).tolist()
        ), 1

    def build(self) -> None:
        self.observer = MapObserver(self.sensor.channels, self.settings.width, self.classes)
        self.policy = RandomPolicy(self.sensor.space)

    def stages(self) -> list[Stage]:
        return [Stage("classifier", self._loss, self)]

    def _loss(self, batch: Batch) -> Loss:
        logits, local = self.observer.logits(batch.whole())
        terms = {"cross_entropy": cross_entropy(logits, batch.labels)}
        centres = torch.cartesian_prod(
            *(_CELL * (torch.arange(count).to(logits) + 0.5) for count in local.shape[1:3])
        )
        near = closeness(centres.expand(len(batch), -1, -1), batch.boxes, 0)  # (batch, cells, boxes)
        targets = (near[..., None] * one_hot(batch.box_labels, self.classes)[:, None]).amax(dim=2)
        errors = binary_cross_entropy_with_logits(local.flatten(1, 2), targets, reduction="none").sum(
            dim=(1, 2)
        )
        terms["map_error"] = (errors * batch.boxes[..., 0].isfinite().any(dim=1)).mean() / 8
        return Loss(terms["cross_entropy"] + terms["map_error"], terms)
