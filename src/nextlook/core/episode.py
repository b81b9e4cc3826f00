"""The live episode: the loop, stepped by a user's own sensor."""

from collections.abc import Callable
from typing import Any

from nextlook.core.geometry import Box
from nextlook.core.interfaces import Pixels
from nextlook.core.loop import Loop
from nextlook.core.trace import Trace
from nextlook.errors import UsageError


class Episode:
    """One scene, read a box at a time. `Model.start` makes it. A refused call changes nothing."""

    def __init__(self, loop: Loop, as_pixels: Callable[[Any], Pixels]) -> None:
        self._loop = loop
        self._as_pixels = as_pixels

    @property
    def done(self) -> bool:
        return self._loop.done

    def next(self) -> Box:
        """The box to read. It stays the same until it is observed."""
        if self.done:
            raise UsageError("The episode is over. Check `episode.done`, and read `episode.trace`.")
        return self._loop.propose()[0]

    def observe(self, box: Box, pixels: Any) -> None:
        """Hand over the pixels of the box that `next` gave, as an H×W[×C] array."""
        asked = self.next()
        if box != asked:
            raise UsageError(f"The episode asked for {asked}, not {box}. Observe the box that `next` gives.")
        crop = self._as_pixels(pixels)
        if crop.shape[:2] != (asked.height, asked.width):
            raise UsageError(
                f"The box is {asked.height}×{asked.width} pixels, but the array is "
                f"{crop.shape[0]}×{crop.shape[1]}. Pass just the box's pixels, height first."
            )
        self._loop.observe([crop])

    @property
    def trace(self) -> Trace:
        """The trace so far."""
        if not self._loop.has_stepped:
            raise UsageError("There is no trace before the first glimpse. Go on with `next` and `observe`.")
        return self._loop.trace(0)
