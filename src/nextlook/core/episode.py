"""The live episode: the loop, stepped by a user's own sensor."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nextlook.core import misreads
from nextlook.core.boxes import Box, as_box, overlap, rescaled_box
from nextlook.core.loop import Loop
from nextlook.core.scene import Pixels
from nextlook.core.space import Ints
from nextlook.core.trace import Trace, at_size
from nextlook.errors import UsageError, warn


@dataclass(frozen=True)
class Read:
    """All that an episode keeps of one read. Its reads, replayed, restore it."""

    box: Box  # in the scene at the model's pixel size
    position: tuple[int, ...]
    glimpse: Tensor | None  # `None` if it failed
    departures: tuple[str, ...] = ()
    lacks_data: bool = False
    form: tuple[str, int] | None = None  # the type and the channels that it came in
    plain: Tensor | None = None  # its pixels, where the glimpse is a backbone's features


class Episode:
    """One scene, read a box at a time. `Model.start` makes it. A refused call changes nothing.

    Any number of episodes may share a model across threads, but each belongs to one thread at a time.

    >>> episode = model.start(height=12, width=16, seed=0)
    >>> while not episode.done:
    ...     box = episode.next()
    ...     episode.observe(box, images[0][box.slices])
    >>> episode.trace.boxes == model.look(images[0], seed=0).boxes
    True
    """

    def __init__(
        self,
        loop: Loop,
        size: tuple[int, int],
        read_size: tuple[int, int],
        as_pixels: Callable[[Any], Pixels],
        write: Callable[[Path, list[Read]], None],
    ) -> None:
        self._loop = loop
        self._size, self._read_size = size, read_size  # the caller's pixels, and the model's
        self._as_pixels = as_pixels
        self._write = write
        self._reads: list[Read] = []
        self._has_asked = False  # since the last read

    @property
    def done(self) -> bool:
        return self._loop.done

    def next(self) -> Box:
        """The box to read. It stays the same until it is observed, or has failed."""
        box, self._has_asked = self._proposed(), True
        return box

    @property
    def shape(self) -> tuple[int, int]:
        """The height and width at which the box from `next` is wanted. Finer pixels are taken too."""
        box, position = self._proposed(), self._loop.positions[0].cpu().numpy()
        height, width = self._loop.sensor.space.shapes(position, np.array(self._read_size)).tolist()
        return min(height, box.height), min(width, box.width)

    @torch.no_grad()
    def observe(self, box: Box, pixels: Any, *, resample: bool = False) -> None:
        """Hand over what was read.

        From a larger box, the asked one is cut, and the real one counts in the area. If the box is elsewhere
        or smaller, the glimpse moves to its centre, to the nearest canvas pixel, and edge pixels fill what is
        missing. Less than a quarter of a glimpse is refused. The RBM has weights only for its grid, so it
        treats a moved glimpse as one at a grid position nearby. Another box than the asked one needs a call
        of `next` since the last read.

        These arrays are usually slips, and are refused without `resample`: one of other proportions, of the
        whole scene's shape, within two pixels of the right shape, or coarser than the model's canvas.

        Args:
            box: What was really read: the box that `next` gave, or wherever the sensor ended up.
            pixels: Its pixels, as an H×W[×C] array, in its proportions, and no coarser than `shape`.
            resample: Take an array of any shape as the box's pixels.
        """
        asked, box, crop, size = self._proposed(), as_box(box), self._as_pixels(pixels), self._size
        if box != asked and not self._has_asked:
            raise UsageError(f"The episode has not asked for {box}. Call `next` before each `observe`.")
        if (gaps := np.isnan(crop).mean() if crop.dtype.kind == "f" else 0) == 1:
            raise UsageError(
                f"Every pixel of {box} is NaN or nodata. Report a read that gave nothing with `fail`."
            )
        misreads.check_inside(box, size)
        sensor, position, wanted = self._loop.sensor, self._loop.positions[0].cpu().numpy(), self.shape
        if not resample and (box, crop.shape[:2]) != (asked, wanted):
            pitch = np.diff(sensor.space.pixel_edges(position, self._read_size)[0])[0]
            misreads.check_shape(box, crop, pitch * size[0] / self._read_size[0], size)
        departs = crop.shape[:2] != (box.height, box.width) and sensor.space.is_other_resolution(
            crop.shape[0] * asked.height, wanted[0] * box.height
        )
        holds_asked, form = (
            overlap(box, asked) == asked.height * asked.width,
            (crop.dtype.name, crop.shape[2]),
        )
        departures = ("resolution",) * departs + ("another box",) * (not holds_asked)
        read = self._loop.propose()[0] if box == asked else rescaled_box(box, size, self._read_size)
        crop, position, frame = self._fitted(crop, box, read, position, holds_asked)
        where = [crop], position[None], np.array([frame])
        glimpse, plain = (
            sensor.sense(*where)[0],
            None if sensor.plain is sensor else sensor.plain.sense(*where)[0],
        )
        if gaps:
            warn("A read holds NaN or nodata. The model sees the training images' mean there.")
        self._replay(Read(read, tuple(position.tolist()), glimpse, departures, bool(gaps > 0.5), form, plain))

    def fail(self, box: Box) -> None:
        """Report that the box that `next` gave could not be read. It is paid for, but uses no step.

        No box centred inside its glimpse is asked for again.
        """
        asked = self._proposed()
        if as_box(box) != asked:
            raise UsageError(f"The episode asked for {asked}, not {box}. Report the box that `next` gives.")
        self._replay(
            Read(self._loop.propose()[0], tuple(self._loop.positions[0].tolist()), None, ("failed read",))
        )

    @property
    def trace(self) -> Trace:
        """The trace so far."""
        if self._loop.has_stepped:
            blank = [read.box for read in self._reads if read.lacks_data]
            return at_size(replace(self._loop.traces()[0], without_data=blank), self._size)
        if self.done:
            raise UsageError("There is no trace: the reads failed before the first glimpse.")
        raise UsageError("There is no trace before the first glimpse. Go on with `next` and `observe`.")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the episode so far to one file, which `Model.resume` goes on from."""
        self._write(Path(path), self._reads)

    def _proposed(self) -> Box:
        if self.done:
            raise UsageError("The episode is over. Check `episode.done`, and read `episode.trace`.")
        return rescaled_box(self._loop.propose()[0], self._read_size, self._size)

    def _fitted(
        self, crop: Pixels, box: Box, read: Box, position: Ints, holds_asked: bool
    ) -> tuple[Pixels, Ints, tuple[int, int]]:
        """The crop as the sensor takes it, its position, and the size of the scene that it is then from.

        `box` is where the crop lies in the caller's pixels, and `read` is that in the model's.
        """
        space, size, asked = self._loop.sensor.space, self._read_size, self._loop.propose()[0]
        frame = tuple(space.framed(np.array(size)).tolist())
        if self._size == size and holds_asked and crop.shape[:2] == (box.height, box.width):
            return (
                crop[asked._replace(top=asked.top - box.top, left=asked.left - box.left).slices],
                position,
                size,
            )
        if self._size == size == frame and (box, crop.shape[:2]) == (asked, self.shape):
            return crop, position, size
        position = misreads.position_of(read, asked, position, space, size)
        rows, columns = space.pixel_edges(position, size)
        edges = rows * self._size[0] / size[0], columns * self._size[1] / size[1]
        return misreads.resampled(crop, box, edges), position, frame

    def _replay(self, read: Read) -> None:
        loop = self._loop
        positions = loop.positions.new_tensor([read.position])
        if read.glimpse is None:
            loop.fail(positions, [read.box])
        else:
            glimpses = read.glimpse[None].to(positions.device)
            plain = (
                glimpses
                if loop.sensor.plain is loop.sensor
                else None
                if read.plain is None
                else read.plain[None]
            )
            if read.form:
                loop.note_forms([read.form])
            loop.take(glimpses, plain if read.form else None, positions, [read.box])
        loop.depart(*read.departures)
        self._reads.append(read)
        self._has_asked = False
