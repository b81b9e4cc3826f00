"""Runs the nextlook model that was exported beside it. It needs only numpy and onnxruntime.

    result = Runner().look(image)                     # an H×W[×C] array
    result = Runner().run(height, width, camera.read)  # read(top, left, height, width) gives such an array

Or, for arrays saved by numpy: python runner.py IMAGE.npy...
"""

import secrets
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from nextlook.portable.exported import Exported
from nextlook.portable.familiarity import COUNTS
from nextlook.portable.grid import area_weights, mixed, stretched, windows_at
from nextlook.portable.units import Array, conformed


class Runner(Exported):
    @cached_property
    def positions(self) -> Array:
        return np.array([(top, left) for top in self.model.tops for left in self.model.lefts])

    @cached_property
    def windows(self) -> Array:
        """Each position's read, on the canvas."""
        return windows_at(self.positions, self.model.glimpse, self.model.footprint, self.model.canvas)

    def run(
        self,
        height: int,
        width: int,
        read: Callable[..., Array],
        seed: int | None = None,
        pixel_size: float | None = None,
    ) -> dict[str, Any]:
        """Classify a scene of this size. The same seed gives the same boxes as in nextlook."""
        model, fitted, size = self.model, self.fitted, np.array([height, width])
        seed, scale = secrets.randbits(32) if seed is None else int(seed), self.magnified(pixel_size, width)
        boxes, first = stretched(self.windows, model.canvas, size), model.first_scores
        centres = boxes[:, :2] + boxes[:, 2:] / 2
        cells = [mixed(seed) % len(boxes) if first is None else int(np.argmax(first))]
        state, reads = np.zeros(model.state, np.float32), []
        for steps in range(1, model.stop.steps + 1):
            box = boxes[cell := cells[-1]].tolist()
            if (crop := np.atleast_3d(read(*box))).shape[:-1] != (*box[2:],):
                raise ValueError(f"A box of {box[2:]} pixels was read as an array of shape {crop.shape}.")
            reads.append(self._pixels(crop, cell, size))
            inputs = {"pixels": reads[-1], "position": self.positions[cell], "state": state}
            belief, scores, state = self.graphs["step.onnx"].run(None, inputs)
            belief, is_sure = self.calibrated(belief, steps)
            if is_sure:
                break
            if fitted and fitted.travel_cost:
                distance = np.linalg.norm(centres - centres[cell], axis=1)
                scores = scores / (fitted.read_cost + fitted.travel_cost * distance)
            scores[cells] = -np.inf
            cells.append(int(scores.argmax()))
        return self.result(
            belief,
            size,
            scale,
            self.why_held(self._sharp_parts(reads), crop) if self.inspector else None,
            state[-COUNTS:],
            boxes=list(map(tuple, boxes[cells[:steps]].tolist())),
            stop_reason="calibrated" if is_sure else "budget",
            undecided=not is_sure and bool(fitted and fitted.thresholds),
            seed=seed,
        )

    def _pixels(self, crop: Array, cell: int, size: Array) -> Array:
        """The read on the canvas, in the training images' units, and their mean beyond the scene's edge."""
        self.refuse_gaps(crop)
        model, window = self.model, self.windows[cell]
        values = conformed(crop.astype(np.float32), crop.dtype, model)
        if size.tolist() != model.canvas:
            rows, columns = map(area_weights, window[:2], window[2:], model.canvas, size)
            values = columns @ np.tensordot(rows, values, 1)
        pixels = np.full((model.footprint, model.footprint, len(model.mean)), model.mean, np.float32)
        top, left = window[:2] - self.positions[cell] + (model.footprint - model.glimpse) // 2
        pixels[top : top + window[2], left : left + window[3]] = values
        return pixels

    def _sharp_parts(self, reads: list[Array]) -> Array:
        """Of each read, the normalised pixels that the model sees at full resolution."""
        return self.normalised(
            np.array(reads).reshape(len(reads), -1, len(self.model.mean))[:, self.model.sharp]
        )


if __name__ == "__main__":
    Runner.main(__doc__)
