"""Everything that a run needs to go on, in one safetensors file.

There is no generator state: each batch's randomness derives from the seed and the batch's number.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel, Field
from safetensors import SafetensorError
from torch import Tensor

from nextlook.data.splitting import SplitRecord
from nextlook.errors import UsageError
from nextlook.model.config import ModelConfig
from nextlook.model.storage import check_version
from nextlook.model.tensors import prefixed, read_tensors, serialised, unprefixed
from nextlook.recipe import Recipe
from nextlook.training.schedule import Plateau

CHECKPOINT_VERSION = 1


class RunState(BaseModel):
    """How far a run has come."""

    stage: int = 0  # one past the last when finished
    batches: int = 0
    earlier_stages_batches: int = 0
    seconds: float = 0.0
    encoded: tuple[int, int] | None = None  # once a backbone is done: the images, and the positions of each
    encoding_seconds: float = 0.0  # of those, before the stages: a backbone's, and the method's study
    has_studied: bool = False
    must_conclude: bool = False  # after the last stage
    plateau: Plateau = Plateau()
    validation_images: int | None = None  # fixed by a stage's first validation, so that its scores compare
    best_score: tuple[float, float] | None = None  # mean balanced accuracy, and minus the mean cross-entropy
    best_batches: int = 0  # when that score was reached
    sums: dict[str, float] = Field(default_factory=dict)  # of loss terms since the last row of metrics
    summed_batches: int = 0
    metrics: list[dict[str, Any]] = Field(default_factory=list)

    def has_finished(self, stages: int) -> bool:
        return self.stage == stages and not self.must_conclude and (stages > 0 or self.has_studied)


@dataclass(frozen=True)
class Checkpoint:
    recipe: Recipe
    config: ModelConfig
    data_digest: str
    state: RunState
    weights: dict[str, Tensor]
    best_weights: dict[str, Tensor]  # empty before the last stage's first validation
    optimiser: dict[str, Tensor]
    averages: dict[str, Tensor]  # of the stage's parameters, if the settings ask for them
    notes: dict[str, Tensor]  # from the method's study
    origin_splits: SplitRecord  # of the model that the run started from, if any

    def to_bytes(self) -> bytes:
        tensors = prefixed("weights", self.weights) | prefixed("best", self.best_weights)
        metadata = {
            "format_version": str(CHECKPOINT_VERSION),
            "options": json.dumps(self.recipe.model_dump(mode="json")),
            "config": json.dumps(self.config.model_dump(mode="json")),
            "data_digest": self.data_digest,
            "state": self.state.model_dump_json(),
        }
        tensors |= prefixed("optimiser", self.optimiser) | prefixed("average", self.averages)
        tensors |= prefixed("notes", self.notes)
        tensors |= prefixed("origin", {name: torch.tensor(each) for name, each in self.origin_splits.items()})
        return serialised(tensors, metadata)


def read_checkpoint(path: Path) -> Checkpoint:
    damaged = UsageError(f"{path} is damaged. Restore it, or start again with --overwrite.")
    try:
        tensors, metadata = read_tensors(path)
        version = int(metadata["format_version"])
    except (SafetensorError, KeyError, ValueError):
        raise damaged from None
    check_version(version, CHECKPOINT_VERSION, path)
    try:
        return Checkpoint(
            recipe=Recipe.parse(json.loads(metadata["options"])),
            config=ModelConfig.parse(json.loads(metadata["config"])),
            data_digest=metadata["data_digest"],
            state=RunState.model_validate_json(metadata["state"]),
            weights=unprefixed("weights", tensors),
            best_weights=unprefixed("best", tensors),
            optimiser=unprefixed("optimiser", tensors),
            averages=unprefixed("average", tensors),
            notes=unprefixed("notes", tensors),
            origin_splits={name: each.numpy() for name, each in unprefixed("origin", tensors).items()},
        )
    except (KeyError, ValueError):
        raise damaged from None
