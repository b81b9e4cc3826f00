"""`expac` and `expac-pixels`, put together.

For speed, only visited glimpses are encoded, and the flow runs only from noise to sample, which takes one
pass. The decoder, which is most of the arithmetic, uses `SmallConvolution`, whose relative error is about
2e-5. The look-ahead runs in chunks whose largest tensor is about 4 MB, and convolutions run channels-last.
"""

import math
from typing import Any, ClassVar

from torch import Tensor, nn

from nextlook.core.geometry import Grid
from nextlook.core.policies import RandomPolicy
from nextlook.core.space import Space
from nextlook.errors import UsageError
from nextlook.methods.base import Method, Stage, Workload
from nextlook.methods.expac.content import Content, FeatureContent, PixelContent
from nextlook.methods.expac.decoders import DECODERS
from nextlook.methods.expac.guide import Guide
from nextlook.methods.expac.losses import ExpacLosses
from nextlook.methods.expac.neural_process import SceneEncoder
from nextlook.methods.expac.policy import SampledGainPolicy
from nextlook.methods.expac.posterior import FlowPosterior, LocalPosterior
from nextlook.methods.expac.settings import ExpacSettings, feature_preset, pixel_preset
from nextlook.methods.layout import LayoutOptions, Preset, Survey
from nextlook.methods.recurrent import build_observer
from nextlook.nn.recurrent import MaximumObserver, RecurrentObserver, start_as_maximum, start_with_places

_MOST_PREDICTED_VALUES = 1 << 18  # training holds several copies for each step of each image in a batch


class Expac(Method):
    settings_class = ExpacSettings
    content: ClassVar[Content] = FeatureContent()

    settings: ExpacSettings
    observer: RecurrentObserver
    policy: SampledGainPolicy

    @classmethod
    def preset(cls, name: Preset, workload: Workload) -> dict[str, Any]:
        return feature_preset(name, workload)

    def build(self) -> None:
        settings, sensor = self.settings, self.sensor
        shape = self.content.shape(sensor, settings.features)
        if math.prod(shape) > _MOST_PREDICTED_VALUES:
            mend = "Lower --size" if self.content.is_picture else "Raise --stride or lower --size"
            raise UsageError(
                f"The model would predict {math.prod(shape):,} values at each step, "
                f"and the limit is {_MOST_PREDICTED_VALUES:,}. {mend}."
            )
        kind = MaximumObserver if settings.is_guided else RecurrentObserver
        self.observer = build_observer(settings, sensor, self.classes, kind)
        if settings.locality:
            start_with_places(self.observer, Grid(sensor.geometry), settings.locality)
        if settings.aggregator_start == "maximum" and not settings.is_guided:
            start_as_maximum(self.observer)
        if settings.decoder == "local" and self.content.is_picture:
            raise UsageError(
                "The 'local' decoder imagines features. For 'expac-pixels', choose 'mlp' or 'conv'."
            )
        posterior = (LocalPosterior if settings.decoder == "local" else FlowPosterior)(
            settings.hidden, settings.latents, settings.flow_layers, settings.flow_width, settings.flow_bins
        )
        decoder = DECODERS[settings.decoder](settings.latents, settings.decoder_width, shape)
        self.policy = SampledGainPolicy(sensor.geometry, self.content, posterior, decoder, settings.samples)
        if settings.objective != "partial-vae":
            self.policy.scene_encoder = SceneEncoder(settings, shape)  # only the losses use it
        sizes = settings.features, settings.guide_width, len(self.policy.grid)
        self.guide = Guide(*sizes) if settings.is_guided else None

    def stages(self) -> list[Stage]:
        settings, observer, policy = self.settings, self.observer, self.policy
        losses = ExpacLosses(observer, policy, policy.variant(samples=1), settings, self.steps, self.guide)
        random, own = RandomPolicy(self.sensor.space), policy.variant(samples=settings.validation_samples)
        rates: dict[Tensor, float] = {}
        if settings.aggregator_rate != 1 and not settings.is_guided:
            aggregator = nn.ModuleList([observer.from_state, observer.from_features, observer.state_norm])
            rates = dict.fromkeys(aggregator.parameters(), settings.aggregator_rate)
        every = [
            Stage(
                "classifier",
                losses.classifier,
                observer,
                share=settings.classifier_share,
                validation_policy=random,
            ),
            Stage("vae", losses.vae, policy, share=settings.vae_share, validation_policy=own),
            Stage("joint", losses.joint, self, validation_policy=own, rate=settings.joint_rate, rates=rates),
        ]
        return [stage for stage in every if stage.share > 0]


class ExpacPixels(Expac):
    content = PixelContent()

    @classmethod
    def preset(cls, name: Preset, workload: Workload) -> dict[str, Any]:
        return pixel_preset(name, workload)

    @classmethod
    def layout(cls, options: LayoutOptions, survey: Survey) -> tuple[Space, int]:
        _, steps = Expac.layout(options, survey)
        return options.grid(survey, stride=1 if options.preset == "paper" else None), steps
