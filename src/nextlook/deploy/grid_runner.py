"""Runs the nextlook model that was exported beside it. It needs only numpy and onnxruntime.

    result = Runner().look(image)                     # an H×W[×C] array
    result = Runner().run(height, width, camera.read)  # read(top, left, height, width) gives such an array

Or, for arrays saved by numpy: python runner.py IMAGE.npy...
"""

import hashlib
import json
import secrets
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

Array = NDArray[Any]


class Runner:
    def __init__(self, folder: str | Path = Path(__file__).parent, threads: int = 1) -> None:
        self.model = model = json.loads((Path(folder) / "export.json").read_text(encoding="utf-8"))
        if model["nextlook_export"] != 1:
            raise ValueError(f"{folder} is of another version. Use the runner.py that came with it.")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        graph = (Path(folder) / "step.onnx").read_bytes()
        if hashlib.sha256(graph).hexdigest() != model["graph"]:
            raise ValueError(f"The files in {folder} are not from one export. Export the model again.")
        self.step = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        self.fitted = model["stop"]["calibration"] or {}
        self.whitening = np.array((self.fitted.get("familiarity") or {}).get("whitening", []))
        self.canvas = np.array(model["canvas"])
        self.positions = np.array([(top, left) for top in model["tops"] for left in model["lefts"]])
        # Each position's read, on the canvas: where it would begin, and the part that lies inside.
        self.corners = self.positions - (model["footprint"] - model["glimpse"]) // 2
        self.starts = self.corners.clip(min=0)
        self.ends = np.minimum(self.corners + model["footprint"], self.canvas)

    def look(self, image: Array, seed: int | None = None) -> dict[str, Any]:
        def read(top: int, left: int, height: int, width: int) -> Array:
            return image[top : top + height, left : left + width]

        return self.run(image.shape[0], image.shape[1], read, seed)

    def run(
        self, height: int, width: int, read: Callable[..., Array], seed: int | None = None
    ) -> dict[str, Any]:
        """Classify a scene of this size. The same seed gives the same boxes as in nextlook."""
        model, fitted, size = self.model, self.fitted, np.array([height, width])
        seed = secrets.randbits(32) if seed is None else int(seed)
        starts = self.starts * size // self.canvas
        extents = -(-self.ends * size // self.canvas) - starts
        centres = starts + extents / 2
        first = model["first_scores"]
        cells = [_splitmix(seed) % len(starts) if first is None else int(np.argmax(first))]
        state, reason = np.zeros(model["state"], np.float32), "budget"
        watched = recall["label"] if (recall := fitted.get("recall")) else None
        for step in range(model["stop"]["steps"]):
            cell = cells[-1]
            crop = np.atleast_3d(read(*starts[cell].tolist(), *extents[cell].tolist()))
            if crop.shape[:-1] != tuple(extents[cell]):
                raise ValueError(
                    f"A box of {extents[cell]} pixels was read as an array of shape {crop.shape}."
                )
            inputs = {
                "pixels": self._pixels(crop, cell, size),
                "position": self.positions[cell],
                "state": state,
            }
            belief, scores, state = self.step.run(None, inputs)
            if fitted:
                belief = belief.astype(np.float64).clip(min=2.0**-126) ** (1 / fitted["temperatures"][step])
                belief = (belief / belief.sum()).astype(np.float32)
            is_clear = not recall or belief.argmax() == watched or belief[watched] < recall["floors"][step]
            if fitted.get("thresholds") and is_clear:
                second, best = np.sort(belief)[-2:]
                sureness = best / (best + second) if fitted.get("sure_by") == "lead" else best
                if sureness >= fitted["thresholds"][step]:
                    reason = "calibrated"
                    break
            if fitted.get("travel_cost"):
                distance = np.linalg.norm(centres - centres[cell], axis=1)
                scores = scores / (fitted["read_cost"] + fitted["travel_cost"] * distance)
            scores[cells] = -np.inf
            cells.append(int(scores.argmax()))
        floor, ranking = fitted.get("set_floor"), np.argsort(-belief, kind="stable")
        answer = watched if recall and belief[watched] >= recall["floors"][-1] else ranking[0]
        members = [each for each in ranking if each in (answer, ranking[0]) or belief[each] >= (floor or 0)]
        has_promises, unfamiliar = fitted.get("max_loss") or fitted.get("coverage") or recall, None
        if familiar := fitted.get("familiarity"):
            counts = state[1 - len(familiar["centre"]) :].astype(np.float64)
            shares = counts[1:] / counts[0]
            apart = (
                np.append(np.arcsin(np.sqrt(shares)), shares[[0, 3]] == 0) - familiar["centre"]
            ) @ self.whitening
            unfamiliar = bool(apart @ apart > familiar["limit"])
        return {
            "label": model["classes"][answer],
            "probability": float(belief[answer]),
            "boxes": [(*starts[cell].tolist(), *extents[cell].tolist()) for cell in cells[: step + 1]],
            "stop_reason": reason,
            "undecided": reason == "budget" and bool(fitted.get("thresholds")),
            "label_set": None if floor is None else [model["classes"][index] for index in members],
            "guaranteed": bool(
                has_promises
                and not unfamiliar
                and all(fitted["smallest"] <= size)
                and all(size <= fitted["largest"])
            ),
            "unfamiliar": unfamiliar,
            "seed": seed,
        }

    def _pixels(self, crop: Array, cell: int, size: Array) -> Array:
        """The read on the canvas, in the training images' units, and their mean beyond the scene's edge."""
        values, start, end = self._in_training_units(crop), self.starts[cell], self.ends[cell]
        if (size != self.canvas).any():
            rows, columns = map(_area_weights, start, end, self.canvas, size)
            values = columns @ np.tensordot(rows, values, 1)
        side, mean = self.model["footprint"], self.model["mean"]
        pixels = np.full((side, side, len(mean)), mean, np.float32)
        (top, left), (bottom, right) = start - self.corners[cell], end - self.corners[cell]
        pixels[top:bottom, left:right] = values
        return pixels

    def _in_training_units(self, crop: Array) -> Array:
        values, white, kind = crop.astype(np.float32), self.model["white"], crop.dtype.kind
        is_filled = (nodata := self.model.get("nodata")) is not None and (crop == nodata).all(axis=-1).any()
        if is_filled or (kind == "f" and not np.isfinite(values).all()):
            raise ValueError("The pixels hold NaN, infinity or nodata, which only the library leaves out.")
        if kind == "f" and (white or 1) > 1 and not -1 <= values.min() <= values.max() <= 2:
            raise ValueError("Float pixels must run from 0 to 1 for this model.")
        if white and (kind in "bf" or (kind == "u" and crop.itemsize <= 2)):
            values *= white / (256**crop.itemsize - 1 if kind == "u" else 1)
        channels = values.shape[2], len(self.model["mean"])
        if channels == (3, 1):
            return values @ np.array([[0.299], [0.587], [0.114]], np.float32)
        if channels[0] != channels[1] and channels != (1, 3):
            raise ValueError(f"The image has {channels[0]} channel(s), and the model takes {channels[1]}.")
        return values


def _splitmix(seed: int) -> int:
    """The first output of SplitMix64."""
    z = (seed + 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


def _area_weights(start: int, end: int, canvas: int, scene: int) -> Array:
    """How much of each canvas pixel from `start` to `end` lies in each scene pixel of the box."""
    wanted = np.arange(start, end + 1) * scene
    given = np.arange(wanted[0] // canvas, -(-wanted[-1] // canvas) + 1) * canvas
    return (np.diff(given.clip(wanted[:-1, None], wanted[1:, None])) / scene).astype(np.float32)


if __name__ == "__main__":
    if len(sys.argv) < 2 or not all(path.endswith(".npy") for path in sys.argv[1:]):
        sys.exit(__doc__)
    runner = Runner()
    for path in sys.argv[1:]:
        print(json.dumps({"path": path, **runner.look(np.load(path, mmap_mode="r"), seed=0)}))
