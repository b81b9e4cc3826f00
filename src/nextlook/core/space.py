"""The space: all that is known of what a position means."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from nextlook.core.boxes import Box, covered
from nextlook.core.schema import Schema
from nextlook.errors import UsageError

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Picture = NDArray[np.float32]  # (height, width, 3), of a scene, at any size
Resize = Callable[[Picture, int, int], Picture]


class Space(Schema):
    """What may be read next, and where each read lies, at what resolution and cost.

    A *position* is `axes` whole numbers, which only the space interprets. The fields of a subclass are saved
    with the model. Scene sizes (..., 2) are a height and a width, and broadcast against positions.
    `Geometry` and `Pyramid` are the built-in ones. Only the first four methods must be written: batching,
    checks and drawing follow from those.

    >>> class Rows(Space):
    ...     "A line scanner: position (r,) is row r."
    ...     axes = 1
    ...     rows: int
    ...     def candidates(self, history, sizes):
    ...         return np.arange(self.rows).reshape(1, -1, 1)
    ...     def contains(self, positions, sizes):
    ...         return (positions[..., 0] >= 0) & (positions[..., 0] < sizes[..., 0])
    ...     def boxes(self, positions, sizes):
    ...         return np.stack(np.broadcast_arrays(positions[..., 0], 0, 1, sizes[..., 1]), axis=-1)
    ...     def shapes(self, positions, sizes):
    ...         return np.broadcast_to([1, 16], (*positions.shape[:-1], 2))
    >>> Rows(rows=4).open_candidates(history=np.array([[[1]]]), sizes=np.array([[3, 64]]))[1]
    array([[ True, False,  True, False]])
    """

    axes: ClassVar[int] = 2
    batch_size: ClassVar[int] = 32  # the most episodes that are played side by side

    @abstractmethod
    def candidates(self, history: Ints, sizes: Ints) -> Ints:
        """The positions (batch or 1, n, axes) on offer after those (batch, steps, axes) already read.

        A policy's scores follow this order. Some may have been read, or lie outside a small scene.
        """

    @abstractmethod
    def contains(self, positions: Ints, sizes: Ints) -> NDArray[np.bool_]:
        """Which (...) of the positions (..., axes) can be read at all."""

    @abstractmethod
    def boxes(self, positions: Ints, sizes: Ints) -> Ints:
        """The top, left, height and width (..., 4) of each read, in the scene's pixels."""

    @abstractmethod
    def shapes(self, positions: Ints, sizes: Ints) -> Ints:
        """The height and width (..., 2) to which each box is resampled."""

    def costs(self, positions: Ints, sizes: Ints) -> Floats:
        """What each read (...) costs, as a multiple of an episode's `read_cost`."""
        return np.ones(positions.shape[:-1])

    def distances(self, positions: Ints, others: Ints | Floats) -> Floats:
        """How far apart (...) positions are, in sides of a glimpse. By default no two are near."""
        return np.where((positions == others).all(axis=-1), 0, np.inf)

    def pixels(self, positions: Ints, sizes: Ints) -> Ints:
        """How many (...) each read returns."""
        return self.shapes(positions, sizes).prod(axis=-1)

    def is_overview(self, positions: Ints) -> NDArray[np.bool_]:
        """Which reads (...) are made despite forbidden regions, which the sensor then conceals."""
        return np.zeros(positions.shape[:-1], bool)

    def parents(self, history: Ints) -> Ints:
        """For each of the reads (..., steps, axes), the step of the patch that led to it, or −1."""
        return np.full(history.shape[:-1], -1)

    def describe(self, steps: int) -> str:
        """What an episode reads, in words."""
        return f"{steps} reads in {self!r}"

    def open_candidates(self, history: Ints, sizes: Ints) -> tuple[Ints, NDArray[np.bool_]]:
        """The candidates (batch, n, axes), and which (batch, n) of them exist and are unread."""
        candidates = self.candidates(history, sizes)
        is_open = np.array(
            np.broadcast_to(self.contains(candidates, sizes[:, None]), (len(history), candidates.shape[1]))
        )
        # There may be very many, so a hash narrows them down first.
        weights = 8191 ** np.arange(self.axes)
        may_be_read = np.isin(candidates @ weights, history @ weights)
        rows, slots = np.nonzero(np.broadcast_to(may_be_read, is_open.shape))
        candidates = np.broadcast_to(candidates, (*is_open.shape, self.axes))
        is_open[rows, slots] &= (candidates[rows, slots, None] != history[rows]).any(axis=-1).all(axis=-1)
        return candidates, is_open

    def map_shape(self, history: Ints, sizes: Ints) -> tuple[int, ...]:
        """How a policy lays out one episode's scores."""
        return (self.candidates(history, sizes).shape[1],)

    def pixel_edges(self, position: Ints, size: tuple[int, int]) -> tuple[Floats, Floats]:
        """Where the rows and the columns of one read's resampled pixels begin and end in the scene."""
        top, left, height, width = self.boxes(position, np.array(size))
        rows, columns = self.shapes(position, np.array(size))
        return np.linspace(top, top + height, rows + 1), np.linspace(left, left + width, columns + 1)

    def position_of(self, box: Box, asked: Ints, size: tuple[int, int]) -> Ints:
        """The position (axes,) that a box stands for, when a sensor read it in place of the one asked for."""
        return asked

    def is_sharpest(self, positions: Ints, size: tuple[int, int]) -> NDArray[np.bool_]:
        """Which of an episode's reads (steps, axes) are at the finest resolution that it used."""
        pitches = self.boxes(positions, np.array(size))[:, 2] / self.shapes(positions, np.array(size))[:, 0]
        return pitches < 1.5 * pitches.min()

    def sharp_part(self, glimpses: NDArray[Any]) -> NDArray[Any]:
        """What is plain pixels (batch, height, width, channels) in its sensor's glimpses (batch, ...)."""
        return glimpses

    def reads_whole(self, steps: int) -> bool:
        """Whether an episode of so many steps is just one read of all the scene."""
        return False

    # Batching

    @property
    def canvas(self) -> tuple[int, int] | None:
        """The size over which every scene is stretched, or `None` if scenes keep their own pixels."""
        return None

    @property
    def levels_read(self) -> tuple[int, ...]:
        """Those of a scene that its reads come from."""
        return (0,)

    def framed(self, sizes: Ints) -> Ints:
        """The sizes (..., 2) at which a model sees scenes."""
        return sizes

    def scale_of(self, pixel_size: float, width: int) -> float:
        """The metres across one of the pixels that a model sees at its finest, in a scene of that width."""
        return pixel_size * width / int(self.framed(np.array([1, width]))[1])

    def alike(self, sizes: Sequence[tuple[int, int]]) -> list[list[int]]:
        """The indices of scenes of those sizes, in the groups that can share a batch."""
        groups: dict[tuple[int, ...], list[int]] = {}
        for index, frame in enumerate(self.framed(np.array(sizes)).tolist()):
            groups.setdefault(tuple(frame), []).append(index)
        return [*groups.values()]

    # Checks

    def as_options(self) -> dict[str, Any]:
        """The options of `train` that give this space."""
        return {}

    def as_grid(self, what: str) -> Any:
        """Itself as a `Geometry`, for `what`, which works on a grid alone."""
        raise self._no_grid(what)

    def check_size(self, size: tuple[int, int]) -> None:
        """Raises `UnreadableImageError` for a scene that cannot be looked at."""

    def is_other_resolution(self, given: int, wanted: int) -> bool:
        """Whether it matters that a live read is not at the scene's own. By default, if it is too coarse."""
        return given < wanted

    def check_steps(self, steps: int) -> None:
        """Refuses an episode that is too long."""

    def check_batch(self, images: int, channels: int, turn: bool = False) -> None:
        """Refuses a batch for training that is too large, and warns if it cannot be turned."""

    def check_own_sensor(self) -> None:
        raise self._no_grid("A sensor of your own")

    def backbone_side(self) -> int:
        """That of what a frozen backbone is shown."""
        raise self._no_grid("A backbone")

    def _no_grid(self, what: str) -> UsageError:
        name = type(self).__name__
        return UsageError(f"{what} needs a model that looks at a grid, and this one has a {name}.")

    # Drawing

    @property
    def is_round(self) -> bool:
        """Whether a read is the disc inside its box."""
        return False

    def layers(self, position: Ints, size: tuple[int, int]) -> tuple[Ints, Ints]:
        """The boxes (n, 4) that make up one read, from the sharpest, and their shapes (n, 2)."""
        where = position[None], np.array([size])
        return self.boxes(*where), self.shapes(*where)

    def paint(
        self, seen: Picture, picture: Picture, positions: Ints, size: tuple[int, int], resize: Resize
    ) -> None:
        """Copy into `seen` what the reads (reads, axes) cover of a scene's picture, as sharp as they were."""
        layers = [pair for each in positions for pair in zip(*self.layers(each, size), strict=True)]
        for box, shape in sorted(layers, key=lambda pair: pair[1][0] / pair[0][2]):  # the sharpest last
            part = picture[place := covered(box, size, picture.shape)]
            seen[place] = resize(resize(part, *np.minimum(shape, part.shape[:2])), *part.shape[:2])

    def map_centres(self, size: tuple[int, int]) -> tuple[Floats, Floats] | None:
        """Where the rows and the columns of a score map lie in a scene, if it has rows and columns."""
        return None

    def close_ups(self, positions: Ints, size: tuple[int, int]) -> list[tuple[int, Box]]:
        """Where reads are too small to see in the scene's picture: each one's level, and its box in that."""
        return []
