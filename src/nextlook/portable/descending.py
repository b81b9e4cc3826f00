"""An exported search: the reads and the graphs around `Search`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nextlook.portable.exported import Exported
from nextlook.portable.familiarity import appearance
from nextlook.portable.promises import flag_chances
from nextlook.portable.search import Search, log_softmax
from nextlook.portable.units import Array, conformed, extents


class Descending(Exported):
    """A subclass writes `search`."""

    search: Callable[..., Search]

    def layout(self) -> tuple[tuple[int, ...], int, int, float, float]:
        """The first fields of `Search`."""
        model = self.model
        return tuple(model.levels), model.patch, model.stop.steps, model.sure, model.spare_gain

    def logits(self, depth: int, pixels: Array) -> Array:
        graph = self.graphs.get(f"map-{depth}.onnx") or self.graphs["reader.onnx"]
        return graph.run(None, {"pixels": pixels})[0]

    def run(
        self, height: int, width: int, read: Callable[..., Array], seed: int | None = None
    ) -> dict[str, Any]:
        """Classify a scene of this size. Nothing in a descent is random, so the seed changes nothing."""
        search, fitted, size = self.search(), self.fitted, np.array([height, width])
        seen, position, reason = search.start(), np.array([search.levels[0], 0, 0]), "budget"
        boxes, counts, held = list[tuple[int, ...]](), np.zeros(1), None
        for step in range(1, search.steps + 1):
            box, crop, pixels = self._read(position, size, read)
            held = held if boxes else self.why_held(pixels[None], crop)
            boxes.append(box)
            counts = counts + (appearance(pixels[None], self.model)[0] if self.familiar else 0)
            logits = self.logits(search.levels.index(position[0]), pixels)
            seen = search.after(seen, position, pixels.shape, logits)
            log_belief = log_softmax(search.log_belief(seen) - np.log(self.model.repeats))
            belief = flag_chances(log_belief) if self.has_several_labels else np.exp(log_belief)
            belief, is_sure = self.calibrated(belief, step)
            if is_sure or step == search.steps:
                reason = "calibrated" if is_sure else reason
                break
            if (following := search.next(seen, size)).is_settled and not fitted:
                reason = "settled"
                break
            position = following.position
        undecided = reason == "budget" and bool(not fitted or fitted.thresholds)
        return self.result(
            belief, size, held, counts, boxes=boxes, stop_reason=reason, undecided=undecided, seed=seed
        )

    def _read(
        self, position: Array, size: Array, read: Callable[..., Array]
    ) -> tuple[tuple[int, ...], Array, Array]:
        """The box, its pixels as they came, and its normalised pixels, with 0 beyond the scene's edge."""
        level, corner = int(position[0]), position[1:]
        extent = extents(size, level)
        shape = extent if level == self.model.levels[0] else np.array([self.model.patch] * 2)
        start, end = corner.clip(min=0), np.minimum(corner + shape, extent)
        box = (*(start << level).tolist(), *(np.minimum(end << level, size) - (start << level)).tolist())
        crop = np.atleast_3d(read(*box, level))
        pixels = np.zeros((*shape, len(self.model["mean"])), np.float32)
        (top, left), (bottom, right) = start - corner, end - corner
        pixels[top:bottom, left:right] = self.at_level(crop, box[2:], tuple(end - start), level)
        return box, crop, pixels

    def at_level(
        self, crop: Array, sides: tuple[int, ...], shape: tuple[int, ...], level: int, has_gaps: bool = False
    ) -> Array:
        """A box of those sides, normalised and at its level's shape, from either its own pixels or those."""
        if crop.shape[:2] not in (sides, shape):
            raise ValueError(
                f"A box of {sides} pixels at level {level} was read as an array of shape {crop.shape}."
            )
        values = crop.astype(np.float32)
        if has_gaps and self.model.nodata is not None:
            values[(values == self.model.nodata).all(axis=-1)] = np.nan
        if crop.shape[:2] != shape:
            rows, columns = (np.arange(0, side, 1 << level) for side in sides)
            areas = np.outer(np.diff(rows, append=sides[0]), np.diff(columns, append=sides[1]))
            values = np.add.reduceat(np.add.reduceat(values, rows), columns, axis=1) / areas[..., None]
        if has_gaps:  # where the model sees the mean
            return np.nan_to_num(
                self.normalised(conformed(values.astype(np.float32), crop.dtype, self.model))
            )
        return self.normalised(self.in_training_units(values, crop.dtype)).astype(np.float32)
