"""What the runners of all methods share: an export's files, its pixels' units, and the result."""

import hashlib
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from nextlook.portable.familiarity import distances
from nextlook.portable.held import Inspector
from nextlook.portable.promises import (
    Conditions,
    flag_choices,
    flag_set,
    label_set,
    may_stop,
    promised_answer,
    standing,
    tempered,
)
from nextlook.portable.scales import Magnification, magnification_of
from nextlook.portable.units import Array


class Fields(dict[str, Any]):
    """A JSON object with its keys as attributes. One that it lacks is `None`."""

    def __getattr__(self, name: str) -> Any:
        return self.get(name)


def reader_of(image: Array) -> Callable[..., Array]:
    return lambda top, left, height, width, level=0: image[top : top + height, left : left + width]


class Exported:
    """A subclass writes `run`, which ends in `result`."""

    run: Callable[..., dict[str, Any]]
    version = 1  # of the exports that it runs

    def __init__(self, folder: str | Path = Path(__file__).parent, threads: int = 1) -> None:
        text = (Path(folder) / "export.json").read_text(encoding="utf-8")
        self.model = model = json.loads(text, object_hook=Fields)
        if model.nextlook_export != self.version:
            raise ValueError(f"{folder} is of another version. Use the runner.py that came with it.")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self.graphs = {}
        for name, digest in (model.graphs or {"step.onnx": model.graph}).items():
            if hashlib.sha256(graph := (Path(folder) / name).read_bytes()).hexdigest() != digest:
                raise ValueError(f"The files in {folder} are not from one export. Export the model again.")
            self.graphs[name] = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        self.fitted, self.has_several_labels = model.stop.calibration, bool(model.several_labels)
        self.familiar = self.fitted and self.fitted.familiarity
        if self.familiar:
            self.familiar["whitening"] = tuple(map(tuple, self.familiar.whitening))
        self.inspector = model.ordinary and Inspector(model, model.ordinary, model.types)

    def look(self, image: Array, seed: int | None = None, pixel_size: float | None = None) -> dict[str, Any]:
        """Classify an H×W[×C] array. `pixel_size` is the metres across one of its pixels."""
        return self.run(image.shape[0], image.shape[1], reader_of(image), seed, pixel_size)

    def magnified(self, pixel_size: float | None, width: int) -> Magnification:
        if pixel_size is not None and not 0 < pixel_size < np.inf:
            raise ValueError(f"'pixel_size' must be above 0, not {pixel_size!r}.")
        canvas = self.model.canvas
        own = pixel_size * width / canvas[1] if pixel_size and canvas else pixel_size
        return magnification_of(own, self.model, is_stretched=bool(canvas))

    def refuse_gaps(self, crop: Array) -> None:
        nodata = self.model.nodata
        if (crop.dtype.kind == "f" and np.isnan(crop).any()) or (
            nodata is not None and (crop == nodata).all(axis=-1).any()
        ):
            raise ValueError("The pixels hold NaN or nodata, which only the library leaves out.")

    def normalised(self, pixels: Array) -> Array:
        return (pixels - np.float32(self.model.mean)) / np.float32(self.model.deviation)

    def calibrated(self, belief: Array, steps: int) -> tuple[Array, bool]:
        """The probabilities after so many reads, and whether the calibrated rule stops there."""
        if not (fitted := self.fitted):
            return belief, False
        belief, is_several = belief.astype(np.float32), self.has_several_labels
        choices = tempered(flag_choices(belief) if is_several else belief, fitted.temperatures[steps - 1])
        is_sure = bool(fitted.thresholds and may_stop(choices, steps, fitted).all())
        return choices[:, 1] if is_several else choices, is_sure

    def why_held(self, reads: Array, crop: Array) -> str | None:
        """From normalised reads (n, height, width, channels), or just an overview. `crop` is any, as read."""
        if not self.inspector:
            return None
        tally = self.inspector.tally(reads.reshape(1, -1, *reads.shape[2:]))[0]
        return self.inspector.why_held(tally, len(reads), crop.dtype.name, crop.shape[2])

    def result(
        self, belief: Array, size: Array, scale: Magnification, held: str | None, counts: Any, **others: Any
    ) -> dict[str, Any]:
        """`counts` are the sum of the reads' `appearance`, if the model is `familiar` with any."""
        fitted, familiar, classes = self.fitted, self.familiar, self.model.classes
        held, departures = scale.held or held, (self.model.departures or []) + ["resolution"] * scale.departs
        if self.has_several_labels:
            names = [classes[index] for index in np.flatnonzero(belief > 0.5)]
            chance, members = np.maximum(belief, 1 - belief).prod(), flag_set(belief, fitted, classes)
            others["labels"] = None if held else names
        else:
            names = [classes[answer := promised_answer(belief, fitted)]]
            chance, members = belief[answer], label_set(belief, fitted, classes)
        unfamiliar = bool(distances(counts, familiar) > familiar.limit) if familiar else None
        return {
            "label": None if held else ";".join(names),
            "probability": float(chance),
            "held": held,
            "label_set": None if held else members,
            **standing(fitted, Conditions(size.tolist(), departures), unfamiliar, held),
            "unfamiliar": unfamiliar,
            **others,
        }

    @classmethod
    def main(cls, usage: str | None) -> None:
        if len(sys.argv) < 2 or not all(path.endswith(".npy") for path in sys.argv[1:]):
            sys.exit(usage)
        runner = cls()
        for path in sys.argv[1:]:
            print(json.dumps({"path": path, **runner.look(np.load(path, mmap_mode="r"), seed=0)}))
