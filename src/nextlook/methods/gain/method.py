"""`gain`, put together."""

from torch import nn

from nextlook.core.interfaces import Agent, Sensor
from nextlook.methods.base import Method, Stage
from nextlook.methods.gain.loss import THUMBNAIL_SIDE, GainLoss
from nextlook.methods.gain.observer import PoolingObserver
from nextlook.methods.gain.policy import GainHead, LearnedGainPolicy
from nextlook.methods.gain.settings import GainSettings, preset


def build(settings: GainSettings, sensor: Sensor, classes: int) -> Agent:
    geometry = sensor.geometry
    observer = PoolingObserver(settings, sensor, classes)
    head = GainHead(settings, geometry, classes)
    agent = Agent(sensor, observer, LearnedGainPolicy(geometry, head, settings.planning, settings.first))
    # Only training uses it, but checkpoints must hold it.
    agent.thumbnail = nn.Linear(settings.hidden, THUMBNAIL_SIDE**2 * sensor.channels)
    return agent


def stages(settings: GainSettings, agent: Agent, steps: int) -> list[Stage]:
    observer, policy = agent.observer, agent.policy
    assert isinstance(observer, PoolingObserver)
    assert isinstance(policy, LearnedGainPolicy)
    loss = GainLoss(agent.sensor, observer, policy, agent.get_submodule("thumbnail"), settings, steps)
    return [Stage("joint", 1.0, loss, agent, policy)]


GAIN = Method(GainSettings, preset, build, stages, strides={}, takes_scales=True, takes_backbone=True)
