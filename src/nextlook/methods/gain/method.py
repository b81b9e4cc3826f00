"""`gain`, put together."""

from typing import Any

from torch import nn

from nextlook.core.interfaces import Observer, Policy
from nextlook.methods.base import Method, Stage, Workload
from nextlook.methods.gain.fused import MOST_CELLS, fused
from nextlook.methods.gain.loss import THUMBNAIL_SIDE, GainLoss
from nextlook.methods.gain.observer import PoolingObserver
from nextlook.methods.gain.policy import GainHead, LearnedGainPolicy
from nextlook.methods.gain.settings import GainSettings, preset
from nextlook.methods.layout import Preset


class Gain(Method):
    settings_class = GainSettings
    takes_scales = takes_backbone = takes_any_task = True

    settings: GainSettings
    observer: PoolingObserver
    policy: LearnedGainPolicy

    @classmethod
    def preset(cls, name: Preset, workload: Workload) -> dict[str, Any]:
        return preset(workload)

    def build(self) -> None:
        settings, geometry = self.settings, self.sensor.geometry
        self.observer = PoolingObserver(settings, self.sensor, self.classes)
        head = GainHead(settings, geometry, self.classes)
        self.policy = LearnedGainPolicy(geometry, head, settings.planning, settings.first)
        # Only training uses it, but checkpoints must hold it.
        self.thumbnail = nn.Linear(settings.hidden, THUMBNAIL_SIDE**2 * self.sensor.channels)

    def _fused(self, policy: Policy) -> tuple[Observer, Policy] | None:
        if type(self) is not Gain or type(policy) is not LearnedGainPolicy or len(policy.grid) > MOST_CELLS:
            return None
        return fused(self.observer, policy)

    def stages(self) -> list[Stage]:
        loss = GainLoss(self.observer, self.policy, self.thumbnail, self.settings, self.steps, self.task.loss)
        return [Stage("joint", loss, self)]
