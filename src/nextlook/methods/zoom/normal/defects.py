"""Learning what a few defects look like. That only ever adds to a place's log-odds, so others still show."""

import torch
from torch import Tensor
from torch.nn.functional import softplus

from nextlook.methods.batch import Batch
from nextlook.methods.zoom.normal.gallery import Gallery, mirrored
from nextlook.methods.zoom.normal.surprise import CELL, JUDGED, PATCH, Surprise, log_odds_of
from nextlook.methods.zoom.views import lattice, windows_around

_VIEWS = 64  # of each defective scene
_UPDATES, _BATCH, _RATE, _DECAY = 300, 128, 3e-3, 1.0
_MARGIN = 15.0  # the log-odds to which a defect is raised, where a usual good scene's worst place has 0


def views_of(
    surprise: Surprise, gallery: Gallery, batch: Batch, boxes: Tensor, level: int
) -> tuple[Tensor, Tensor]:
    """Of a scene's defects in boxes (n, 4): descriptors (views, places, dimensions), and their log-odds.

    Those are −inf outside the boxes.
    """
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
    is_kept = (insides := insides[:, ::CELL, ::CELL][:, JUDGED, JUDGED].flatten(1)).any(dim=1)
    logits = surprise.log_odds(PATCH, descriptors).masked_fill(~insides, -torch.inf)
    best = logits[is_kept].topk(min(8, logits.shape[1]))
    return descriptors[is_kept].take_along_dim(best.indices[..., None], dim=1), best.values


def learn(surprise: Surprise, descriptors: Tensor, logits: Tensor, generator: torch.Generator) -> None:
    """Raise some place in each of `views_of`'s views, and none of those that the memory holds."""
    memory, head = surprise.memories[PATCH], surprise._likeness
    good, own = memory.entries[memory.is_used], log_odds_of(memory.strangeness())
    optimiser = torch.optim.AdamW(head.parameters(), weight_decay=_DECAY)
    for update in range(_UPDATES):
        optimiser.param_groups[0]["lr"] = _RATE * (1 - update / _UPDATES)
        if update % 20 == 0:  # good places that come near the alarm matter most
            weights = (own + surprise.likeness(good)).div(3).sigmoid().cpu() + 0.02
        negatives = torch.multinomial(weights, 4 * _BATCH, replacement=True, generator=generator)
        positives = torch.randint(len(logits), (_BATCH,), generator=generator)
        with torch.enable_grad():
            raised = logits[positives] + surprise.likeness(descriptors[positives])
            loss = softplus(_MARGIN - raised.amax(dim=1)).mean()
            loss = loss + COST[0] * surprise.likeness(good[negatives]).mean()
            optimiser.zero_grad()
            loss.backward()
        optimiser.step()


COST = [10.0]
