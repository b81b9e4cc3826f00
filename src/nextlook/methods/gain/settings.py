"""The settings of `gain`, and its size and regularisation from the budget and the data.

Rates are nominal and never measured, so that one command builds the same model on every machine.
"""

import math
from dataclasses import dataclass
from typing import Any

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from nextlook.core.geometry import Geometry
from nextlook.methods.base import Settings, Workload
from nextlook.methods.presets import backbone_training


class GainSettings(Settings):
    """The settings of `gain`. Its preset chooses those without a default.

    The networks' sizes follow the budget and the number of images. With seven glimpses, they grow from 6
    minutes and 5,000 images on, and again from 27 minutes and 20,000. A budget in epochs counts by its
    glimpses: 10 and 25 million. Those minutes are of two cores, so on a GPU give the budget in epochs.
    `--preset paper` only lengthens the default budget.

    Many passes let a model memorise its glimpses. So from 30 passes to 120, `weight_decay` rises from 0.05 to
    0.2, `shift` from 1/32 to 1/16, `jitter` (for three channels) from 0 to 0.25, and `distillation` from 0 to
    0.5. A frozen backbone's features are memorised sooner still, so with one, `exploration` is 0.8,
    `distillation` 0.5, and `weight_decay` from 0.2 to 3, more for fewer images.

    The loss has three terms. `cross_entropy` is that of the label, after each glimpse. `gain_error` is the
    squared error of the map, at each position taken, against KL(belief after ‖ belief before).
    `thumbnail_error` is that of a 4×4 picture of the whole scene, which only training predicts.

    Attributes:
        filters, encoder_width: The encoder's convolutions, and its dense layer.
        features, hidden, policy_width: The widths of the pooled state, its summary, and the gain head.
        knot_spacing: The position code and the map are learned at knots so many canvas pixels apart, and
            interpolated cubically. By default it is the most of the stride, half a glimpse and a seventh of
            the positions' span. A side has at most 16 knots.
        planning: The weight, up to 1, of what later glimpses gain. A second map learns that by Q-learning.
        random_share: The first part of the budget, in which all glimpses are random.
        exploration: The share of random glimpses after that.
        late_emphasis: The label's loss after glimpse t is weighted by t to this power.
        distillation: The share of each earlier step's target that is the last step's belief.
        gain_weight, thumbnail_weight: The weights of those terms.
    """

    filters: tuple[PositiveInt, ...]
    encoder_width: PositiveInt
    features: PositiveInt
    hidden: PositiveInt
    policy_width: PositiveInt
    knot_spacing: PositiveInt
    planning: float = Field(default=0.0, ge=0, le=1)
    random_share: float = Field(default=0.05, ge=0, lt=1)
    exploration: float = Field(default=0.2, gt=0, le=1)
    late_emphasis: NonNegativeFloat = 0.5
    gain_weight: PositiveFloat = 3.0
    distillation: float = Field(default=0.0, ge=0, le=1)
    thumbnail_weight: NonNegativeFloat = 1.0


_FEW_IMAGES = 2_000  # below this, smaller batches keep an epoch at several updates
_PASSES_TO_MEMORISE = 30, 120  # regularisation rises from the first to the second
_MOST_KNOT_INTERVALS = 7


@dataclass(frozen=True)
class _Size:
    glimpses_per_second: int  # in training, on two cores
    fewest_glimpses: int  # that training must take for this size to beat the one before
    fewest_images: int
    settings: dict[str, Any]


def _layers(
    filters: tuple[int, ...], encoder: int, features: int, hidden: int, policy: int
) -> dict[str, Any]:
    return {
        "filters": filters,
        "encoder_width": encoder,
        "features": features,
        "hidden": hidden,
        "policy_width": policy,
    }


_SIZES = (
    _Size(45_000, 0, 0, _layers((24,), 96, 256, 128, 64)),
    _Size(28_000, 10_000_000, 5_000, _layers((48,), 128, 384, 192, 128)),
    _Size(
        16_000,
        25_000_000,
        20_000,
        _layers((64, 96), 192, 640, 256, 128) | {"batch_size": 512, "learning_rate": 6e-3},
    ),
)
# Cached features are soon memorised, and a model that is sure of every label has no gains left to learn from.
_WITH_BACKBONE = _layers((), 1, 256, 128, 64) | {
    "learning_rate": 2e-3,
    "exploration": 0.8,
    "distillation": 0.5,
}


def preset(workload: Workload) -> dict[str, Any]:
    """The presets differ only in their default budgets, which the workload already holds."""
    if workload.has_backbone:
        return {
            **_WITH_BACKBONE,
            **backbone_training(workload),
            "weight_decay": round(min(3, max(0.2, 4_000 / workload.images)), 2),
            "knot_spacing": _knot_spacing(workload.geometry),
        }
    size = [
        size
        for size in _SIZES
        if _glimpses(workload, size) >= size.fewest_glimpses and workload.images >= size.fewest_images
    ][-1]
    passes = _glimpses(workload, size) / (workload.steps * workload.images)
    low, high = _PASSES_TO_MEMORISE
    risk = round(min(1, max(0, math.log(passes / low, high / low))), 1)
    return {
        "knot_spacing": _knot_spacing(workload.geometry),
        "learning_rate": 8e-3,
        "hold": 0.4,
        "weight_decay": round(0.05 + 0.15 * risk, 3),
        "shift": 1 / 16 if risk > 0.5 else 1 / 32,
        "jitter": 0.25 * risk if workload.channels == 3 else 0.0,  # other channels are often measurements
        "distillation": 0.5 * risk,
        **size.settings,
        **({"batch_size": 64, "learning_rate": 4e-3} if workload.images < _FEW_IMAGES else {}),
    }


def _knot_spacing(geometry: Geometry) -> int:
    span = max(geometry.height, geometry.width) - geometry.glimpse
    return max(geometry.stride, geometry.glimpse // 2, math.ceil(span / _MOST_KNOT_INTERVALS))


def _glimpses(workload: Workload, size: _Size) -> float:
    """How many the budget trains on."""
    return workload.steps * workload.images_seen(60 * size.glimpses_per_second / workload.steps)
