"""A live episode on a microscope's stage and camera, through pymmcore-plus."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from itertools import pairwise, product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextlook.core.boxes import Box
from nextlook.core.episode import Episode
from nextlook.core.scene import Pixels
from nextlook.core.trace import Trace
from nextlook.errors import NextlookError, UsageError, first_line, warn
from nextlook.scenes.resample import resample

__all__ = ["Microscope"]
from typing import overload

from nextlook.model.finds import Finds
from nextlook.model.live_finding import FindEpisode

_USED = 0.9  # of a frame's side, so that a stage that stops a little short still shows all that is wanted
_MOST_FAILURES = 3  # in a row


class _OutOfFrameError(RuntimeError):
    """The stage stopped too far from where it was sent."""


@dataclass(frozen=True)
class Microscope:
    """Reads a region of a specimen, whose pixels are those of the model's training images.

    The camera's rows must run along the stage's y, and its columns along x. docs/live.md has an example.

    Attributes:
        core: A `pymmcore_plus.CMMCorePlus` with its camera and XY stage set.
        origin: The stage's x and y, in µm, when the region's top left corner is at the centre of the frame.
        pixel_size: That of the model's training images, in µm.
        directions: For x and y, −1 if the stage's value falls as the view moves right or down.
        turret: The state device that changes objectives. Without one, the current objective serves.
        objectives: The camera's pixel size in µm, for each of the turret's labels that may be used.
    """

    core: Any
    origin: tuple[float, float]
    pixel_size: float
    _: KW_ONLY
    directions: tuple[int, int] = (1, 1)
    turret: str | None = None
    objectives: Mapping[str, float] | None = None

    def __post_init__(self) -> None:
        if bool(self.turret) != bool(self.objectives):
            raise UsageError("To change objectives, give both `turret` and `objectives`.")
        if not min(self.pixel_size, *(self.objectives or {"": 1}).values()) > 0 or {*self.directions} - {
            1,
            -1,
        }:
            raise UsageError("Pixel sizes must be above 0, and `directions` 1 or -1.")

    @overload
    def run(self, episode: Episode) -> Trace: ...

    @overload
    def run(self, episode: FindEpisode) -> Finds: ...

    def run(self, episode: Episode | FindEpisode) -> Trace | Finds:
        """Play an episode from `Model.start` or `start_finding` to its end. It is told of any failed read."""
        failures = 0
        while not episode.done:
            box = episode.next()
            try:
                pixels, failures = self.read(box, episode.shape), 0
            except (RuntimeError, OSError) as error:  # which the core raises for any device
                if (failures := failures + 1) == _MOST_FAILURES:
                    raise NextlookError(
                        f"{failures} reads in a row have failed: {first_line(error)} Check the hardware, and "
                        "run the same episode again."
                    ) from error
                warn(f"Could not read {box}: {first_line(error)}")
                episode.fail(box)
            else:
                episode.observe(box, pixels, resample=True)
        return episode.trace if isinstance(episode, Episode) else episode.finds

    def read(self, box: Box, shape: tuple[int, int]) -> Pixels:
        """The box at that height and width, from the coarsest objective that resolves it, and few frames."""
        wanted = self.pixel_size * min(box.height / shape[0], box.width / shape[1])
        pitch = self._objective_for(wanted) / self.pixel_size  # of the camera, in the scene's pixels
        frame = self.core.getImageHeight(), self.core.getImageWidth()
        edges = [
            np.linspace(start, start + side, count + 1)
            for start, side, count in zip(box[:2], box[2:], shape, strict=True)
        ]
        rows, columns = (_parts(each, _USED * side * pitch) for each, side in zip(edges, frame, strict=True))
        tiles = {}
        # Back and forth, which halves the travel.
        for row, column in product(range(len(rows)), range(len(columns))):
            column = len(columns) - 1 - column if row % 2 else column
            tiles[row, column] = self._tile(rows[row], columns[column], pitch)
        return np.vstack(
            [np.hstack([tiles[row, column] for column in range(len(columns))]) for row in range(len(rows))]
        )

    def _objective_for(self, wanted: float) -> float:
        """Turns to it, and gives its pixel size."""
        sizes = self.objectives or {"": self.core.getPixelSizeUm()}
        if not min(sizes.values()) > 0:
            raise UsageError(
                "Micro-Manager knows no pixel size for this objective. Calibrate one in it, or give `turret` "
                "and `objectives`."
            )
        if not (fine := {label: size for label, size in sizes.items() if size <= 1.05 * wanted}):
            raise UsageError(
                f"The model wants {wanted:.3g} µm a pixel, and the finest objective gives "
                f"{min(sizes.values()):.3g}. Use a stronger one."
            )
        label = max(fine, key=fine.__getitem__)
        if self.turret and self.core.getStateLabel(self.turret) != label:
            self.core.setStateLabel(self.turret, label)
            self.core.waitForDevice(self.turret)
        return fine[label]

    def _tile(self, rows: NDArray[np.float64], columns: NDArray[np.float64], pitch: float) -> Pixels:
        """The pixels between those edges, from one frame, by where the stage really stopped."""
        core, scale = self.core, self.pixel_size * np.array(self.directions)
        core.setXYPosition(*(self.origin + scale * [columns[[0, -1]].mean(), rows[[0, -1]].mean()]).tolist())
        core.waitForDevice(core.getXYStageDevice())
        centre = ((np.array(core.getXYPosition()) - self.origin) / scale)[::-1]
        frame, weights = np.atleast_3d(core.snap()), []
        for edges, middle, side in zip((rows, columns), centre, frame.shape[:2], strict=True):
            places = (edges - middle) / pitch + side / 2
            if places[0] < 0 or places[-1] > side:
                raise _OutOfFrameError("The stage stopped too far from where it was sent.")
            overlaps = np.diff(np.arange(side + 1).clip(places[:-1, None], places[1:, None]))
            weights.append((overlaps / overlaps.sum(axis=1, keepdims=True)).astype(np.float32))
        values = resample(frame, *weights)
        return values if frame.dtype.kind == "f" else values.round().astype(frame.dtype)


def _parts(edges: NDArray[np.float64], reach: float) -> list[NDArray[np.float64]]:
    """The edges, in runs that each fit one frame."""
    pixels = len(edges) - 1
    if not (each := math.floor(reach / (edges[1] - edges[0]))):
        raise UsageError("One pixel of this read is wider than the camera's frame. Add a weaker objective.")
    cuts = np.linspace(0, pixels, -(-pixels // each) + 1).round().astype(int)
    return [edges[start : stop + 1] for start, stop in pairwise(cuts)]
