"""Where training looks: a beam down the pyramid, by the maps or, while they know nothing, by novelty."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool1d, avg_pool2d, conv2d, pad, unfold

from nextlook.methods.batch import Batch
from nextlook.methods.zoom.networks import Tone
from nextlook.methods.zoom.observer import are_near
from nextlook.methods.zoom.policy import Descent
from nextlook.methods.zoom.views import places_in_boxes

_MOST_BANDS = 4


def novelty(pixels: Tensor) -> Tensor:
    """(n, height, width): each 2×2 window's squared Mahalanobis distance from all these windows."""
    if pixels.shape[-1] > _MOST_BANDS:
        pixels = adaptive_avg_pool1d(pixels.flatten(0, 1), _MOST_BANDS).unflatten(0, pixels.shape[:2])
    padded = pad(pixels.permute(0, 3, 1, 2), (1, 0, 1, 0), mode="replicate")
    sample = unfold(padded, 2, stride=2).mT.flatten(0, 1)
    spreads, axes = torch.linalg.eigh(sample.T.cov(correction=0).cpu().double())  # MPS has no float64
    whiten = (axes / (spreads.clamp(min=0) + 1e-4 * spreads.mean() + 1e-8).sqrt()).T.float().to(pixels.device)
    distances = conv2d(padded, whiten.reshape(len(whiten), -1, 2, 2), -whiten @ sample.mean(dim=0)).square_()
    return avg_pool2d(distances.sum(dim=1, keepdim=True), 3, 1, 1)[:, 0]  # smoothing centres the peaks


def best_apart(scores: Tensor, candidates: Tensor, count: int, reach: int) -> Tensor:
    """The indices (batch, count) of the best scores (batch, n) whose candidates (batch, n, 3) lie apart."""
    scores, order = scores.topk(min(scores.shape[1], 25 * count))
    rows, chosen = torch.arange(len(scores)), []
    candidates = candidates[rows[:, None], order]
    for _ in range(count):
        chosen.append(scores.argmax(dim=1))
        scores = scores.masked_fill(
            are_near(candidates, candidates[rows, chosen[-1], None], reach), -math.inf
        )
    return order.gather(1, torch.stack(chosen, dim=1))


class Beams(NamedTuple):
    positions: list[Tensor]  # (batch, width, 3) at each level under the overview
    promise: float  # the highest chance of evidence that the last map gave any scene


@torch.no_grad()
def beams(policy: Descent, batch: Batch, tone: Tone, width: int, by_novelty: int) -> Beams:
    """The first `by_novelty` scenes follow novelty, and the others the maps."""
    pyramid, found = policy.pyramid, list[Tensor]()
    for depth, network in enumerate(policy.maps):
        if depth:
            pixels = batch.windows(found[-1], (pyramid.patch, pyramid.patch))
            children = pyramid.patch_children(found[-1].cpu().numpy())
        else:
            overview = batch.labels.new_tensor([pyramid.levels[0], 0, 0]).expand(len(batch), 1, 3)
            pixels = batch.windows(overview, pyramid.overview_shape(batch.sizes))
            children = pyramid.overview_children(batch.sizes)[None]
        novel, others = (part.flatten(0, 1) for part in pixels.tensor_split([by_novelty]))
        by_maps = [network(others)] if len(others) else []
        promise = by_maps[0].max().sigmoid().item() if by_maps else 1.0
        maps = torch.cat(([novelty(tone(novel).permute(0, 2, 3, 1))] if len(novel) else []) + by_maps)
        scores = maps[:, :: pyramid.cell(depth), :: pyramid.cell(depth)].reshape(len(batch), -1)
        if depth or (batch.sizes != batch.sizes[0]).any():
            scores[~torch.from_numpy(pyramid.contains(children, batch.sizes[:, None]))] = -math.inf
        candidates = torch.from_numpy(children).to(scores.device).expand(len(batch), -1, -1)
        best = best_apart(scores, candidates, width, pyramid.patch // 2)
        found.append(candidates[torch.arange(len(batch))[:, None], best])
        if depth + 1 < len(policy.maps):  # one path keeps to a box, since the best decoys lie around those
            level, has_box = pyramid.levels[depth + 1], batch.boxes[:, :1, :1].isfinite()
            corner = (places_in_boxes(batch, 1).long() >> level) - pyramid.patch // 2
            found[-1][:, -1:] = pad(corner, (1, 0), value=level).where(has_box, found[-1][:, -1:])
    return Beams(found, promise)
