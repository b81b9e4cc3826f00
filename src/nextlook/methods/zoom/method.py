"""`zoom`, put together."""

from typing import Any

from torch import nn

from nextlook.core.pyramid import Pyramid
from nextlook.core.space import Space
from nextlook.methods.base import Method, Stage, Workload
from nextlook.methods.layout import LayoutOptions, Preset, Survey
from nextlook.methods.zoom.losses import NatsLoss, SearchLoss
from nextlook.methods.zoom.observer import VotingObserver
from nextlook.methods.zoom.policy import Descent
from nextlook.methods.zoom.settings import ZoomSettings, preset, pyramid_for
from nextlook.sensors.pyramid import PyramidSensor

NATS_RATE = 7.5  # a multiple of the learning rate, for a short stage with few parameters


class Zoom(Method):
    settings_class = ZoomSettings
    space_class = Pyramid
    owns_backbone = takes_boxes = True

    settings: ZoomSettings
    sensor: PyramidSensor
    observer: VotingObserver
    policy: Descent

    @classmethod
    def preset(cls, name: Preset, workload: Workload) -> dict[str, Any]:
        return preset(workload)

    @classmethod
    def layout(cls, options: LayoutOptions, survey: Survey) -> tuple[Space, int]:
        return pyramid_for(options, survey)

    def build(self) -> None:
        self.observer = VotingObserver(self.sensor, self.settings, self.classes)
        self.policy = Descent(self.sensor, self.settings, self.steps)

    def stages(self) -> list[Stage]:
        observer, policy = self.observer, self.policy
        return [
            Stage(
                "search",
                SearchLoss(observer, policy, self.settings),
                self,
                share=1 - self.settings.nats_share,
            ),
            Stage(
                "nats",
                NatsLoss(observer, policy),
                nn.ModuleList([observer.tally, policy.scale]),
                rate=NATS_RATE,
                judged_steps=slice(-1, None),
            ),
        ]
