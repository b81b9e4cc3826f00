"""What a user asks of a model's space, and the grid that follows from it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nextlook.core.boxes import Box
from nextlook.core.geometry import Geometry
from nextlook.core.retina import disc_pixels
from nextlook.core.space import Space
from nextlook.recipe import Layout
from nextlook.recipe import Preset as Preset

GRID_STEPS = 7

_STANDARD_GLIMPSE = 8
_DEFAULT_SIDE = 128  # what two cores can train on
_DEFAULT_SIDE_WITH_BACKBONE = 224
_HEXAGONS = 60  # as in Larochelle and Hinton 2010


@dataclass(frozen=True)
class Survey:
    """What is known of the training scenes before any is kept. `LayoutOptions` has an example."""

    sizes: Sequence[tuple[int, int]]  # the heights and widths of a sample
    boxes: Sequence[Box] = ()  # all that the user gave
    empty_class: str | None = None  # that of --empty, or one whose scenes seem to hold no evidence
    has_boxes: bool = False  # in any split
    classes: int = 0  # how many
    several_labels: bool = False  # whether a scene has any number of the classes, so that none is "empty"

    def shrinking(self, space: Space) -> float:
        """How many times that space shortens the sides of the median scene."""
        size = np.median(self.sizes, axis=0).astype(np.int64)
        return math.sqrt(size.prod() / space.framed(size).prod())


class LayoutOptions(Layout):
    """The options of `train` that `Method.layout` goes by, as they were given: `None` is left to it.

    >>> LayoutOptions(glimpse=12).grid(Survey([(60, 80), (64, 80), (60, 90)])).describe(steps=7)
    '7 glimpses of 12×12 at stride 6 on a 60×80 canvas'
    """

    def canvas(self, survey: Survey) -> tuple[int, int]:
        """The `size` asked for, or else the median one, scaled down to what two cores can train on."""
        if self.size is not None:
            return self.size
        height, width = np.median(survey.sizes, axis=0)
        side = _DEFAULT_SIDE_WITH_BACKBONE if self.has_backbone else _DEFAULT_SIDE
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
