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
    flag_choices,
    flag_set,
    has_calibrated_size,
    is_guaranteed,
    label_set,
    may_stop,
    promised_answer,
    tempered,
)
from nextlook.portable.units import Array, conformed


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

    def look(self, image: Array, seed: int | None = None) -> dict[str, Any]:
        """Classify an H×W[×C] array."""
        return self.run(image.shape[0], image.shape[1], reader_of(image), seed)

    def in_training_units(self, values: Array, dtype: np.dtype[Any]) -> Array:
        """Values (height, width, channels) that came as `dtype`."""
        nodata = self.model.nodata
        if (dtype.kind == "f" and np.isnan(values).any()) or (
            nodata is not None and (values == nodata).all(axis=-1).any()
        ):
            raise ValueError("The pixels hold NaN or nodata, which only the library leaves out.")
        return conformed(values.astype(np.float32), dtype, self.model)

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
        self, belief: Array, size: Array, held: str | None, counts: Any, **others: Any
    ) -> dict[str, Any]:
        """`counts` are the sum of the reads' `appearance`, if the model is `familiar` with any."""
        fitted, familiar, classes = self.fitted, self.familiar, self.model.classes
        if self.has_several_labels:
            names = [classes[index] for index in np.flatnonzero(belief > 0.5)]
            chance, members = np.maximum(belief, 1 - belief).prod(), flag_set(belief, fitted, classes)
            others["labels"] = None if held else names
        else:
            names = [classes[answer := promised_answer(belief, fitted)]]
            chance, members = belief[answer], label_set(belief, fitted, classes)
        unfamiliar = bool(distances(counts, familiar) > familiar.limit) if familiar else None
        has_lapsed = fitted and (
            fitted.precision not in (None, "float32") or not has_calibrated_size(size.tolist(), fitted)
        )
        return {
            "label": None if held else ";".join(names),
            "probability": float(chance),
            "held": held,
            "label_set": None if held else members,
            "guaranteed": is_guaranteed(fitted, has_lapsed, unfamiliar, held),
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
