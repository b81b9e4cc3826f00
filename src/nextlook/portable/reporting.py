"""What a finished `Hunt` tells its user, in the pixels of their own scene."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nextlook.portable.detections import corners
from nextlook.portable.held import SUMS, Inspector
from nextlook.portable.hunting import Hunt
from nextlook.portable.search import sigmoid
from nextlook.portable.surveying import Request
from nextlook.portable.true_counts import true_count
from nextlook.portable.units import Array

_COUNTS = "found", "estimate", "low", "high", "true_estimate", "true_low", "true_high"
_LEAST_DOUBTFUL = -5.0  # log-odds


class Report:
    """The hunt may be in a rescaled copy of the scene, whose own height and width are `size`."""

    def __init__(self, hunt: Hunt, size: Sequence[int], inspector: Inspector | None) -> None:
        self._hunt, self._size, self._inspector = hunt, np.array(size), inspector
        self._tallies: dict[str, list[list[float]]] = {"overview": [], "screen": []}
        self._form = "", 0
        self._unread: list[tuple[list[int], str]] = []

    def box_of(self, request: Request) -> list[int]:
        """Its top, left, height and width, rounded outwards."""
        start = np.array(request[2:4]) << request.level
        end = np.minimum(start + (np.array(request[4:]) << request.level), self._hunt.size)
        start, end = start * self._size // self._hunt.size, -(-end * self._size // self._hunt.size)
        return [*start.tolist(), *(end - start).tolist()]

    def inspect(self, request: Request, pixels: Array, pixel_type: str, channels: int) -> None:
        """Normalised pixels, and the form that they came in. Overviews decide whether a scene is held."""
        if self._inspector and request.kind in self._tallies:
            self._tallies[request.kind] += self._inspector.tally(self._hunt.concealed(request, pixels)[None])
            self._form = pixel_type, channels

    def fail(self, request: Request, cause: str) -> None:
        """Places that touch are reported as one. Where a screen fails, the overview is read all the same."""
        if request.kind == "screen":
            return
        start, sides = np.reshape(self.box_of(request), (2, 2))
        end = start + sides
        for box, other in list(self._unread):
            first, last = np.array(box[:2]), np.add(box[:2], box[2:])
            if (first <= end).all() and (last >= start).all():
                self._unread.remove((box, other))
                start, end = np.minimum(start, first), np.maximum(end, last)
        self._unread.append(([*start.tolist(), *(end - start).tolist()], cause))

    def values(
        self, names: Sequence[str], findable: Sequence[str], miscounts: Mapping[str, Any]
    ) -> dict[str, Any]:
        """As the fields of `nextlook.Finds`. `names` are all the model's classes."""
        hunt, objects, held = self._hunt, self._hunt.objects(), self._held()
        area, scale = float(hunt.size.prod()), self._size / hunt.size
        starts, ends = (np.rint(each * scale).astype(np.int64) for each in corners(objects.boxes))
        starts = starts.clip(0, self._size - 1)
        boxes = np.c_[starts, (np.minimum(ends, self._size) - starts).clip(min=1)].tolist()
        rows = zip(
            objects.classes.tolist(), objects.logits.tolist(), boxes, objects.pixels.tolist(), strict=True
        )
        found: dict[str, list[dict[str, Any]]] = {"objects": [], "doubtful": []}
        for index, logit, box, pixels in () if held else rows:
            if logit > _LEAST_DOUBTFUL and names[index] in findable:
                sides = dict(zip(("top", "left", "height", "width"), box, strict=True))
                facts = {"label": names[index], "probability": float(sigmoid(np.array(logit))), **sides}
                found["objects" if logit > 0 else "doubtful"].append(facts | {"pixels_read": pixels / area})
        counts = {}
        for name, count in (
            () if held else zip(findable, hunt.counts(objects, list(map(names.index, findable))), strict=True)
        ):
            true = (
                true_count(miscounts[name], *count[1:], hunt.busy_pixels / 1e6) if name in miscounts else ()
            )
            counts[name] = dict(zip(_COUNTS, (*count, *true), strict=False))
        return found | {
            "held": held,
            "counts": counts,
            "pixels_read": hunt.pixels / area,
            "megapixels": hunt.busy_pixels / 1e6,
            "cost": hunt.cost,
            "stop_reason": hunt.stop_reason,
            "unread": list(self._unread),
        }

    def _held(self) -> str | None:
        tallies = np.array(self._tallies["overview"] or self._tallies["screen"])
        if not (self._inspector and len(tallies)):
            return None
        tally = [*tallies[:, :SUMS].sum(axis=0), *tallies[:, SUMS:].max(axis=0)]
        return self._inspector.why_held(tally, 1, *self._form)
