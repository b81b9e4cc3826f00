"""Hard visual attention: find, count and label what is in a large scene, without reading all of it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nextlook.errors import NextlookError, NextlookWarning, UsageError

if TYPE_CHECKING:
    from nextlook.analysis.audit import Audit, audit
    from nextlook.analysis.calibration import calibrate
    from nextlook.analysis.evaluation import Evaluation, evaluate
    from nextlook.analysis.explanation import explain
    from nextlook.batches.verbs import find, predict
    from nextlook.core.boxes import Box
    from nextlook.core.episode import Episode
    from nextlook.core.options import EpisodeOptions
    from nextlook.core.trace import Trace
    from nextlook.data.columns import Annotations, Table
    from nextlook.data.inspection import Check, check
    from nextlook.data.regions import read_regions
    from nextlook.deploy.export import export
    from nextlook.model.finds import Count, Finds, Found
    from nextlook.model.model import Model, load
    from nextlook.model.prediction import Prediction
    from nextlook.outputs.writing import write_finds
    from nextlook.serving.serve import serve
    from nextlook.studies.comparison.compare import compare
    from nextlook.studies.comparison.results import Comparison
    from nextlook.training.train import train
    from nextlook.workbench.launch import studio

__all__ = [
    "Annotations",
    "Audit",
    "Box",
    "Check",
    "Comparison",
    "Count",
    "Episode",
    "EpisodeOptions",
    "Evaluation",
    "Finds",
    "Found",
    "Model",
    "NextlookError",
    "NextlookWarning",
    "Prediction",
    "Table",
    "Trace",
    "UsageError",
    "audit",
    "calibrate",
    "check",
    "compare",
    "evaluate",
    "explain",
    "export",
    "find",
    "load",
    "predict",
    "read_regions",
    "serve",
    "studio",
    "train",
    "write_finds",
]

# Imported on first use, so that `nextlook --help` does not wait for torch.
_HOMES = {
    "Audit": "analysis.audit",
    "Box": "core.boxes",
    "Check": "data.inspection",
    "Comparison": "studies.comparison.results",
    "Count": "model.finds",
    "Episode": "core.episode",
    "EpisodeOptions": "core.options",
    "Evaluation": "analysis.evaluation",
    "Finds": "model.finds",
    "Found": "model.finds",
    "Model": "model.model",
    "Prediction": "model.prediction",
    "Annotations": "data.columns",
    "Table": "data.columns",
    "Trace": "core.trace",
    "audit": "analysis.audit",
    "calibrate": "analysis.calibration",
    "check": "data.inspection",
    "compare": "studies.comparison.compare",
    "evaluate": "analysis.evaluation",
    "explain": "analysis.explanation",
    "export": "deploy.export",
    "find": "batches.verbs",
    "load": "model.model",
    "predict": "batches.verbs",
    "read_regions": "data.regions",
    "serve": "serving.serve",
    "studio": "workbench.launch",
    "train": "training.train",
    "write_finds": "outputs.writing",
}


def __getattr__(name: str) -> Any:
    if name in ("parts", "sklearn", "gymnasium", "microscope"):
        return import_module(f"nextlook.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'nextlook' has no attribute {name!r}")
    return getattr(import_module(f"nextlook.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "parts"]
