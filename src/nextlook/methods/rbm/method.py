"""`rbm`, put together."""

from torch import Tensor

from nextlook.core.geometry import Grid
from nextlook.core.interfaces import Agent, Sensor
from nextlook.core.policies import FixedPolicy
from nextlook.errors import UsageError, listed
from nextlook.methods.base import Method, Stage
from nextlook.methods.rbm.controller import Controller, untrained_scorer
from nextlook.methods.rbm.inputs import Preprocessor
from nextlook.methods.rbm.losses import RbmLosses
from nextlook.methods.rbm.machine import ThirdOrderRbm
from nextlook.methods.rbm.settings import RbmSettings, preset

_MOST_CONTROLLED_POSITIONS = 4_096  # the controller has a weight for each pair of them


def build(settings: RbmSettings, sensor: Sensor, classes: int) -> Agent:
    geometry = sensor.geometry
    machine = ThirdOrderRbm(settings, sensor, classes)
    if settings.fixations:
        _check_on_grid(settings.fixations, machine.grid)
        return Agent(sensor, machine, FixedPolicy(settings.fixations))
    if geometry.positions > _MOST_CONTROLLED_POSITIONS:
        raise UsageError(
            f"The grid has {geometry.positions:,} positions, and the limit for 'rbm' is "
            f"{_MOST_CONTROLLED_POSITIONS:,}. Raise --stride or lower --size."
        )
    scorer = untrained_scorer(settings.hidden, geometry.positions)
    return Agent(sensor, machine, Controller(geometry, scorer, settings.first))


def stages(settings: RbmSettings, agent: Agent, steps: int) -> list[Stage]:
    machine, policy = agent.observer, agent.policy
    assert isinstance(machine, ThirdOrderRbm)
    if (fixed := len(settings.fixations)) not in (0, steps):
        raise UsageError(f"There are {fixed} 'fixations' for {steps} steps. Give --steps {fixed}.")
    losses = RbmLosses(agent.sensor, machine, policy, settings, steps)
    rates: dict[Tensor, float] = {machine.gate_logits: settings.gate_multiple}
    rates |= dict.fromkeys(policy.parameters(), settings.controller_rate / settings.learning_rate)
    before, share = [], 1.0
    if isinstance(machine.front, Preprocessor):
        layer, share = machine.front.pretrained, 1 - settings.pretraining_share
        multiple = settings.pretraining_rate / settings.learning_rate
        before = [
            Stage(
                "pretraining",
                1 - share,
                losses.pretraining,
                layer,
                policy,
                dict.fromkeys(layer.parameters(), multiple),
            )
        ]
    # The hybrid cost trains only the last belief, so the earlier ones must not pick the weights.
    return [*before, Stage("joint", share, losses.joint, agent, policy, rates, judged_steps=slice(-1, None))]


def _check_on_grid(fixations: tuple[tuple[int, int], ...], grid: Grid) -> None:
    tops, lefts = grid.tops.tolist(), grid.lefts.tolist()
    for top, left in fixations:
        if top not in tops or left not in lefts:
            raise UsageError(
                f"The fixation [{top}, {left}] is not on the grid, whose tops are {listed(tops, 12)} and "
                f"whose lefts are {listed(lefts, 12)}. Move it, or change --stride."
            )


RBM = Method(RbmSettings, preset, build, stages, strides={}, takes_scales=True)
