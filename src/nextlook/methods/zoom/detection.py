"""The loss of the head for objects: a heat map of their centres, and at those, their boxes."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from nextlook.methods.zoom.supervision import Supervision
from nextlook.methods.zoom.views import Views, lattice

_SPREAD = 0.2  # of an object's sides: the deviations of the Gaussian around its centre
_LEAST_SPREAD = 0.6  # of a cell
_LIKELY = 0.25  # the heat from which an unboxed thing in an open scene is no longer held to be background


def detection_error(outputs: Tensor, views: Views, known: Supervision, smallest: Tensor) -> Tensor:
    """From outputs (batch, views, cells, classes + 4), by the quality focal loss of Li et al. (2020).

    An object of fewer scene pixels than a view's `smallest` (batch, views) is neither asked for nor held
    against it.
    """
    count, marks, outputs = outputs.shape[1], views.marks_among(known.boxes), outputs.flatten(0, 1)
    rows = round(outputs.shape[1] ** 0.5)
    cell, inverse = views.side / rows, views.warps.flatten(0, 1).inverse().mT

    # In cells of each view. A box turns as the ellipse inside it does.
    corners, sides = marks.boxes.split(2, dim=-1)
    is_wanted = sides.prod(dim=-1).sqrt() >= smallest.flatten()[:, None]
    centres = (corners + sides / 2 - views.places.flatten(0, 1)[:, None]) @ inverse / cell + rows / 2
    sides = (sides.square() @ inverse.square()).sqrt().clamp(min=1e-3) / cell
    offsets = centres[:, None] - lattice(rows, rows, centres)[:, None]  # (views, cells, marks, 2)
    apart = (offsets / (_SPREAD * sides).clamp(min=_LEAST_SPREAD)[:, None]).square().sum(dim=-1)
    nearest = apart.amin(dim=1, keepdim=True).clamp(max=1.5)  # so an object's best cell has a heat of 1
    heat, slots = ((0.5 * (nearest - apart)).exp() * marks.worth[:, None]).max(dim=-1)

    logits, is_wanted = outputs[..., :-4], is_wanted.gather(1, slots)
    targets = torch.zeros_like(logits).scatter(-1, marks.classes.gather(1, slots)[..., None], heat[..., None])
    chances = logits.sigmoid()
    errors = (
        binary_cross_entropy_with_logits(logits, targets, reduction="none") * (targets - chances).square()
    )
    is_absent = known.is_known[:, None] | (~known.is_own & ~known.is_open[:, None])
    weights = is_absent.repeat_interleave(count, dim=0)[:, None].to(errors)
    if known.is_open.any():
        around = torch.max_pool2d(chances.detach().amax(dim=-1).view(-1, rows, rows), 5, 1, 2).flatten(1)
        is_open = known.is_open.repeat_interleave(count)[:, None, None]
        weights = weights + is_open * (around < _LIKELY)[..., None]
    weights = weights.where(heat[..., None] < 0.05, is_wanted[..., None])

    heat = heat * is_wanted * (heat > 0.2)
    offsets = offsets.take_along_dim(slots[..., None, None], dim=2)[:, :, 0]
    sides = sides.take_along_dim(slots[..., None], dim=1)
    misplaced = (2 * outputs[..., -4:-2] - offsets).abs() / sides.clamp(min=2)
    missized = (outputs[..., -2:] - (sides / 4).log()).abs()
    boxed = ((2 * misplaced + missized / 2).sum(dim=-1) * heat).sum()
    return ((errors * weights).sum() + boxed / 2) / heat.sum().clamp(min=len(outputs) / 2)
