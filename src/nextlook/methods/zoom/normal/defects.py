"""Learning what a few defects look like. That only ever adds to a place's log-odds, so others still show."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from nextlook.methods.batch import Batch
from nextlook.methods.zoom.normal.gallery import Gallery, mirrored
from nextlook.methods.zoom.normal.surprise import CELL, JUDGED, PATCH, Surprise
from nextlook.methods.zoom.views import lattice, windows_around

_VIEWS = 64  # of each defective scene
_ODDEST = 3  # places of each view that count as its defect
_UPDATES, _BATCH, _RATE = 300, 128, 3e-3
_UNMOVED, _GAIN = 0.9, 2.5  # the share of good places that gain nothing, and the log-odds a deviation beyond


def views_of(surprise: Surprise, gallery: Gallery, batch: Batch, boxes: Tensor, level: int) -> Tensor:
    """Descriptors (n, values) of a scene's defects, which lie in boxes (n, 4)."""
    side, ways = gallery.patches.shape[1], gallery.ways.nonzero()[:, 0].tolist()
    corners, sides = boxes[torch.arange(_VIEWS) % len(boxes)].float().cpu().split(2, dim=-1)
    draws = batch.uniform(2, _VIEWS, 2)[0].cpu()
    centres = corners + sides * draws[0] + (draws[1] - 0.5) * side * 2**level / 2
    pixels, starts = windows_around(batch, centres[None], torch.full((1, _VIEWS, 1), level), side)
    points = starts[0, :, None] + (lattice(side, side, centres) + 0.5) * 2**level
    apart = (points - (corners + sides / 2)[:, None]).abs() - sides[:, None] / 2
    is_inside = (apart.amax(dim=-1) <= CELL << level >> 1).view(_VIEWS, side, side, 1).to(pixels.device)
    views, insides = (
        torch.stack([mirrored(view, ways[at % len(ways)]) for at, view in enumerate(each)])
        for each in (pixels[0], is_inside)
    )
    descriptors = surprise.descriptors(PATCH, views).flatten(1, 2)
    insides = insides[:, ::CELL, ::CELL][:, JUDGED, JUDGED].flatten(1)
    best = surprise.log_odds(PATCH, descriptors).masked_fill(~insides, -torch.inf).topk(_ODDEST)
    return descriptors.take_along_dim(best.indices[..., None], dim=1)[best.values.isfinite()]


def learn(surprise: Surprise, defective: Tensor, generator: torch.Generator) -> None:
    """By logistic regression of descriptors (n, values) against those in the memory."""
    memory = surprise.memories[PATCH]
    good, line = (pad(memory.entries[memory.is_used], (0, 1), value=1)), torch.zeros_like(surprise.defects)
    defective, optimiser = pad(defective, (0, 1), value=1), torch.optim.AdamW([line], weight_decay=1)
    for update in range(_UPDATES):
        optimiser.param_groups[0]["lr"] = _RATE * (1 - update / _UPDATES)
        weights = (good @ line).sigmoid().cpu() + 0.03  # those that pass for defects matter most
        some = good[torch.multinomial(weights, 3 * _BATCH, replacement=True, generator=generator)]
        others = defective[torch.randint(len(defective), (_BATCH,), generator=generator)]
        line.grad = (some @ line).sigmoid() @ some / len(some) - (-others @ line).sigmoid() @ others / _BATCH
        optimiser.step()
    scores = good @ line
    line[-1] -= scores.quantile(_UNMOVED)
    surprise.defects.copy_(_GAIN * line / scores.std())
