"""What a user asks of a model's space, and the grid that follows from it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, PositiveInt, model_validator

from nextlook.core.boxes import Box
from nextlook.core.geometry import MAX_SCALES, Geometry
from nextlook.core.retina import MAX_HEXAGONS, disc_pixels
from nextlook.core.schema import Schema

Preset = Literal["cpu", "paper"]

GRID_STEPS = 7

_STANDARD_GLIMPSE = 8
_DEFAULT_SIDE = 128  # what two cores can train on
_DEFAULT_SIDE_WITH_BACKBONE = 224
_MAX_CANVAS_PIXELS = 1 << 24
_HEXAGONS = 60  # as in Larochelle and Hinton 2010


@dataclass(frozen=True)
class Survey:
    """What is known of the training scenes before any is kept. `LayoutOptions` has an example."""

    sizes: Sequence[tuple[int, int]]  # the heights and widths of a sample
    boxes: Sequence[Box] = ()  # all that the user gave
    empty_class: str | None = (
        None  # one whose scenes seem to hold no evidence, such as the only one without a box
    )


class LayoutOptions(Schema):
    """The options of `train` that `Method.layout` goes by, as they were given: `None` is left to it.

    >>> LayoutOptions(glimpse=12).grid(Survey([(60, 80), (64, 80), (60, 90)])).describe(steps=7)
    '7 glimpses of 12×12 at stride 6 on a 60×80 canvas'
    """

    preset: Preset = "cpu"
    size: tuple[PositiveInt, PositiveInt] | None = None
    glimpse: PositiveInt | None = None
    stride: PositiveInt | None = None
    scales: int = Field(default=1, ge=1, le=MAX_SCALES)
    sensor: Literal["patch", "retina", "fovea"] = "patch"
    fovea: PositiveInt | None = None
    hexagons: int | None = Field(default=None, ge=1, le=MAX_HEXAGONS)
    periphery: PositiveInt | None = None
    steps: PositiveInt | None = None
    backbone: str | None = Field(default=None, min_length=1)  # a hub name, a folder, or a module's class
    settings: dict[str, Any] = Field(default_factory=dict)  # the method's, where they depart from the preset

    @model_validator(mode="after")
    def _describes_one_sensor(self) -> Self:
        if self.size and self.size[0] * self.size[1] > _MAX_CANVAS_PIXELS:
            raise ValueError(f"A canvas has at most {_MAX_CANVAS_PIXELS:,} pixels. Lower --size.")
        if self.scales > 1 and self.sensor != "patch":
            raise ValueError("A retina has no scales. Leave out --scales or --sensor.")
        if (self.hexagons or self.periphery) and self.sensor != "retina":
            raise ValueError("'hexagons' and 'periphery' describe a retina. Add --sensor retina.")
        if self.fovea and self.sensor == "patch":
            raise ValueError("A square patch has no 'fovea'. Add --sensor retina or --sensor fovea.")
        return self

    def canvas(self, survey: Survey) -> tuple[int, int]:
        """The `size` asked for, or else the median one, scaled down to what two cores can train on."""
        if self.size is not None:
            return self.size
        height, width = np.median(survey.sizes, axis=0)
        side = _DEFAULT_SIDE_WITH_BACKBONE if self.backbone else _DEFAULT_SIDE
        scale = min(1.0, side / math.sqrt(height * width))
        return max(1, round(height * scale)), max(1, round(width * scale))

    def grid(self, survey: Survey, stride: int | None = None) -> Geometry:
        """Unless the user gave one, the stride is `stride`, or else half a glimpse."""
        height, width = self.canvas(survey)
        shorter = min(height, width)
        glimpse = self.glimpse or min(shorter, max(_STANDARD_GLIMPSE, shorter // 4))
        stride = self.stride or stride or max(1, glimpse // 2)
        lengths = {"height": height, "width": width, "glimpse": glimpse, "stride": stride}
        return Geometry.parse({**lengths, "scales": self.scales, "retina": self._retina(glimpse)})

    def _retina(self, glimpse: int) -> dict[str, int] | None:
        if self.sensor == "patch":
            return None
        has_hexagons = self.sensor == "retina"
        return {
            "fovea": self.fovea or disc_pixels(glimpse),
            "hexagons": self.hexagons or has_hexagons * _HEXAGONS,
            "periphery": self.periphery or has_hexagons * (3 * glimpse // 2),
        }
