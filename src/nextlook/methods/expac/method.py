"""`expac` and `expac-pixels`, put together."""

import math
from functools import partial

from nextlook.core.interfaces import Agent, Sensor
from nextlook.core.policies import RandomPolicy
from nextlook.errors import UsageError
from nextlook.methods.base import Method, Stage
from nextlook.methods.expac.content import Content, FeatureContent, PixelContent
from nextlook.methods.expac.decoders import DECODERS
from nextlook.methods.expac.losses import ExpacLosses
from nextlook.methods.expac.neural_process import SceneEncoder
from nextlook.methods.expac.policy import SampledGainPolicy
from nextlook.methods.expac.posterior import FlowPosterior
from nextlook.methods.expac.settings import ExpacSettings, feature_preset, pixel_preset
from nextlook.methods.recurrent import build_observer
from nextlook.nn.recurrent import RecurrentObserver

_MOST_PREDICTED_VALUES = 1 << 18  # training holds several copies for each step of each image in a batch


def build(content: Content, settings: ExpacSettings, sensor: Sensor, classes: int) -> Agent:
    geometry, shape = sensor.geometry, content.shape(sensor, settings.features)
    if math.prod(shape) > _MOST_PREDICTED_VALUES:
        mend = "Lower --size" if content.is_picture else "Raise --stride or lower --size"
        raise UsageError(
            f"The model would predict {math.prod(shape):,} values at each step, "
            f"and the limit is {_MOST_PREDICTED_VALUES:,}. {mend}."
        )
    observer = build_observer(settings, sensor, classes)
    posterior = FlowPosterior(
        settings.hidden, settings.latents, settings.flow_layers, settings.flow_width, settings.flow_bins
    )
    decoder = DECODERS[settings.decoder](settings.latents, settings.decoder_width, shape)
    policy = SampledGainPolicy(geometry, content, posterior, decoder, settings.samples)
    if settings.objective != "partial-vae":
        policy.scene_encoder = SceneEncoder(settings, shape)  # only the losses use it
    return Agent(sensor, observer, policy)


def stages(settings: ExpacSettings, agent: Agent, steps: int) -> list[Stage]:
    observer, policy = agent.observer, agent.policy
    assert isinstance(observer, RecurrentObserver)
    assert isinstance(policy, SampledGainPolicy)
    losses = ExpacLosses(agent.sensor, observer, policy, policy.variant(samples=1), settings, steps)
    random = RandomPolicy(agent.sensor.geometry)
    own = policy.variant(samples=settings.validation_samples)
    joint_share = 1 - settings.classifier_share - settings.vae_share
    every = [
        Stage("classifier", settings.classifier_share, losses.classifier, observer, random),
        Stage("vae", settings.vae_share, losses.vae, policy, own),
        Stage("joint", joint_share, losses.joint, agent, own, rate=settings.joint_rate),
    ]
    return [stage for stage in every if stage.share > 0]


EXPAC = Method(ExpacSettings, feature_preset, partial(build, FeatureContent()), stages, strides={})
EXPAC_PIXELS = Method(
    ExpacSettings, pixel_preset, partial(build, PixelContent()), stages, strides={"paper": 1}
)
