"""The first `zoom`, `scan` and `downscale`, as far as their saved models need them. They cannot train."""

import math
from typing import Any

import torch
from pydantic import ConfigDict, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import pad

from nextlook.core.interfaces import Observer, Sensor
from nextlook.core.policies import RandomPolicy
from nextlook.core.pyramid import Pyramid
from nextlook.methods.base import Method, Settings, Stage
from nextlook.methods.zoom.baselines import Scanned
from nextlook.methods.zoom.descent import Descent, SearchObserver
from nextlook.methods.zoom.views import best_apart
from nextlook.migrations.first_networks import (
    MARGIN,
    EncodingSensor,
    MapNet,
    MapObserver,
    Reader,
    TallyParameters,
)
from nextlook.migrations.first_search import FirstSearch, first_belief
from nextlook.nn.backbone import Backbone, BackboneConfig
from nextlook.sensors.pyramid import PyramidSensor

_KEPT, _MINED = 32, 64  # tiles whose votes `scan` tallies, and those of a scene that its training met


class _Settings(Settings):
    model_config = ConfigDict(extra="ignore")  # those of training

    empty_class: int = -1
    width: PositiveInt = 32
    sure: float = 0.95
    spare_gain: float = 0.02


class _Retired(Method):
    settings_class = _Settings

    settings: _Settings
    sensor: PyramidSensor

    @classmethod
    def with_backbone(cls, sensor: Sensor, config: BackboneConfig, backbone: Backbone | None) -> Sensor:
        encoding = EncodingSensor(sensor.space, sensor.preprocessing)
        encoding.config, encoding.backbone = config, backbone
        return encoding

    def stages(self) -> list[Stage]:
        return []


class _Maps(Descent):
    """The policy held the maps and the network of the gain."""

    def __init__(self, method: _Retired, pyramid: Pyramid) -> None:
        super().__init__()
        depths = range(len(pyramid.levels) - 1)
        self.maps = nn.ModuleList(MapNet(method.sensor, method.settings.width, depth > 0) for depth in depths)
        self.scale = nn.Sequential(nn.Linear(6, 64), nn.SiLU(), nn.Linear(64, 1))


class _Voting(Observer):
    def __init__(self, method: _Retired) -> None:
        super().__init__()
        self.reader = Reader(
            method.sensor, method.settings.width, method.classes, method.settings.empty_class
        )
        self.tally, self.patch = TallyParameters(method.classes), method.sensor.space.patch


class _Searching(_Voting, SearchObserver):
    runner = "nextlook.migrations.first_runner"

    def __init__(self, method: _Retired, policy: _Maps) -> None:
        super().__init__(method)
        self._parts = policy, method.sensor  # in a tuple, so that their weights keep their names
        pyramid, settings = method.sensor.space, method.settings
        self._layout = pyramid.levels, pyramid.patch, method.steps, settings.sure, settings.spare_gain

    @property
    def search(self) -> FirstSearch:
        scale = [each.detach().cpu().numpy() for each in self._parts[0].scale.parameters()]
        return FirstSearch(*self._layout, self.tally.by_name(), scale)

    def logits(self, depth: int, pixels: Tensor) -> Tensor:
        if depth == len(maps := self._parts[0].maps):
            return self.reader(pixels)[:, None, None]
        (_, height, width, _), cell = pixels.shape, self.search.cell(depth)
        padded = pad(pixels, (0, 0, MARGIN, MARGIN + width % 2, MARGIN, MARGIN + height % 2))
        return maps[depth](padded)[:, ::cell, ::cell, None]

    def exported(self) -> tuple[list[tuple[nn.Module, int]], dict[str, Any]]:
        (policy, sensor), search = self._parts, self.search
        if (
            isinstance(sensor, EncodingSensor) and sensor.backbone
        ):  # which the exporter finds only as a module
            self.reader.add_module("backbone", sensor.backbone.network.cpu())
        numbers = {"tally": search.tally, "scale": [each.tolist() for each in search.gain], "margin": MARGIN}
        networks = [*((each, self.patch + 2 * MARGIN) for each in policy.maps), (self.reader, self.patch)]
        return networks, numbers | {"cells": list(map(search.cell, range(len(policy.maps))))}


class _Scanning(_Voting):
    """Reads tiles that overlap by half. The state is the log-belief."""

    def start(self, batch: int) -> Tensor:
        return self.tally.bias.log_softmax(dim=-1).expand(batch, -1)

    def update(self, state: Tensor, glimpses: Tensor, positions: Tensor) -> Tensor:
        return torch.stack(list(map(self._scanned, glimpses)))

    def log_belief(self, state: Tensor) -> Tensor:
        return state

    def _scanned(self, scene: Tensor) -> Tensor:
        patch, step = self.patch, self.patch // 2
        tiles = pad(scene, (0, 0, *[step] * 4)).unfold(0, patch, step).unfold(1, patch, step).movedim(2, -1)
        cells = torch.cartesian_prod(*(torch.arange(count, device=scene.device) for count in tiles.shape[:2]))
        votes, varied = scene.new_zeros(len(cells), len(self.tally.bias)), 0
        for rows in torch.arange(len(cells)).split(256):
            some = tiles[cells[rows, 0], cells[rows, 1]]
            if (is_varied := (some != some[:, :1, :1]).flatten(1).any(dim=1).cpu()).any():
                votes[rows[is_varied]] = self.reader(some[is_varied])
            varied += int(is_varied.sum())
        voting = votes.sum(dim=-1, keepdim=True)
        votes = votes / (voting + max(1, varied / _MINED) * (1 - voting).clamp(min=0))
        scores, order = votes.amax(dim=-1).topk(min(len(votes), 25 * _KEPT))
        best = order[best_apart(scores, cells[order] * step, _KEPT, step)]
        kept = pad(cells[best] * step, (1, 0)).cpu().numpy(), votes[best].cpu().numpy()
        return scene.new_tensor(first_belief(self.tally.by_name(), *kept, patch, math.inf))


class Zoom(_Retired):
    space_class = Pyramid

    def build(self) -> None:
        self.policy = maps = _Maps(self, self.sensor.space)
        self.observer = _Searching(self, maps)


class Scan(_Retired):
    space_class = Scanned

    def build(self) -> None:
        self.observer, self.policy = _Scanning(self), RandomPolicy(self.sensor.space)
        self.proposer = _Maps(self, Scanned.model_validate(self.sensor.space).proposals)


class Downscale(_Retired):
    def build(self) -> None:
        self.observer = MapObserver(self.sensor.channels, self.settings.width, self.classes)
        self.policy = RandomPolicy(self.sensor.space)
