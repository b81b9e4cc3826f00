"""`nextlook.export`."""

import copy
import hashlib
import json
import logging
import os
import warnings
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from nextlook.core.files import atomic_write, make_folder
from nextlook.deploy.step import INPUTS, OUTPUTS, Step
from nextlook.errors import UsageError, listed
from nextlook.methods.gain.method import Gain
from nextlook.model.classifier import Classifier
from nextlook.model.model import Model, classifier_of

EXPORT_VERSION = 1
GRAPH, DESCRIPTION, RUNNER = "step.onnx", "export.json", "runner.py"


def export(model: Model, out: str | os.PathLike[str]) -> None:
    """Write one step of a `gain` model as ONNX, its geometry and stop rule as JSON, and a runner.

    Args:
        model: Of the method `gain`, with neither a backbone nor parts of your own.
        out: A folder. An earlier export in it is replaced.

    >>> nextlook.export(model, "exported")
    >>> sorted(path.name for path in Path("exported").iterdir())
    ['export.json', 'runner.py', 'step.onnx']
    """
    out, classifier = Path(out), classifier_of(model)
    step = Step(copy.deepcopy(_exportable(classifier, out)).cpu(), classifier.config.repeats).eval()
    graph = _graph(step)
    # The runner checks this digest, so a write that fails halfway cannot pair old weights with new names.
    description = _description(classifier, step) | {"graph": hashlib.sha256(graph).hexdigest()}
    contents = {
        DESCRIPTION: (json.dumps(description) + "\n").encode(),
        GRAPH: graph,
        RUNNER: files("nextlook.deploy").joinpath(RUNNER).read_bytes(),
    }
    make_folder(out)
    for name, content in contents.items():
        atomic_write(out / name, content)


def _exportable(model: Classifier, out: Path) -> Gain:
    config = model.config
    if type(model.method) is not Gain:
        raise UsageError(f"Only `gain` models can be exported, and this one is `{model.config.method}`.")
    calibration = config.stop.calibration
    if config.backbone or config.sensor or model.leader or (calibration and calibration.policy):
        raise UsageError("A model with a backbone, or with parts of your own, cannot be exported.")
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise UsageError("Exporting needs onnx and onnxscript. Install `nextlook[export]`.")
    present = [name for name in (GRAPH, DESCRIPTION, RUNNER) if (out / name).exists()]
    if present and not (DESCRIPTION in present and b'"nextlook_export"' in (out / DESCRIPTION).read_bytes()):
        raise UsageError(f"{out} holds {listed(present)}, but no export to replace. Choose another --out.")
    return model.method


def _graph(step: Step) -> bytes:
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)  # it reports each torchvision operator that it has no use for
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning), torch.no_grad():
            program = torch.onnx.export(
                step, step.example(), input_names=INPUTS, output_names=OUTPUTS, dynamo=True, verbose=False
            )
    finally:
        logger.setLevel(level)
    assert program is not None
    proto = program.model_proto
    for node in proto.graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths
    return proto.SerializeToString()


@torch.no_grad()
def _description(model: Classifier, step: Step) -> dict[str, Any]:
    config, policy, observer = model.config, step.policy, step.observer
    first_scores = None
    if policy.first == "learned":
        blank, history = observer.start(1), torch.zeros(1, 0, 2, dtype=torch.long)
        log_belief = observer.log_belief(blank)
        logits = policy.head(blank, log_belief, history)
        first_scores = policy.scores(logits, log_belief)[0].tolist()
    return {
        "nextlook_export": EXPORT_VERSION,
        "classes": model.classes,
        "canvas": [step.sensor.geometry.height, step.sensor.geometry.width],
        "glimpse": step.sensor.geometry.glimpse,
        "footprint": step.sensor.geometry.footprint,
        "tops": policy.grid.tops.tolist(),
        "lefts": policy.grid.lefts.tolist(),
        "first_scores": first_scores,
        "white": config.preprocessing.white,
        "mean": config.preprocessing.mean,
        "state": sum(step.sizes),
        "stop": config.stop.model_dump(mode="json"),
    }
