"""Runs the nextlook `zoom` model that was exported beside it. It needs only numpy and onnxruntime.

    result = Runner().look(image)                    # an H×W[×C] array
    result = Runner().run(height, width, slide.read)  # read(top, left, height, width, level) gives the box

`read` may give the box's own pixels, or those of the level, which are shrunk 2 ** level times.
Or, for arrays saved by numpy: python runner.py IMAGE.npy...
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nextlook.portable.exported import Array, Exported
from nextlook.portable.familiarity import appearance


class Runner(Exported):
    @property
    def levels(self) -> list[int]:
        return self.model.levels

    @property
    def patch(self) -> int:
        return self.model.patch

    def run(
        self, height: int, width: int, read: Callable[..., Array], seed: int | None = None
    ) -> dict[str, Any]:
        """Classify a scene of this size. Nothing in a descent is random, so the seed changes nothing."""
        model, fitted, size, reach = self.model, self.fitted, np.array([height, width]), self.patch // 2
        steps, position, reason = model["stop"]["steps"], np.array([self.levels[0], 0, 0]), "budget"
        places, votes, boxes, counts, held = [], [], [], np.zeros(1), None
        candidates, logits = np.zeros((0, 3), np.int64), np.zeros(0, np.float32)
        for step in range(steps):
            box, crop, pixels = self._read(position, size, read)
            held = held if step else self.why_held(pixels[None], crop)
            depth, is_finest = self.levels.index(position[0]), position[0] == self.levels[-1]
            boxes.append(box)
            places.append(position)
            votes.append(self._run("reader.onnx", pixels) if is_finest else np.zeros(len(model["classes"])))
            counts = counts + (appearance(pixels[None], model)[0] if self.familiar else 0)
            own = self._belief(np.array(places), np.array(votes))
            belief, is_sure = self.calibrated(own / model.repeats / (own / model.repeats).sum(), step + 1)
            if is_sure or step == steps - 1:
                reason = "calibrated" if is_sure else reason
                break
            logits[_are_near(candidates, position, reach)] = -np.inf
            if not is_finest:
                children, scores = self._children(position, depth, pixels, size)
                scores[_are_near(children[:, None], np.array(places), reach).any(axis=1)] = -np.inf
                candidates, logits = np.concatenate([candidates, children]), np.concatenate([logits, scores])
            peak = float(logits.max())
            position = candidates[logits.argmax()] if peak > -np.inf or not step else position
            spare = self._gain(peak, own, step + 1, position[0] == self.levels[-1]) * (steps - step - 1)
            if not fitted and (
                peak == -np.inf or (own.max() >= model["sure"] and spare <= model["spare_gain"])
            ):
                reason = "settled"
                break
        undecided = reason == "budget" and bool(not fitted or fitted.thresholds)
        return self.result(
            belief, size, held, counts, boxes=boxes, stop_reason=reason, undecided=undecided, seed=seed
        )

    def _run(self, graph: str, pixels: Array) -> Array:
        return self.graphs[graph].run(None, {"pixels": pixels})[0]

    def _read(
        self, position: Array, size: Array, read: Callable[..., Array]
    ) -> tuple[tuple[int, ...], Array, Array]:
        """The box, its pixels as they came, and its normalised pixels, with 0 beyond the scene's edge."""
        level, corner = int(position[0]), position[1:]
        extent = ((size - 1) >> level) + 1
        shape = extent if level == self.levels[0] else np.array([self.patch] * 2)
        start, end = corner.clip(min=0), np.minimum(corner + shape, extent)
        box = (*(start << level).tolist(), *(np.minimum(end << level, size) - (start << level)).tolist())
        crop = np.atleast_3d(read(*box, level))
        if crop.shape[:2] not in (box[2:], tuple(end - start)):
            raise ValueError(
                f"A box of {box[2:]} pixels at level {level} was read as an array of shape {crop.shape}."
            )
        values = crop.astype(np.float32)
        if crop.shape[:2] != tuple(end - start):
            rows, columns = (np.arange(0, side, 1 << level) for side in box[2:])
            areas = np.outer(np.diff(rows, append=box[2]), np.diff(columns, append=box[3]))
            values = np.add.reduceat(np.add.reduceat(values, rows), columns, axis=1) / areas[..., None]
        pixels = np.zeros((*shape, len(self.model["mean"])), np.float32)
        (top, left), (bottom, right) = start - corner, end - corner
        pixels[top:bottom, left:right] = self.normalised(self.in_training_units(values, crop.dtype))
        return box, crop, pixels

    def _children(self, parent: Array, depth: int, pixels: Array, size: Array) -> tuple[Array, Array]:
        """Their positions (n, 3), and their logits, with −inf outside the scene."""
        (height, width, _), margin, level = pixels.shape, self.model["margin"], self.levels[depth + 1]
        padded = np.pad(pixels, [(margin, margin + height % 2), (margin, margin + width % 2), (0, 0)])
        cell = self.model["cells"][depth]
        logits = self._run(f"map-{depth}.onnx", padded)[:height:cell, :width:cell].flatten()
        centres = (np.mgrid[:height:cell, :width:cell].reshape(2, -1).T + parent[1:]) << (parent[0] - level)
        logits[((centres < 0) | (centres << level >= size)).any(axis=1)] = -np.inf
        return np.insert(centres - self.patch // 2, 0, level, axis=1), logits

    def _belief(self, places: Array, votes: Array) -> Array:
        """Of patches that share a pixel, only the strongest counts for a class. A tie goes to the first."""
        tally, mine = self.model["tally"], votes[:, None]
        beats = (votes > mine) | (np.tri(len(votes), k=-1, dtype=bool)[..., None] & (votes == mine))
        is_beaten = (_are_near(places[:, None], places, self.patch - 1)[..., None] & beats).any(axis=1)
        logits = tally["sum"] * (votes * ~is_beaten).sum(axis=0) + tally["max"] * votes.max(axis=0)
        return _softmax(logits + tally["bias"] + np.array(tally["early"]) * math.exp((1 - len(votes)) / 3))

    def _gain(self, peak: float, belief: Array, step: int, is_finest: bool) -> float:
        """The nats that the best candidate promises."""
        found, entropy = max(-np.logaddexp(0, -peak), -12), -belief @ np.log(belief.clip(min=1e-300))
        facts = np.array(
            [found / 3, 3 * math.exp(found), entropy, math.log(entropy + 1e-4) / 2, math.log(step), is_finest]
        )
        first, first_bias, last, last_bias = map(np.array, self.model["scale"])
        hidden = first @ facts + first_bias
        return math.exp((last @ (hidden * np.exp(-np.logaddexp(0, -hidden))) + last_bias)[0] + 1.5 * facts[0])


def _are_near(first: Array, second: Array, reach: int) -> Array:
    apart = abs(first - second)
    return (apart[..., 0] == 0) & (apart[..., 1] <= reach) & (apart[..., 2] <= reach)


def _softmax(logits: Array) -> Array:
    weights = np.exp(logits - logits.max())
    return weights / weights.sum()


if __name__ == "__main__":
    Runner.main(__doc__)
