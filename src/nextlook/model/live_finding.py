"""A search for objects, stepped by a user's own sensor."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nextlook.core import misreads
from nextlook.core.boxes import Box, as_box, overlap
from nextlook.core.scene import Pixels
from nextlook.errors import UsageError
from nextlook.model.finder import Quest
from nextlook.model.finds import Finds
from nextlook.portable.surveying import Request
from nextlook.portable.units import Array


class FindEpisode:
    """One scene, searched a box at a time. `Model.start_finding` makes it. A refused call changes nothing.

    It is stepped as an `Episode` is, and gives `finds` in place of a trace.
    """

    def __init__(self, quest: Quest, as_pixels: Callable[[Any], Pixels]) -> None:
        self._quest, self._as_pixels, self._reading = quest, as_pixels, quest.hunt.run()
        self._requests, self._pictures = next(self._reading), list[Array]()

    @property
    def done(self) -> bool:
        return not self._requests

    def next(self) -> Box:
        """The box to read. It stays the same until it is observed, or has failed."""
        return self._quest.box_of(self._request)

    @property
    def shape(self) -> tuple[int, int]:
        """The height and width at which the box from `next` is wanted. Finer pixels are taken too."""
        box = self.next()
        return min(self._request.height, box.height), min(self._request.width, box.width)

    def observe(self, box: Box, pixels: Any, *, resample: bool = False) -> None:
        """As `Episode.observe`, but what was really read must cover most of the box that was asked for."""
        request, asked, box, crop = self._request, self.next(), as_box(box), self._as_pixels(pixels)
        misreads.check_inside(box, self._quest.size)
        if 2 * overlap(box, asked) <= asked.height * asked.width:
            raise UsageError(f"{box} misses half of {asked}. Read that again, or report it with `fail`.")
        edges = self._quest.pixel_edges(request)
        if not resample and (box, crop.shape[:2]) != (asked, self.shape):
            misreads.check_shape(box, crop, edges[0][1] - edges[0][0], self._quest.size)
        values = crop if (box, crop.shape[:2]) == (asked, request[4:]) else _resampled(crop, box, edges)
        self._take(self._quest.taken(request, values, crop.dtype))

    def fail(self, box: Box) -> None:
        """Report that the box that `next` gave could not be read. The counts are then partial."""
        if as_box(box) != self.next():
            raise UsageError(
                f"The episode asked for {self.next()}, not {box}. Report the box that `next` gives."
            )
        self._take(self._quest.failed(self._request, "the sensor failed to read it"))

    @property
    def finds(self) -> Finds:
        if not self.done:
            raise UsageError("The search is not over. Go on with `next` and `observe`, until it is `done`.")
        return self._quest.finds()

    @property
    def _request(self) -> Request:
        if self.done:
            raise UsageError("The episode is over. Check `episode.done`, and read `episode.finds`.")
        return self._requests[len(self._pictures)]

    def _take(self, picture: Array) -> None:
        self._pictures.append(picture)
        if len(self._pictures) == len(self._requests):
            pictures, self._pictures = self._pictures, []
            try:
                self._requests = self._reading.send(pictures)
            except StopIteration:
                self._requests = []


def _resampled(crop: Pixels, box: Box, edges: tuple[Array, Array]) -> Pixels:
    """As floats, so that nothing is rounded. A NaN would spread along its row, so gaps go apart."""
    values = misreads.resampled(np.nan_to_num(crop.astype(np.float32)), box, edges)
    if crop.dtype.kind == "f" and (gaps := np.isnan(crop)).any():
        values[misreads.resampled(gaps, box, edges) > 0] = np.nan
    return values
