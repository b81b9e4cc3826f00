"""`ram`, `gram` and `random`, put together."""

from nextlook.core.geometry import Geometry
from nextlook.core.interfaces import Agent, Sensor
from nextlook.core.policies import RandomPolicy
from nextlook.methods.base import Method, Stage
from nextlook.methods.ram.losses import RandomLoss, ReinforceLoss
from nextlook.methods.ram.policy import GaussianPolicy, GistController, StateController
from nextlook.methods.ram.settings import (
    GramSettings,
    RamSettings,
    RandomSettings,
    ReinforceSettings,
    random_preset,
    reinforce_preset,
)
from nextlook.methods.recurrent import build_observer
from nextlook.nn.recurrent import RecurrentObserver
from nextlook.sensors.patch import PatchSensor, WholeSensor


def build_ram(settings: RamSettings, sensor: Sensor, classes: int) -> Agent:
    observer = build_observer(settings, sensor, classes)
    controller = StateController(settings.hidden, settings.policy_width, settings.shared_gradient)
    return Agent(sensor, observer, GaussianPolicy(sensor.geometry, controller, settings.first))


def build_gram(settings: GramSettings, sensor: Sensor, classes: int) -> Agent:
    assert isinstance(sensor, PatchSensor)
    observer, geometry = build_observer(settings, sensor, classes), sensor.geometry
    scale = min(1, settings.gist / max(geometry.height, geometry.width))
    coarse = Geometry.of_whole(*(max(1, round(scale * side)) for side in (geometry.height, geometry.width)))
    gist = WholeSensor(coarse, sensor.preprocessing)
    controller = GistController(settings.hidden, settings.policy_width, gist)
    return Agent(sensor, observer, GaussianPolicy(geometry, controller, settings.first))


def build_random(settings: RandomSettings, sensor: Sensor, classes: int) -> Agent:
    return Agent(sensor, build_observer(settings, sensor, classes), RandomPolicy(sensor.geometry))


def reinforce_stages(settings: ReinforceSettings, agent: Agent, steps: int) -> list[Stage]:
    observer, policy = agent.observer, agent.policy
    assert isinstance(observer, RecurrentObserver)
    assert isinstance(policy, GaussianPolicy)
    return [
        Stage("joint", 1.0, ReinforceLoss(agent.sensor, observer, policy, settings, steps), agent, policy)
    ]


def random_stages(_: RandomSettings, agent: Agent, steps: int) -> list[Stage]:
    observer, policy = agent.observer, agent.policy
    assert isinstance(observer, RecurrentObserver)
    assert isinstance(policy, RandomPolicy)
    return [Stage("classifier", 1.0, RandomLoss(agent.sensor, observer, policy.grid, steps), agent, policy)]


RAM = Method(RamSettings, reinforce_preset, build_ram, reinforce_stages, strides={}, takes_scales=True)
GRAM = Method(GramSettings, reinforce_preset, build_gram, reinforce_stages, strides={}, takes_scales=True)
RANDOM = Method(
    RandomSettings,
    random_preset,
    build_random,
    random_stages,
    strides={},
    takes_scales=True,
    takes_backbone=True,
)
