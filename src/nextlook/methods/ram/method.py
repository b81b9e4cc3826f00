"""`ram`, `gram` and `random`, put together.

RAM is from "Recurrent Models of Visual Attention" (Mnih et al. 2014, https://arxiv.org/abs/1406.6247).
"""

from abc import abstractmethod
from typing import Any

from nextlook.core.geometry import Geometry, Grid
from nextlook.core.policies import RandomPolicy
from nextlook.methods.base import Method, Stage, Workload
from nextlook.methods.layout import Preset
from nextlook.methods.ram.losses import RandomLoss, ReinforceLoss
from nextlook.methods.ram.policy import Controller, GaussianPolicy, GistController, StateController
from nextlook.methods.ram.settings import (
    GramSettings,
    RamSettings,
    RandomSettings,
    ReinforceSettings,
    random_preset,
)
from nextlook.methods.recurrent import build_observer
from nextlook.nn.recurrent import RecurrentObserver


class RandomGlimpses(Method):
    settings_class = RandomSettings
    takes_scales = takes_backbone = True

    settings: RandomSettings
    observer: RecurrentObserver

    @classmethod
    def preset(cls, name: Preset, workload: Workload) -> dict[str, Any]:
        return random_preset(name, workload)

    def build(self) -> None:
        self.observer = build_observer(self.settings, self.sensor, self.classes)
        self.policy = RandomPolicy(self.sensor.space)
        self.grid = Grid(self.sensor.geometry)

    def stages(self) -> list[Stage]:
        return [Stage("classifier", RandomLoss(self.observer, self.grid, self.steps), self)]


class _Reinforced(Method):
    takes_scales = True

    settings: ReinforceSettings
    observer: RecurrentObserver
    policy: GaussianPolicy

    @classmethod
    def preset(cls, name: Preset, workload: Workload) -> dict[str, Any]:
        mnihs = {"reward": "correct", "discount": 1.0} if name == "paper" else {}
        return random_preset(name, workload) | mnihs

    def build(self) -> None:
        self.observer = build_observer(self.settings, self.sensor, self.classes)
        self.policy = GaussianPolicy(self.sensor.geometry, self._controller(), self.settings.first)

    def stages(self) -> list[Stage]:
        return [Stage("joint", ReinforceLoss(self.observer, self.policy, self.settings, self.steps), self)]

    @abstractmethod
    def _controller(self) -> Controller: ...


class Ram(_Reinforced):
    settings_class = RamSettings
    settings: RamSettings

    def _controller(self) -> Controller:
        return StateController(
            self.settings.hidden, self.settings.policy_width, self.settings.shared_gradient
        )


class Gram(_Reinforced):
    settings_class = GramSettings
    settings: GramSettings

    def _controller(self) -> Controller:
        settings, canvas = self.settings, self.sensor.geometry.canvas
        scale = min(1, settings.gist / max(canvas))
        coarse = Geometry.of_whole(*(max(1, round(scale * side)) for side in canvas))
        return GistController(
            settings.hidden, settings.policy_width, self.sensor_for(coarse, self.sensor.preprocessing)
        )
