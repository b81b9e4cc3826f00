"""The loss of the head for objects: a heat map of their centres, and at those, their boxes."""

import math

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, max_pool2d

from nextlook.core.pyramid import Pyramid
from nextlook.methods.zoom.supervision import Supervision
from nextlook.methods.zoom.views import Views, lattice
from nextlook.portable.detections import octaves

_SPREAD = 0.2  # of an object's sides: the deviations of the Gaussian around its centre
_LEAST_SPREAD = 0.6  # of a cell
_LIKELY = 0.35  # the heat from which an unboxed thing in an open scene is no longer held to be background


def detection_error(outputs: Tensor, views: Views, known: Supervision, pyramid: Pyramid | None) -> Tensor:
    """From outputs (batch, views, cells, classes + 4), by the quality focal loss of Li et al. (2020).

    With a pyramid, an object is hot only at the levels that suit its size.
    """
    count, marks, outputs = outputs.shape[1], views.marks_among(known.boxes), outputs.flatten(0, 1)
    rows = math.isqrt(outputs.shape[1])
    cell, inverse = views.side / rows, views.warps.flatten(0, 1).inverse().mT

    # In cells of each view. A box turns as the ellipse inside it does.
    corners, sides = marks.boxes.split(2, dim=-1)
    centres = (corners + sides / 2 - views.places.flatten(0, 1)[:, None]) @ inverse / cell + rows / 2
    sides = (sides.square() @ inverse.square()).sqrt().clamp(min=1e-3) / cell
    offsets = centres[:, None] - lattice(rows, rows, centres)[:, None]  # (views, cells, marks, 2)
    apart = (offsets / (_SPREAD * sides).clamp(min=_LEAST_SPREAD)[:, None]).square().sum(dim=-1)
    nearest = apart.amin(dim=1, keepdim=True).clamp(max=1.5)  # so an object's best cell has a heat of 1
    closeness = (0.5 * (nearest - apart)).exp() * marks.worth[:, None]
    fits = (
        _fits(sides * cell, views.levels.flatten(0, 1), pyramid) if pyramid else torch.ones_like(marks.worth)
    )
    slots = (closeness * (fits[:, None] + 0.1)).argmax(dim=-1)
    closeness, fits = closeness.gather(-1, slots[..., None])[..., 0], fits.gather(1, slots)

    logits, heat = outputs[..., :-4], closeness * fits
    targets = torch.zeros_like(logits).scatter(-1, marks.classes.gather(1, slots)[..., None], heat[..., None])
    chances = logits.sigmoid()
    errors = binary_cross_entropy_with_logits(logits, targets, reduction="none")
    taught = _background(chances.detach(), known, count)
    if known.done.numel():  # with half a cell, so that a small region holds some cell's place
        margin = cell / 2 * 2 ** views.levels[..., None]
        is_sure = known.is_sure_of(views.spots(views.side // rows), margin)
        taught = taught.masked_fill(is_sure.flatten(0, 1)[..., None], 1)
    if known.ignored.numel():
        taught = taught * ~known.ignores(views.spots(views.side // rows), 0).flatten(0, 1)[..., None]
    taught = taught.masked_fill(closeness[..., None] > 0.05, 1)
    misnamed = (errors * (targets - chances).square() * taught).sum()

    weights = closeness * (closeness > 0.2) * fits.clamp(min=0.2)
    offsets = offsets.take_along_dim(slots[..., None, None], dim=2)[:, :, 0]
    sides = sides.take_along_dim(slots[..., None], dim=1)
    misplaced = (2 * outputs[..., -4:-2] - offsets).abs() / sides.clamp(min=2)
    missized = (outputs[..., -2:] - (sides / 4).log()).abs()
    misdrawn = ((misplaced + missized / 2).sum(dim=-1) * weights).sum()
    return (misnamed + misdrawn) / weights.sum().clamp(min=len(outputs) / 2)


def _fits(sides: Tensor, levels: Tensor, pyramid: Pyramid) -> Tensor:
    """From 0 to 1 (views, marks): how well objects with those sides in a view suit its level (views, 1)."""
    sizes = torch.from_numpy(octaves(sides.cpu().numpy(), pyramid.window)).to(sides)
    too_small = (-1 - sizes) * (levels > pyramid.object_levels[0])
    too_large = sizes * (levels < pyramid.object_levels[-1])
    return ((1 - too_small.maximum(too_large)) / 0.7).clamp(0, 1)


def _background(chances: Tensor, known: Supervision, views: int) -> Tensor:
    """How firmly (batch × views, cells, classes) a class is held to be absent, away from any box."""
    is_absent = known.is_known[:, None] | ~known.is_own
    rows = math.isqrt(chances.shape[1])
    around = max_pool2d(chances.amax(dim=-1).view(-1, rows, rows), 5, 1, 2).view(-1, views, rows**2, 1)
    firmness = known.firmness(around > _LIKELY, is_absent[:, None, None].to(chances))
    return firmness.flatten(0, 1)
