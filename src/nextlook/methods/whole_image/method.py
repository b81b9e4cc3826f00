"""`cnn` and `soft-attention`, put together. An episode of theirs is a single read of everything."""

from typing import Any, ClassVar, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from nextlook.core.geometry import Geometry
from nextlook.core.interfaces import Observer
from nextlook.core.policies import RandomPolicy
from nextlook.core.space import Space
from nextlook.methods.base import Loss, Method, Settings, Stage, Workload
from nextlook.methods.batch import Batch
from nextlook.methods.layout import LayoutOptions, Preset, Survey
from nextlook.methods.presets import EXPAC_PAPER_TRAINING
from nextlook.methods.whole_image.networks import Cnn, SoftAttention, Trunk


class WholeImageSettings(Settings):
    """The settings of `cnn` and `soft-attention`. The defaults are the `cpu` preset.

    Both have stages of 3×3 convolutions with batch normalisation, and each stage halves the map. A canvas of
    more than 40 pixels is first halved by strided convolutions. `cnn` classifies the mean of the last map. In
    `soft-attention`, that mean weighs the places of the last two maps. Jetley et al. build on VGG, but
    sharing the CNN's layers keeps the two comparable.

    The EXPAC paper gives no sizes for these two, so those under `paper` are this project's choice.

    Attributes:
        widths: Those of the stages. `paper` has (128, 256, 512).
        depths: The convolutions in each stage's residual branch. `paper` has 2 in each.
        label_smoothing: That of the cross-entropy.
    """

    widths: tuple[PositiveInt, ...] = Field((32, 64, 128), min_length=1)
    depths: tuple[NonNegativeInt, ...] = (0, 1, 1)
    label_smoothing: float = Field(0.1, ge=0, lt=1)

    @model_validator(mode="after")
    def _has_a_depth_for_each_width(self) -> Self:
        if len(self.widths) != len(self.depths):
            raise ValueError("'widths' and 'depths' must be equally long.")
        return self


class WholeImageObserver(Observer):
    """The state is the logits (..., classes)."""

    def __init__(self, network: nn.Module, classes: int) -> None:
        super().__init__()
        self.network = network
        self.classes = classes

    def start(self, batch: int) -> Tensor:
        return next(self.parameters()).new_zeros(batch, self.classes)

    def update(self, state: Tensor, glimpses: Tensor, positions: Tensor) -> Tensor:
        return self.network(glimpses.flatten(0, -4)).view(*glimpses.shape[:-3], -1)

    def log_belief(self, state: Tensor) -> Tensor:
        return state.log_softmax(dim=-1)


class WholeCnn(Method):
    settings_class = WholeImageSettings
    takes_scales = (
        True  # and, like every option about glimpses, ignores them, so that `compare` can share those
    )
    network_class: ClassVar[type[Cnn | SoftAttention]] = Cnn

    settings: WholeImageSettings
    observer: WholeImageObserver

    @classmethod
    def preset(cls, name: Preset, workload: Workload) -> dict[str, Any]:
        if name == "cpu":
            return {"learning_rate": 6e-3}
        return {**EXPAC_PAPER_TRAINING, "widths": (128, 256, 512), "depths": (2, 2, 2)}

    @classmethod
    def layout(cls, options: LayoutOptions, survey: Survey) -> tuple[Space, int]:
        return Geometry.of_whole(*options.canvas(survey)), 1

    def build(self) -> None:
        settings, geometry = self.settings, self.sensor.geometry
        trunk = Trunk(max(geometry.canvas), self.sensor.channels, settings.widths, settings.depths)
        self.observer = WholeImageObserver(
            self.network_class(trunk, settings.widths, self.classes), self.classes
        )
        self.policy = RandomPolicy(geometry)  # there is one position to choose from

    def stages(self) -> list[Stage]:
        return [Stage("classifier", self._loss, self)]

    def _loss(self, batch: Batch) -> Loss:
        logits = self.observer.network(batch.whole())
        smoothed = cross_entropy(logits, batch.labels, label_smoothing=self.settings.label_smoothing)
        return Loss(smoothed, {"cross_entropy": smoothed})


class WholeSoftAttention(WholeCnn):
    network_class = SoftAttention
