"""What is known of a batch's scenes, whether it comes from one label, from several, or from boxes."""

from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from nextlook.methods.batch import Batch
from nextlook.methods.zoom.views import Marks

_UNBOXED = 0.25  # how firmly an unboxed thing that looks like an object is held to be none


def flags_of(labels: Tensor, outputs: int) -> Tensor:
    """The classes (scenes, outputs) of each scene. Among several labels, the last output means none."""
    if labels.ndim == 1:
        return one_hot(labels, outputs).bool()
    return torch.cat([labels, ~labels.any(dim=1, keepdim=True)], dim=1)


def shares_done(batch: Batch) -> Tensor:
    """The share (batch, k) of its scene that each region covers, of those that are done."""
    regions = batch.done.nan_to_num().reshape(len(batch), batch.done.shape[1], 4).to(batch.labels.device)
    sizes = regions.new_tensor(batch.sizes)[:, None]
    return ((regions[..., 2:].minimum(sizes - regions[..., :2])) / sizes).prod(dim=-1)


def are_done(batch: Batch) -> Tensor:
    """(batch,): in which scenes all is boxed, even if the boxes are partial."""
    return (shares_done(batch) >= 1).any(dim=1)


@dataclass(frozen=True)
class Supervision:
    boxes: Marks  # the user's
    leads: Marks  # the teacher's, in scenes without boxes
    is_own: Tensor  # (batch, classes): whose evidence a scene holds
    is_known: Tensor  # (batch,): whether its boxes are all of its evidence
    is_open: Tensor  # (batch,): whether it may hold unboxed evidence of any class
    is_several: bool  # so a class that the label leaves out is surely absent
    ignored: Tensor  # (batch, m, 4), as `Batch` has them
    done: Tensor = field(default_factory=lambda: torch.zeros(0, 0, 4))  # the same

    @classmethod
    def of(cls, batch: Batch, barred: Tensor, is_partial: bool) -> "Supervision":
        is_box = batch.boxes[..., 0].isfinite() & (barred[batch.box_labels] == 0)
        is_own, has_box = flags_of(batch.labels, len(barred)) & (barred == 0), is_box.any(dim=1)
        rows, is_several, is_empty = batch.notes["leads"], batch.labels.ndim > 1, ~is_own.any(dim=1)
        # A scene with no label at all is not known to be empty, but one of the empty class is.
        is_open = is_partial & (has_box | (is_several & is_empty)) & ~are_done(batch)
        return cls(
            Marks(batch.boxes.nan_to_num(), batch.box_labels, is_box.float()),
            Marks(rows[..., :4], rows[..., 5].long(), rows[..., 4] * ~has_box[:, None]),
            is_own,
            (has_box | is_empty) & ~is_open,
            is_open,
            is_several,
            batch.ignored,
            batch.done,
        )

    def ignores(self, places: Tensor, margin: Tensor | float) -> Tensor:
        """Which places (batch, views, cells, 2) lie in a region to ignore, or within a margin of one."""
        return _lie_in(self.ignored, places, margin)

    def is_sure_of(self, places: Tensor, margin: Tensor | float) -> Tensor:
        """The same, for the regions that are done."""
        return _lie_in(self.done, places, margin)

    def firmness(self, is_likely: Tensor, elsewhere: Tensor) -> Tensor:
        """How firmly (batch, ...) what has no box is background. In a scene that is not open, `elsewhere`.

        Objects come in groups, so in a scene with a box, a likely thing is let be. In any other it is doubted
        a little, or a false find would never be unlearned.
        """
        shape = -1, *[1] * (is_likely.ndim - 1)
        doubt = _UNBOXED * (self.boxes.worth.sum(dim=1) == 0).view(shape)
        return doubt.where(is_likely, 1).where(self.is_open.view(shape), elsewhere)


def _lie_in(regions: Tensor, places: Tensor, margin: Tensor | float) -> Tensor:
    corners, sides = regions[:, None, None].split(2, dim=-1)
    beyond = ((places[..., None, :] - corners - sides / 2).abs() - sides / 2).amax(dim=-1)
    return (beyond <= margin).any(dim=-1)
