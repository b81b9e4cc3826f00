"""A run's folder: the model, its checkpoint and its metrics."""

import json
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from nextlook.data.splitting import SplitRecord
from nextlook.errors import UsageError, warn
from nextlook.files import atomic_write, claimed
from nextlook.methods.base import Method
from nextlook.migrations import models
from nextlook.model import storage
from nextlook.model.config import OwnCode
from nextlook.model.storage import CHECKPOINT
from nextlook.model.tensors import serialised
from nextlook.training.checkpoint import Checkpoint, read_checkpoint
from nextlook.training.origin import Origin

METRICS = "metrics.jsonl"


@dataclass
class RunFolder:
    """Where a run writes, if anywhere. It is the only writer there until `held` closes."""

    out: Path | None
    resume: bool
    overwrite: bool
    held: ExitStack = field(default_factory=ExitStack)
    _is_claimed: bool = False

    def __post_init__(self) -> None:
        if self.resume and (self.overwrite or self.out is None):
            raise UsageError("To resume, give the run's folder as --out, and leave out --overwrite.")

    def origin(self, start_from: Path | None) -> Origin:
        """A folder that is not there yet is left for `claim`, so that no mistake in the options makes one."""
        if self.out and start_from and start_from.resolve() == self.out.resolve():
            raise UsageError(
                "The new run would replace the model in --from as it begins. Choose another --out."
            )
        if self.out and self.out.is_dir() and (earlier := self.claim(self.resume)):
            return Origin.of(earlier)
        return Origin.read(start_from) if start_from else Origin()

    def claim(self, resume: bool = False) -> Checkpoint | None:
        if self.out is None or self._is_claimed:
            return None
        self.held.enter_context(claimed(self.out))
        self._is_claimed = True
        return earlier_run(self.out, resume=resume, overwrite=self.overwrite)

    def save(self, splits: SplitRecord, checkpoint: Checkpoint) -> None:
        if self.out is not None:
            write_run(self.out, checkpoint, splits)


def earlier_run(out: Path, *, resume: bool, overwrite: bool) -> Checkpoint | None:
    """The checkpoint to go on from, if any. Refuses a folder whose content the run may not replace."""
    storage.refuse_foreign_files(out)
    has_checkpoint = (out / CHECKPOINT).exists()
    if resume and has_checkpoint:
        return read_checkpoint(out / CHECKPOINT)
    if overwrite or not (has_checkpoint or storage.holds_model(out) or (out / METRICS).exists()):
        return None
    if has_checkpoint:
        raise UsageError(
            f"{out} already holds a run. Go on with --resume, replace it with --overwrite, or change --out."
        )
    raise UsageError(
        f"{out} holds an earlier model or run, without a checkpoint. Use --overwrite, or change --out."
    )


def has_finished(out: Path, method: type[Method]) -> bool:
    """Whether `out` holds a model that has no training left to do."""
    if not storage.holds_model(out) or not (out / CHECKPOINT).exists():
        return storage.holds_model(out)
    checkpoint = read_checkpoint(out / CHECKPOINT)
    if checkpoint.config.retired:
        return models.has_finished(checkpoint.config.method, checkpoint.state.stage)
    return checkpoint.state.has_finished(len(checkpoint.config.build(OwnCode(method)).stages()))


def last_metrics(out: Path) -> dict[str, Any]:
    """The last row of a run's metrics, which is empty if the folder has none."""
    try:
        return json.loads((out / METRICS).read_text().splitlines()[-1])
    except (OSError, ValueError, IndexError):
        return {}


def seed_of_run(out: Path) -> int:
    """That which a model was trained with, or 0 if its checkpoint is gone."""
    return read_checkpoint(out / CHECKPOINT).recipe.seed if (out / CHECKPOINT).exists() else 0


def write_run(out: Path, checkpoint: Checkpoint, splits: SplitRecord) -> None:
    """The checkpoint comes first: the other files can be made again from it."""
    atomic_write(out / CHECKPOINT, checkpoint.to_bytes())
    weights = checkpoint.best_weights or checkpoint.weights
    calibrated = _calibrated_weights(out)
    if calibrated is None or serialised(calibrated) != serialised(weights):
        storage.write_model(out, checkpoint.config, weights, splits)
        if calibrated is not None:
            (out / storage.RELIABILITY_PLOT).unlink(missing_ok=True)
            warn(f"The weights in {out} have changed, so their calibration is gone. Calibrate them again.")
    atomic_write(out / METRICS, "".join(json.dumps(row) + "\n" for row in checkpoint.state.metrics).encode())


def _calibrated_weights(out: Path) -> dict[str, Tensor] | None:
    """Those of the model in `out`, if it has a calibration to lose."""
    try:
        return storage.read_model(out)[1] if storage.is_calibrated(out) else None
    except UsageError:
        return None
