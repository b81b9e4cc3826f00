"""`cnn` and `soft-attention`, put together. An episode of theirs is a single read of everything."""

from functools import partial
from typing import Any, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from nextlook.core.interfaces import Agent, Observer, Sensor
from nextlook.core.policies import RandomPolicy
from nextlook.methods.base import EXPAC_PAPER_TRAINING, Batch, Loss, Method, Preset, Settings, Stage, Workload
from nextlook.methods.whole_image.networks import Cnn, SoftAttention, Trunk


class WholeImageSettings(Settings):
    """The defaults are the `cpu` preset. docs/baselines.md describes them."""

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


def preset(name: Preset, _: Workload) -> dict[str, Any]:
    if name == "cpu":
        return {"learning_rate": 6e-3}
    return {**EXPAC_PAPER_TRAINING, "widths": (128, 256, 512), "depths": (2, 2, 2)}


def build(
    kind: type[Cnn | SoftAttention], settings: WholeImageSettings, sensor: Sensor, classes: int
) -> Agent:
    geometry = sensor.geometry
    trunk = Trunk(max(geometry.height, geometry.width), sensor.channels, settings.widths, settings.depths)
    observer = WholeImageObserver(kind(trunk, settings.widths, classes), classes)
    return Agent(sensor, observer, RandomPolicy(geometry))  # there is one position to choose from


def stages(settings: WholeImageSettings, agent: Agent, _: int) -> list[Stage]:
    network = agent.observer.get_submodule("network")

    def loss(batch: Batch) -> Loss:
        smoothed = cross_entropy(
            network(batch.canvases), batch.labels, label_smoothing=settings.label_smoothing
        )
        return Loss(smoothed, {"cross_entropy": smoothed})

    return [Stage("classifier", 1.0, loss, agent, agent.policy)]


CNN = Method(WholeImageSettings, preset, partial(build, Cnn), stages, strides={}, reads_whole=True)
SOFT_ATTENTION = Method(
    WholeImageSettings, preset, partial(build, SoftAttention), stages, strides={}, reads_whole=True
)
