"""What a finished `Hunt` tells its user, in the pixels of their own scene."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nextlook.portable.detections import corners
from nextlook.portable.held import Inspector
from nextlook.portable.hunting import Hunt
from nextlook.portable.search import sigmoid
from nextlook.portable.sightings import Objects
from nextlook.portable.surveying import Request
from nextlook.portable.true_counts import true_count
from nextlook.portable.units import Array

_COUNTS = "found", "estimate", "low", "high", "true_estimate", "true_low", "true_high"
_LEAST_DOUBTFUL = -5.0  # log-odds


class Report:
    """The hunt may be in a rescaled copy of the scene, whose own height and width are `size`."""

    def __init__(
        self, hunt: Hunt, size: Sequence[int], inspector: Inspector | None, judged_level: int
    ) -> None:
        """The inspector's limits are those of overviews at `judged_level`."""
        self._judged_level = judged_level
        self._hunt, self._size, self._inspector = hunt, np.array(size), inspector
        # What was wrong with each overview or screen, if anything, and with each read that failed.
        self.reasons, self.failures = list[tuple[str, str | None]](), list[tuple[Request, str]]()

    def box_of(self, request: Request) -> list[int]:
        """Its top, left, height and width, rounded outwards."""
        start = np.array(request[2:4]) << request.level
        end = np.minimum(start + (np.array(request[4:]) << request.level), self._hunt.size)
        start, end = start * self._size // self._hunt.size, -(-end * self._size // self._hunt.size)
        return [*start.tolist(), *(end - start).tolist()]

    def inspect(self, request: Request, pixels: Array, pixel_type: str, channels: int) -> None:
        """Normalised pixels, and the form that they came in. Overviews decide whether a scene is held."""
        if self._inspector and request.kind in ("overview", "screen"):
            pixels = self._hunt.concealed(request, pixels)
            for _ in range(request.level, self._judged_level):
                pixels = _halved(pixels)
            (tally,) = self._inspector.tally(pixels[None])
            self.reasons.append((request.kind, self._inspector.why_held(tally, 1, pixel_type, channels)))

    def fail(self, request: Request, cause: str) -> None:
        """Where a screen fails, the overview is read all the same."""
        self.failures += [(request, cause)] * (request.kind != "screen")

    def values(
        self, names: Sequence[str], findable: Sequence[str], miscounts: Mapping[str, Any]
    ) -> dict[str, Any]:
        """As the fields of `nextlook.Finds`. `names` are all the model's classes."""
        hunt, held = self._hunt, self._held()
        values: dict[str, Any] = {
            "held": held,
            "objects": [],
            "doubtful": [],
            "counts": {},
            "pixels_read": hunt.pixels / float(hunt.size.prod()),
            "megapixels": hunt.busy_pixels / 1e6,
            "cost": hunt.cost,
            "stop_reason": hunt.stop_reason,
            "unread": [
                *self._unread(),
                *((self.box_of(Request("", 0, *box)), "forbidden") for box in hunt.shunned),
            ],
        }
        if held:
            return values
        objects, counts = hunt.objects(), {}
        for name, count in zip(findable, hunt.counts(objects, [*map(names.index, findable)]), strict=True):
            true = (
                true_count(miscounts[name], *count[1:], hunt.busy_pixels / 1e6) if name in miscounts else ()
            )
            counts[name] = dict(zip(_COUNTS, (*count, *true), strict=False))
        found = [each for each in self._found(objects, names) if each["label"] in findable]
        counted = int(sum(each["found"] for each in counts.values()))
        return values | {"objects": found[:counted], "doubtful": found[counted:], "counts": counts}

    def _found(self, objects: Objects, names: Sequence[str]) -> Iterator[dict[str, Any]]:
        starts, ends = np.rint(np.array(corners(objects.boxes)) * self._size / self._hunt.size).astype(
            np.int64
        )
        starts = starts.clip(0, self._size - 1)
        boxes = np.c_[starts, (np.minimum(ends, self._size) - starts).clip(min=1)].tolist()
        for at in np.flatnonzero(objects.logits > _LEAST_DOUBTFUL):
            yield {
                "label": names[objects.classes[at]],
                "probability": float(sigmoid(objects.logits[at])),
                **dict(zip(("top", "left", "height", "width"), boxes[at], strict=True)),
                "pixels_read": float(objects.pixels[at] / self._hunt.size.prod()),
            }

    def _unread(self) -> list[tuple[list[int], str]]:
        """Places that touch are reported as one."""
        unread = list[tuple[list[int], str]]()
        for request, cause in self.failures:
            start, sides = np.reshape(self.box_of(request), (2, 2))
            end = start + sides
            for box, other in list(unread):
                first, last = np.array(box[:2]), np.add(box[:2], box[2:])
                if (first <= end).all() and (last >= start).all():
                    unread.remove((box, other))
                    start, end = np.minimum(start, first), np.maximum(end, last)
            unread.append(([*start.tolist(), *(end - start).tolist()], cause))
        return unread

    def _held(self) -> str | None:
        """A mosaic may have blank or dark parts, so it is held only if every part would be."""
        of_overviews = Counter(reason for kind, reason in self.reasons if kind == "overview")
        reasons = of_overviews or Counter(reason for _, reason in self.reasons)
        return None if None in reasons or not reasons else reasons.most_common(1)[0][0]


def _halved(pixels: Array) -> Array:
    even = np.pad(pixels, [(0, len(pixels) % 2), (0, pixels.shape[1] % 2), (0, 0)], mode="edge")
    return (even[::2, ::2] + even[1::2, ::2] + even[::2, 1::2] + even[1::2, 1::2]) / 4
