"""What a search for objects found in one scene. It can be serialised."""

from typing import Any, Literal, NamedTuple

from pydantic import Field

from nextlook.core.boxes import Box
from nextlook.core.scene import Georeference
from nextlook.core.schema import Schema


class Found(Schema):
    """One object, in the scene's own pixels.

    Attributes:
        probability: That there is an object of this class here.
        pixels_read: The share of the scene's pixels that had been read when it was first seen.

    >>> Found(label="ship", probability=0.9, top=4, left=6, height=10, width=30).box
    Box(top=4, left=6, height=10, width=30)
    """

    label: str
    probability: float
    top: int
    left: int
    height: int
    width: int
    pixels_read: float = Field(default=0, repr=False)

    @property
    def box(self) -> Box:
        return Box(self.top, self.left, self.height, self.width)


class Count(Schema):
    """How many objects of one class a scene holds. Both intervals are at 95%.

    Attributes:
        found: Those that the search found.
        estimate, low, high: What a scan of every pixel would find, with the same reader. A model of good
            scenes cannot say.
        true_estimate, true_low, true_high: How many there really are, if the model is calibrated.

    >>> Count(found=12, estimate=12.4, low=12, high=15).true_low is None
    True
    """

    found: int
    estimate: float | None = None
    low: int | None = None
    high: int | None = None
    true_estimate: float | None = None
    true_low: int | None = None
    true_high: int | None = None


class Look(NamedTuple):
    """One read. Its box is in the scene's own pixels, which were read shrunk 2^level times."""

    kind: Literal["overview", "search", "random"]
    level: int
    box: Box


class Finds(Schema):
    """What `Model.find` gives. Pickle it, or use `model_dump_json` and `model_validate_json`.

    Attributes:
        path: The scene's file, or its URL without any password or query.
        error: Why the scene could not be read. All else is then empty.
        held: Why the model would not search the scene. It then has no objects and no counts.
        size: The scene's height and width.
        objects: The finds that are counted, from the most probable. Each is more probable than not.
        doubtful: The less probable ones, which are not counted.
        counts: For each class that the model can find.
        pixels_read: As a share of the scene's.
        megapixels: The searched ground that is not blank, at the model's pixel size.
        bytes_fetched: From its file: all of it, unless it is tiled. For a URL, it is what the server sent.
            It is 0 for an array.
        reads: In order. A scan's patches are listed as one read for each level.
        cost: Of the reads, and of the travel between them. In a tiled file, each tile costs as one read.
        stop_reason: "settled" once few objects are expected to remain, "budget" at `max_reads`, or "scanned".
        expected: Rows of squares of `expected_cell` pixels, from the top left corner. Each says how many
            objects are still expected there.
        unread: Places that could not be read or were forbidden, with the cause. The counts leave them out.
        remarks: What decoding did to the scene.

    >>> Finds(size=(600, 800)).partial
    False
    """

    path: str | None = None
    error: str | None = None
    held: str | None = None
    size: tuple[int, int] = (0, 0)
    objects: list[Found] = Field(default=[], repr=False)
    doubtful: list[Found] = Field(default=[], repr=False)
    counts: dict[str, Count] = Field(default={})
    pixels_read: float = 0
    megapixels: float = Field(default=0, repr=False)
    bytes_fetched: int = 0
    reads: list[Look] = Field(default=[], repr=False)
    cost: float = 0
    stop_reason: str | None = None
    seed: int | None = None
    expected: list[list[float]] = Field(default=[], repr=False)
    expected_cell: float = Field(default=1, repr=False)
    unread: list[tuple[Box, str]] = Field(default=[], repr=False)
    remarks: list[str] = Field(default=[])
    georeference: Georeference | None = None

    @property
    def partial(self) -> bool:
        """Whether the counts leave out a part of the scene."""
        return bool(self.unread)

    def as_printed(self) -> dict[str, Any]:
        """What `nextlook find --json` prints.

        It has `path`, `held`, `objects`, `counts`, `partial`, `unread` (each with its box and `cause`),
        `pixels_read`, `bytes_fetched`, the number of `reads`, `cost`, `stop_reason`, `seed` and `remarks`. An
        unreadable file has only `path` and `error`.
        """
        if self.error is not None:
            return {"path": self.path, "error": self.error}
        plain = {"path", "held", "pixels_read", "bytes_fetched", "cost", "stop_reason", "seed", "remarks"}
        return self.model_dump(include=plain) | {
            "objects": [each.model_dump(exclude={"pixels_read"}) for each in self.objects],
            "counts": {name: each.model_dump(exclude_none=True) for name, each in self.counts.items()},
            "reads": len(self.reads),
            "partial": self.partial,
            "unread": [box._asdict() | {"cause": cause} for box, cause in self.unread],
        }
