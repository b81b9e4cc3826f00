"""A rectangle of a huge scene that stands for an image of its own, and is read only when it is needed."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from nextlook.core.boxes import Box
from nextlook.core.scene import Scene
from nextlook.scenes.images import Deferred
from nextlook.scenes.views import Layer, cropped


@dataclass(frozen=True)
class Area(Deferred):
    origin: Path  # the scene's file
    box: Box
    layers: tuple[Layer, ...]  # as for `cropped`
    pixel_size: float | None
    stamp: int  # changes when its pixels may have
    nbytes: int  # its share of the file
    scene_key: int  # the same for all of a scene's areas, wherever its file lies
    opened: Callable[[Path], Scene] = field(compare=False, repr=False)  # which its neighbours share

    def read(self) -> Scene:
        return cropped(self.opened(self.origin), self.box, self.layers)

    def name(self) -> str:
        top, left, height, width = self.box
        return f"{self.origin} (x {left} to {left + width}, y {top} to {top + height})"
