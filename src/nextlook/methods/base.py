"""What a method is: parts for the loop, and stages for the trainer."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeVar

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from nextlook.core.geometry import Geometry, Grid
from nextlook.core.interfaces import Agent, First, Policy, Sensor
from nextlook.core.schema import Schema
from nextlook.core.seeds import Seeds

Preset = Literal["cpu", "paper"]


class Settings(Schema):
    """What every method's settings hold. docs/training.md describes them."""

    batch_size: int = Field(256, ge=2)  # batch normalisation needs two
    optimiser: Literal["adam", "muon", "sgd"] = "muon"
    learning_rate: PositiveFloat = 3e-3
    weight_decay: NonNegativeFloat = 0.05
    schedule: Literal["linear", "plateau", "constant"] = "linear"
    hold: float = Field(0.0, ge=0, le=0.9)  # the share of a linear schedule that stays at the full rate
    gradient_norm: NonNegativeFloat = 10.0  # the most; 0 for no clipping
    averaging: float = Field(0.0, ge=0, lt=1)  # the decay of the weights' average, each batch; 0 for none
    validate_every: PositiveInt = 1  # epochs
    patience: NonNegativeInt = 0  # epochs without a better validation that end the run; 0 for never
    shift: float = Field(1 / 32, ge=0, le=0.5)  # of each side
    flip: bool = False
    jitter: float = Field(0.0, ge=0, lt=1)
    feature_dropout: float = Field(0.0, ge=0, lt=1)  # of a backbone's features
    enough_epochs: NonNegativeInt = 0  # after which a budget in minutes is left unspent; 0 for never
    first: First = "random"


EXPAC_PAPER_TRAINING = {  # its appendix B, which its baselines follow too
    "batch_size": 64,
    "optimiser": "adam",
    "learning_rate": 1e-3,
    "weight_decay": 0.0,
    "schedule": "plateau",
}


@dataclass(frozen=True)
class Workload:
    """What a preset may fit itself to. The run ends when either budget is spent."""

    geometry: Geometry
    steps: int
    channels: int
    classes: int
    images: int  # to train on
    minutes: float | None
    epochs: int | None
    has_backbone: bool = False


def backbone_training(workload: Workload) -> dict[str, Any]:
    """Learning from cached features is quick, and validation, which runs the backbone, is not."""
    return {
        "batch_size": 64,
        "shift": 0,
        "jitter": 0,
        "feature_dropout": 0.5,
        "enough_epochs": min(300, max(20, 12_000 // workload.images)),
        "validate_every": 1_000,
    }


@dataclass(frozen=True)
class CachedGlimpses:
    """A backbone's features at the only positions where training can look at each image."""

    positions: Tensor  # (batch, cached, 2)
    glimpses: Tensor  # (batch, cached, features)
    dropout: float


@dataclass(frozen=True)
class Batch:
    """Whole training images, and the only source of randomness that a loss may use."""

    canvases: Tensor  # (batch, height, width, channels), augmented and normalised; empty if `encoded`
    labels: Tensor  # (batch,)
    generator: torch.Generator  # on the CPU, so that draws are the same on every device
    progress: float = 0.0  # the fraction of the stage that is spent
    encoded: CachedGlimpses | None = None

    def glimpses(self, sensor: Sensor, positions: Tensor) -> Tensor:
        """(batch, n, ...) at positions (batch, n, 2)."""
        if (encoded := self.encoded) is None:
            return sensor.cut(self.canvases, positions)
        slots = (positions[:, :, None] == encoded.positions[:, None]).all(dim=-1).int().argmax(dim=-1)
        glimpses = encoded.glimpses.take_along_dim(slots[..., None], dim=1)
        return glimpses * (self.uniform(*glimpses.shape[1:]) >= encoded.dropout) / (1 - encoded.dropout)

    def among_available(self, scores: Tensor, grid: Grid) -> Tensor:
        """Scores (batch, cells), with −inf wherever `glimpses` cannot look."""
        return (
            scores if self.encoded is None else scores.where(grid.visited(self.encoded.positions), -math.inf)
        )

    def seeds(self) -> Seeds:
        return torch.randint(2**62, (len(self.labels),), generator=self.generator).numpy().astype(np.uint64)

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(len(self.labels), *shape, generator=self.generator).to(self.labels.device)

    def random_positions(self, grid: Grid, count: int) -> Tensor:
        """(batch, count, 2), without revisits."""
        return grid.positions[self.among_available(self.uniform(len(grid)), grid).topk(count).indices]

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(len(self.labels), *shape, generator=self.generator).to(self.labels.device)


@dataclass(frozen=True)
class Loss:
    total: Tensor  # the scalar to minimise
    terms: Mapping[str, Tensor]  # scalars for the metrics file


@dataclass(frozen=True)
class Stage:
    """A share of the budget that is spent on one loss."""

    name: str
    share: float
    loss: Callable[[Batch], Loss]
    trains: nn.Module  # everything outside it is frozen
    validation_policy: Policy
    rates: Mapping[Tensor, float] = field(default_factory=dict)  # for some parameters, a multiple of the rate
    # The steps whose validation picks the weights.
    judged_steps: slice = field(default_factory=lambda: slice(None))
    rate: float = 1.0  # its multiple of the learning rate


SettingsT = TypeVar("SettingsT", bound=Settings)


@dataclass(frozen=True)
class Method(Generic[SettingsT]):
    settings: type[SettingsT]
    # (preset, workload) to the settings that differ from the class's defaults.
    preset: Callable[[Preset, Workload], dict[str, Any]]
    # (settings, sensor, classes) to untrained parts.
    build: Callable[[SettingsT, Sensor, int], Agent]
    # (settings, agent, steps) to the stages, in order.
    stages: Callable[[SettingsT, Agent, int], list[Stage]]
    # Presets whose default stride is not half a glimpse.
    strides: Mapping[Preset, int]
    takes_scales: bool = False
    takes_backbone: bool = False  # so its losses see images only through `Batch.glimpses`
    reads_whole: bool = False  # in one step, so the options about glimpses do not apply
