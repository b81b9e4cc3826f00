"""`rbm`, put together."""

from functools import partial
from textwrap import shorten
from typing import Any

from torch import Tensor

from nextlook.core.geometry import Grid
from nextlook.core.policies import FixedPolicy
from nextlook.errors import UsageError
from nextlook.methods.base import Method, Stage, Workload
from nextlook.methods.layout import Preset
from nextlook.methods.rbm.controller import Controller, untrained_scorer
from nextlook.methods.rbm.inputs import Preprocessor
from nextlook.methods.rbm.losses import RbmLosses
from nextlook.methods.rbm.machine import ThirdOrderRbm
from nextlook.methods.rbm.settings import PRESETS, RbmSettings

_MOST_CONTROLLED_POSITIONS = 4_096  # the controller has a weight for each pair of them


class Rbm(Method):
    settings_class = RbmSettings
    takes_scales = True

    settings: RbmSettings
    observer: ThirdOrderRbm
    policy: Controller | FixedPolicy

    @classmethod
    def preset(cls, name: Preset, workload: Workload) -> dict[str, Any]:
        return dict(PRESETS[name])

    def build(self) -> None:
        settings, geometry = self.settings, self.sensor.geometry
        self.observer = ThirdOrderRbm(settings, self.sensor, self.classes)
        if settings.fixations:
            _check_on_grid(settings.fixations, self.observer.grid)
            self.policy = FixedPolicy(settings.fixations)
            return
        if geometry.positions > _MOST_CONTROLLED_POSITIONS:
            raise UsageError(
                f"The grid has {geometry.positions:,} positions, and the limit for 'rbm' is "
                f"{_MOST_CONTROLLED_POSITIONS:,}. Raise --stride or lower --size."
            )
        self.policy = Controller(
            geometry, untrained_scorer(settings.hidden, geometry.positions), settings.first
        )

    def stages(self) -> list[Stage]:
        settings, machine, policy = self.settings, self.observer, self.policy
        if (fixed := len(settings.fixations)) not in (0, self.steps):
            raise UsageError(f"There are {fixed} 'fixations' for {self.steps} steps. Give --steps {fixed}.")
        losses = RbmLosses(machine, policy, settings, self.steps)
        rates: dict[Tensor, float] = {machine.gate_logits: settings.gate_multiple}
        rates |= dict.fromkeys(policy.parameters(), settings.controller_rate / settings.learning_rate)
        # The hybrid cost trains only the last belief, so the earlier ones must not pick the weights.
        joint = Stage("joint", losses.joint, self, rates=rates, judged_steps=slice(-1, None))
        if not isinstance(machine.front, Preprocessor):
            return [joint]
        layer, multiple = machine.front.pretrained, settings.pretraining_rate / settings.learning_rate
        loss, rates = partial(losses.pretraining, machine.front), dict.fromkeys(layer.parameters(), multiple)
        return [Stage("pretraining", loss, layer, share=settings.pretraining_share, rates=rates), joint]


def _check_on_grid(fixations: tuple[tuple[int, int], ...], grid: Grid) -> None:
    tops, lefts = grid.tops.tolist(), grid.lefts.tolist()
    for top, left in fixations:
        if top not in tops or left not in lefts:
            raise UsageError(
                f"The fixation [{top}, {left}] is not on the grid, whose tops are {shorten(str(tops), 60)} "
                f"and whose lefts are {shorten(str(lefts), 60)}. Move it, or change --stride."
            )
