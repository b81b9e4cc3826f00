"""`nextlook.export`."""

import copy
import hashlib
import json
import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from nextlook.deploy import descent
from nextlook.deploy.graphs import graph_of
from nextlook.deploy.joining import joined
from nextlook.deploy.step import INPUTS, OUTPUTS, Step
from nextlook.errors import UsageError, listed
from nextlook.files import save
from nextlook.methods.base import Method
from nextlook.methods.gain.method import Gain
from nextlook.model.classifier import Classifier
from nextlook.model.finder import findable, finder_of
from nextlook.model.model import Model, classifier_of

EXPORT_VERSION = 1
GRAPH, DESCRIPTION, RUNNER = "step.onnx", "export.json", "runner.py"

_OF_THE_CONFIG = {"classes", "stop", "types", "ordinary", "miscounts", "pixel_size", "pixel_range"}
_GRID_RUNNER = "nextlook.portable.grid_runner"


def export(model: Model, out: str | os.PathLike[str]) -> None:
    """Write a model's networks as ONNX, its geometry and stop rule as JSON, and a runner.

    `export.json` holds the classes, the geometry, the pixels' units and size, the stop rule, the limits for
    holding a scene, and the graphs' digests. `zoom` gives `reader.onnx`, and a `map-N.onnx` for each coarser
    level. `gain` gives `step.onnx`. For a runner in another language, that graph has these inputs:

    - `pixels` (footprint, footprint, channels): the read at the canvas's resolution, in the training images'
      units, with `mean` beyond the scene's edge.
    - `position` (2,), int64: one of `tops`, and one of `lefts`.
    - `state` (`state`,): zeros at first.

    And these outputs:

    - `probabilities` (classes,): before any temperature.
    - `scores` (tops × lefts,): of the next position. The caller bans those that were visited.
    - `next_state` (`state`,): for a calibrated model, it ends with the counts that unfamiliarity goes by.

    Args:
        model: Of the method `gain` or `zoom`, without parts of your own. Any backbone goes into the graph.
        out: A folder. An earlier export in it is replaced.

    >>> nextlook.export(model, "exported")
    >>> sorted(path.name for path in Path("exported").iterdir())
    ['export.json', 'runner.py', 'step.onnx']
    """
    out, classifier = Path(out), classifier_of(model)
    method, config = copy.deepcopy(_exportable(classifier, out)).cpu(), classifier.config
    if isinstance(method, Gain):
        step = Step(
            method, config.repeats, bool(classifier.calibration and classifier.calibration.familiarity)
        )
        graphs, runner = {GRAPH: graph_of(step, step.example(), INPUTS, OUTPUTS)}, _GRID_RUNNER
        own = _grid_of(step)
    else:
        graphs, own, runner = descent.exported(method)
        own |= {"repeats": config.repeats or 1}
        own |= {"finding": finder_of(classifier).exported()} if findable(classifier) else {}
    description = {
        "nextlook_export": EXPORT_VERSION,
        # The runner checks these, so a write that fails halfway cannot pair old weights with new names.
        "graphs": {name: hashlib.sha256(graph).hexdigest() for name, graph in graphs.items()},
        "several_labels": not classifier.task.is_exclusive,
        "nodata": config.decoding.nodata,
        **config.preprocessing.model_dump(mode="json", include={"white", "mean", "deviation"}),
        **config.model_dump(mode="json", include=_OF_THE_CONFIG),
        "departures": classifier.departures,
        **own,
    }
    save(out / DESCRIPTION, (json.dumps(description) + "\n").encode())
    for name, content in {**graphs, RUNNER: joined(runner).encode()}.items():
        save(out / name, content)


def _exportable(model: Classifier, out: Path) -> Method:
    config, method, calibration = model.config, model.method, model.calibration
    if config.method not in ("gain", "zoom") or config.own_method:
        raise UsageError(f"Only `gain` and `zoom` models can be exported, and this one is `{config.method}`.")
    if config.sensor or model.leader or (calibration and calibration.policy):
        raise UsageError("A model with parts of your own cannot be exported.")
    if model.precision not in (None, "float32"):
        raise UsageError("An export is in float32. Load the model without `precision`.")
    if config.method == "zoom" and calibration and calibration.travel_cost:
        raise UsageError("The runner of `zoom` knows no cost of travel. Calibrate the model without one.")
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise UsageError("Exporting needs the 'export' extra. Run: pip install onnx onnxscript onnxruntime")
    ours = (GRAPH, DESCRIPTION, RUNNER, "reader.onnx", "map-?.onnx")
    present = [path.name for pattern in ours for path in out.glob(pattern)]
    if present and not (DESCRIPTION in present and b'"nextlook_export"' in (out / DESCRIPTION).read_bytes()):
        raise UsageError(f"{out} holds {listed(present)}, but no export to replace. Choose another --out.")
    return method


@torch.no_grad()
def _grid_of(step: Step) -> dict[str, Any]:
    policy, observer, geometry = step.policy, step.observer, step.sensor.geometry
    first_scores = None
    if policy.first == "learned":
        blank, history = observer.start(1), torch.zeros(1, 0, 2, dtype=torch.long)
        log_belief = observer.log_belief(blank)
        first_scores = policy.scores(policy.head(blank, log_belief, history), log_belief)[0].tolist()
    return {
        "canvas": geometry.canvas,
        "glimpse": geometry.glimpse,
        "footprint": geometry.footprint,
        "tops": policy.grid.tops.tolist(),
        "lefts": policy.grid.lefts.tolist(),
        "first_scores": first_scores,
        "sharp": geometry.sharp_pixels().tolist(),
        "state": sum(step.sizes),
    }
