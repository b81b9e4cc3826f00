"""`gain`, put together.

The design rests on single runs of a prototype on CIFAR-10, in which repeats differ by 0.5 to 1.6 points. Only
the worth of shifts, 4 points, is beyond doubt. These each gave 1 to 2 points: pooling by the maximum and not
the sum; a position code that scales, with a rectifier after it; max pooling and no batch normalisation in the
encoder; layer normalisation of the state; Muon, at a high rate; and with few images, colour jitter, weight
decay and distillation. Holding the rate, longer steps for the position code, the thumbnail and the emphasis
on late steps each gave under a point.

It has no extra candidates for the gain head, loss on single glimpses, whitening, GELU, whole-image teacher,
weight averaging or label smoothing, since none of those gains anything. Rotation, shear and zoom do harm.
`torch.compile` slows training on a CPU by a fifth, and so does one pass over all steps after playing without
gradients.
"""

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
