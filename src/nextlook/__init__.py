"""Hard visual attention: classify a scene from a few glimpses, and see why each was chosen."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nextlook.errors import NextlookError, NextlookWarning, UsageError

if TYPE_CHECKING:
    from nextlook.analysis.audit import Audit, audit
    from nextlook.analysis.calibration import calibrate
    from nextlook.analysis.evaluation import Evaluation, evaluate
    from nextlook.analysis.explanation import explain
    from nextlook.core.episode import Episode
    from nextlook.core.geometry import Box
    from nextlook.core.trace import Trace
    from nextlook.data.inspection import Check, check
    from nextlook.deploy.export import export
    from nextlook.model.model import Model, load
    from nextlook.training.train import train

__all__ = [
    "Audit",
    "Box",
    "Check",
    "Episode",
    "Evaluation",
    "Model",
    "NextlookError",
    "NextlookWarning",
    "Trace",
    "UsageError",
    "audit",
    "calibrate",
    "check",
    "evaluate",
    "explain",
    "export",
    "load",
    "train",
]

# Imported on first use, so that `nextlook --help` does not wait for torch.
_HOMES = {
    "Audit": "analysis.audit",
    "Box": "core.geometry",
    "Check": "data.inspection",
    "Episode": "core.episode",
    "Evaluation": "analysis.evaluation",
    "Model": "model.model",
    "Trace": "core.trace",
    "audit": "analysis.audit",
    "calibrate": "analysis.calibration",
    "check": "data.inspection",
    "evaluate": "analysis.evaluation",
    "explain": "analysis.explanation",
    "export": "deploy.export",
    "load": "model.model",
    "train": "training.train",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'nextlook' has no attribute {name!r}")
    return getattr(import_module(f"nextlook.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
