"""An exported search: the reads and the graphs around `Search`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nextlook.portable.exported import Exported
from nextlook.portable.familiarity import appearance
from nextlook.portable.grid import stretched
from nextlook.portable.promises import flag_chances
from nextlook.portable.scales import rescaled_read, scaled_size
from nextlook.portable.search import Search, Seen, Tally, log_softmax
from nextlook.portable.units import Array, conformed, extents


class Descending(Exported):
    """A subclass writes `search`."""

    search: Callable[..., Search]

    def layout(self) -> tuple[tuple[int, ...], int, int, float, float]:
        """The first fields of `Search`."""
        model = self.model
        return tuple(model.levels), model.patch, model.stop.steps, model.sure, model.spare_gain

    def weights(self) -> tuple[Tally, Array]:
        """Its last fields."""
        numbers = {name: np.array(values, np.float32) for name, values in self.model.tally.items()}
        gain = numbers.pop("gain")
        return Tally(**numbers, is_several=self.has_several_labels), gain

    def logits(self, depth: int, pixels: Array) -> Array:
        graph = self.graphs.get(f"map-{depth}.onnx") or self.graphs["reader.onnx"]
        return graph.run(None, {"pixels": pixels})[0]

    def run(
        self,
        height: int,
        width: int,
        read: Callable[..., Array],
        seed: int | None = None,
        pixel_size: float | None = None,
    ) -> dict[str, Any]:
        """Classify a scene of this size. Nothing in a descent is random, so the seed changes nothing."""
        scale, own = self.magnified(pixel_size, width), np.array([height, width])
        search, fitted, size = (
            self.search(),
            self.fitted,
            np.array(scaled_size((height, width), scale.factor)),
        )
        seen, position, reason = search.start(), np.array([search.levels[0], 0, 0]), "budget"
        boxes, counts, held = list[tuple[int, ...]](), np.zeros(1), None
        for step in range(1, search.steps + 1):
            box, crop, pixels = self._read(position, own, size, read)
            held = held if boxes else self.why_held(pixels[None], crop)
            boxes.append(box)
            counts = counts + (appearance(pixels[None], self.model)[0] if self.familiar else 0)
            logits = self.logits(search.levels.index(position[0]), pixels)
            seen = search.after(seen, position, pixels.shape, logits)
            log_belief = log_softmax((review := search.review(seen)).log_belief - np.log(self.model.repeats))
            belief = flag_chances(log_belief) if self.has_several_labels else np.exp(log_belief)
            belief, is_sure = self.calibrated(belief, step)
            if is_sure or step == search.steps:
                reason = "calibrated" if is_sure else reason
                break
            if (following := search.next(seen, review, size)).is_settled and not fitted:
                reason = "settled"
                break
            position = following.position
        undecided = reason == "budget" and bool(not fitted or fitted.thresholds)
        ending = {"boxes": boxes, "stop_reason": reason, "undecided": undecided, "seed": seed}
        details = self.details(seen, (int(size[0]), int(size[1])), (height, width))
        details = dict.fromkeys(details) if held or scale.held else details
        return self.result(belief, size, scale, held, counts, **ending, **details)

    def details(self, seen: Seen, size: tuple[int, int], own: tuple[int, int]) -> dict[str, Any]:
        """What else the result says of a scene of its `own` size, which was read at `size`."""
        return {}

    def _read(
        self, position: Array, own: Array, size: Array, read: Callable[..., Array]
    ) -> tuple[tuple[int, ...], Array, Array]:
        """The box, its pixels as they came, and its normalised pixels, with 0 beyond the scene's edge."""
        level, corner = int(position[0]), position[1:]
        extent = extents(size, level)
        shape = extent if level == self.model.levels[0] else np.array([self.model.patch] * 2)
        start, end = corner.clip(min=0), np.minimum(corner + shape, extent)
        pixels = np.zeros((*shape, len(self.model["mean"])), np.float32)
        (top, left), (bottom, right) = start - corner, end - corner
        box = np.r_[start, end - start]
        pixels[top:bottom, left:right], crop = self.picture(read, own, size, level, box)
        return tuple(stretched(_in_pixels(box, level, size), size, own).tolist()), crop, pixels

    def picture(
        self,
        read: Callable[..., Array],
        own: Array,
        size: Array,
        level: int,
        box: Any,
        has_gaps: bool = False,
    ) -> tuple[Array, Array]:
        """A box of a level, normalised, in a scene that is brought from its `own` size. With it, a crop."""
        crops: list[Array] = []

        def values_at(level: int, box: Any) -> Array:
            asked = _in_pixels(np.array(box), level, own).tolist()
            crops[:] = [np.atleast_3d(read(*asked, level))]
            return self._at_level(crops[0], tuple(asked[2:]), tuple(box[2:]), level, has_gaps)

        def resampled(level: int, box: Any, rows: Array, columns: Array) -> Array:
            is_known = ~np.isnan(values := values_at(level, box))
            total, known = (
                columns @ np.tensordot(rows, each, 1) for each in (np.where(is_known, values, 0), is_known)
            )
            return total if is_known.all() else total / np.where(known > 0.001, known, np.nan)

        if (own == size).all():
            values = values_at(level, box)
        else:
            values = rescaled_read(resampled, own.tolist(), size.tolist(), level, [*map(int, box)])
            values = values.round() if crops[0].dtype.kind in "iu" and not level else values
        values = conformed(values.astype(np.float32), crops[0].dtype, self.model)
        return np.nan_to_num(self.normalised(values)), crops[0]  # in a gap, the model sees the mean

    def _at_level(
        self, crop: Array, sides: tuple[int, ...], shape: tuple[int, ...], level: int, has_gaps: bool
    ) -> Array:
        """A box of those sides at its level's shape, from either its own pixels or those."""
        if crop.shape[:2] not in (sides, shape):
            raise ValueError(
                f"A box of {sides} pixels at level {level} was read as an array of shape {crop.shape}."
            )
        if not has_gaps:
            self.refuse_gaps(crop)
        values = crop.astype(np.float32)
        if self.model.nodata is not None:
            values[(values == self.model.nodata).all(axis=-1)] = np.nan
        if crop.shape[:2] == shape:
            return values
        rows, columns = (np.arange(0, side, 1 << level) for side in sides)
        areas = np.outer(np.diff(rows, append=sides[0]), np.diff(columns, append=sides[1]))
        return np.add.reduceat(np.add.reduceat(values, rows), columns, axis=1) / areas[..., None]


def _in_pixels(box: Array, level: int, size: Array) -> Array:
    """A box (4,) of a level, in the pixels of a scene of that size."""
    start = box[:2] << level
    return np.r_[start, np.minimum((box[:2] + box[2:]) << level, size) - start]
