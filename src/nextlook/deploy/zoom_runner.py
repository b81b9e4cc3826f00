"""Runs the nextlook `zoom` model that was exported beside it. It needs only numpy and onnxruntime.

    result = Runner().look(image)                    # an H×W[×C] array
    result = Runner().run(height, width, slide.read)  # read(top, left, height, width, level) gives the box

`read` may give the box's own pixels, or those of the level, which are shrunk 2 ** level times.
Or, for arrays saved by numpy: python runner.py IMAGE.npy...
"""

import hashlib
import json
import math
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
        if model["nextlook_export"] != 1 or "levels" not in model:
            raise ValueError(
                f"{folder} is of another version or method. Use the runner.py that came with it."
            )
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self.graphs = {}
        for name, digest in model["graphs"].items():
            if hashlib.sha256(graph := (Path(folder) / name).read_bytes()).hexdigest() != digest:
                raise ValueError(f"The files in {folder} are not from one export. Export the model again.")
            self.graphs[name] = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        self.fitted = model["stop"]["calibration"] or {}
        self.levels, self.patch = model["levels"], model["patch"]

    def look(self, image: Array, seed: int | None = None) -> dict[str, Any]:
        def read(top: int, left: int, height: int, width: int, level: int) -> Array:
            return image[top : top + height, left : left + width]

        return self.run(image.shape[0], image.shape[1], read, seed)

    def run(
        self, height: int, width: int, read: Callable[..., Array], seed: int | None = None
    ) -> dict[str, Any]:
        """Classify a scene of this size. Nothing in a descent is random, so the seed changes nothing."""
        model, fitted, size, reach = self.model, self.fitted, np.array([height, width]), self.patch // 2
        steps, position, reason = model["stop"]["steps"], np.array([self.levels[0], 0, 0]), "budget"
        places, votes, boxes, counts = [], [], [], np.zeros(1)
        candidates, logits = np.zeros((0, 3), np.int64), np.zeros(0, np.float32)
        for step in range(steps):
            box, pixels = self._read(position, size, read)
            depth, is_finest = self.levels.index(position[0]), position[0] == self.levels[-1]
            boxes.append(box)
            places.append(position)
            votes.append(self._run("reader.onnx", pixels) if is_finest else np.zeros(len(model["classes"])))
            counts = counts + (self._appearance(pixels) if fitted.get("familiarity") else 0)
            own = self._belief(np.array(places), np.array(votes))
            belief = _softmax(
                np.log((own / model["repeats"]).clip(min=2.0**-126))
                / (fitted["temperatures"][step] if fitted else 1)
            )
            if (is_sure := self._is_sure(belief, step)) or step == steps - 1:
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
        return {**self._answer(belief, reason, counts, size), "boxes": boxes, "seed": seed}

    def _run(self, graph: str, pixels: Array) -> Array:
        return self.graphs[graph].run(None, {"pixels": pixels})[0]

    def _read(
        self, position: Array, size: Array, read: Callable[..., Array]
    ) -> tuple[tuple[int, ...], Array]:
        """The box, and its normalised pixels, which are 0 beyond the scene's edge."""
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
        pixels[top:bottom, left:right] = (
            self._in_training_units(values, crop.dtype) - self.model["mean"]
        ) / self.model["deviation"]
        return box, pixels

    def _in_training_units(self, values: Array, dtype: np.dtype[Any]) -> Array:
        white, channels = self.model["white"], (values.shape[2], len(self.model["mean"]))
        if not np.isfinite(values).all() or (
            self.model["nodata"] is not None and (values == self.model["nodata"]).all(axis=-1).any()
        ):
            raise ValueError("The pixels hold NaN, infinity or nodata, which only the library leaves out.")
        if dtype.kind == "f" and (white or 1) > 1 and not -1 <= values.min() <= values.max() <= 2:
            raise ValueError("Float pixels must run from 0 to 1 for this model.")
        if white and (dtype.kind in "bf" or (dtype.kind == "u" and dtype.itemsize <= 2)):
            values = values * (white / (256**dtype.itemsize - 1 if dtype.kind == "u" else 1))
        if channels[0] != channels[1] and {*channels} != {1, 3}:
            raise ValueError(f"The image has {channels[0]} channel(s), and the model takes {channels[1]}.")
        return values @ np.array([[0.299], [0.587], [0.114]]) if channels == (3, 1) else values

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

    def _is_sure(self, belief: Array, step: int) -> bool:
        fitted, recall, (second, best) = self.fitted, self.fitted.get("recall"), np.sort(belief)[-2:]
        is_clear = (
            not recall
            or belief.argmax() == recall["label"]
            or belief[recall["label"]] < recall["floors"][step]
        )
        return bool(
            fitted.get("thresholds") and best / (best + second) >= fitted["thresholds"][step] and is_clear
        )

    def _appearance(self, pixels: Array) -> Array:
        """How many pixels lie above each mark, from which an unfamiliar scene is told."""
        model, values = self.model, pixels.reshape(-1, pixels.shape[2])
        stride, greys = -(-len(values) // model["most_pixels"]), values.mean(axis=1)
        exposure = (values * np.float32(model["deviation"]) + np.float32(model["mean"])).mean(axis=1) / (
            model["white"] or 1
        )
        figures = np.array(
            [abs(np.roll(greys, -1) - greys), greys, exposure, values[:, 0] - greys, values[:, -1] - greys]
        )
        marks = np.array(model["marks"], np.float32)[:, None]
        return np.append(len(greys[::stride]), (figures[model["figures"], ::stride] > marks).sum(axis=1))

    def _answer(self, belief: Array, reason: str, counts: Any, size: Array) -> dict[str, Any]:
        fitted, classes, ranking = self.fitted, self.model["classes"], np.argsort(-belief, kind="stable")
        recall, floor, unfamiliar = fitted.get("recall"), fitted.get("set_floor"), None
        answer = recall["label"] if recall and belief[recall["label"]] >= recall["floors"][-1] else ranking[0]
        members = [each for each in ranking if each in (answer, ranking[0]) or belief[each] >= (floor or 0)]
        if familiar := fitted.get("familiarity"):
            shares = counts[1:] / counts[0]
            apart = (
                np.append(np.arcsin(np.sqrt(shares)), shares[[0, 3]] == 0) - familiar["centre"]
            ) @ familiar["whitening"]
            unfamiliar = bool(apart @ apart > familiar["limit"])
        has_promises = fitted.get("max_loss") or fitted.get("coverage") or recall
        return {
            "label": classes[answer],
            "probability": float(belief[answer]),
            "stop_reason": reason,
            "undecided": reason == "budget" and bool(not fitted or fitted.get("thresholds")),
            "label_set": None if floor is None else [classes[index] for index in members],
            "guaranteed": bool(
                has_promises
                and not unfamiliar
                and all(fitted["smallest"] <= size)
                and all(size <= fitted["largest"])
            ),
            "unfamiliar": unfamiliar,
        }


def _are_near(first: Array, second: Array, reach: int) -> Array:
    apart = abs(first - second)
    return (apart[..., 0] == 0) & (apart[..., 1] <= reach) & (apart[..., 2] <= reach)


def _softmax(logits: Array) -> Array:
    weights = np.exp(logits - logits.max())
    return weights / weights.sum()


if __name__ == "__main__":
    if len(sys.argv) < 2 or not all(path.endswith(".npy") for path in sys.argv[1:]):
        sys.exit(__doc__)
    runner = Runner()
    for path in sys.argv[1:]:
        print(json.dumps({"path": path, **runner.look(np.load(path, mmap_mode="r"), seed=0)}))
