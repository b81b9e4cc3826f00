"""A stage's gradients: those of one batch, averaged over the ranks that each hold a part of it."""

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from nextlook.distributed import Ranks
from nextlook.errors import UsageError
from nextlook.methods.base import Loss, Stage
from nextlook.methods.batch import Batch


class _StageLoss(nn.Module):
    """DistributedDataParallel follows one module's `forward`, and a loss calls many modules as it likes."""

    def __init__(self, stage: Stage) -> None:
        super().__init__()
        self.trains = stage.trains
        # Told to look for unused parameters, torch warns on every rank unless it finds one.
        self.unused = nn.Parameter(next(stage.trains.parameters()).new_zeros(1))
        self._loss = stage.loss

    def forward(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        if not isinstance(loss := self._loss(batch), Loss):
            raise UsageError(f"A stage's loss must give a `parts.Loss`, not {type(loss).__name__}.")
        return loss.total, {name: term.detach() for name, term in loss.terms.items()}


class Gradients:
    def __init__(self, stage: Stage, ranks: Ranks) -> None:
        self.stage = stage
        self._ranks = ranks
        self._is_first = True
        self._loss: nn.Module = _StageLoss(stage)
        if ranks.size > 1:
            # Settings can turn a loss's terms off, which leaves some parameters without a gradient.
            self._loss = DistributedDataParallel(
                self._loss, process_group=ranks.tensor_group, find_unused_parameters=True
            )

    def compute(self, batch: Batch, share: float) -> dict[str, float]:
        """Set the gradients from this rank's `share` of a batch, and return the whole batch's terms."""
        ranks, trains = self._ranks, self.stage.trains
        trains.zero_grad()
        with torch.enable_grad():
            total, terms = self._loss(batch)
            # The ranks' gradients are averaged evenly, though their parts can differ by an image.
            (total * (share * ranks.size)).backward()
        if self._is_first:  # ActNorm has set its parameters from each rank's own images
            ranks.copy_from_leader(trains.parameters())
            self._is_first = False
        values = {"loss": total, **terms}
        return dict(
            zip(values, ranks.summed(*(share * each.item() for each in values.values())), strict=True)
        )
