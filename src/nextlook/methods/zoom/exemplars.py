"""Detectors too simple to memorise scenes: single places, compared by the cosine of their whitened features.

Those that best tell one class's scenes from the others' move towards their matches, round by round.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

CHUNK = 16  # scenes at a time

_EXEMPLARS = 1024, 128, 64, 32, 32  # of all classes together, in each round


@dataclass
class Bank:
    """Places of some scenes, at one scale."""

    cell: int  # scene pixels from one to the next
    features: Tensor  # (scenes, places, features), standardised, in float16
    novelty: Tensor  # (scenes, places), the length of their whitened features
    places: Tensor  # (scenes, places, 2)
    whitening: Tensor  # (features, features)

    def whitened(self, scenes: Tensor, slots: Tensor) -> Tensor:
        """(..., features), of length 1."""
        return self.features[scenes, slots].float() @ self.whitening / self.novelty[scenes, slots, None]

    def cosines(self, detectors: Tensor) -> Iterator[Tensor]:
        """(scenes, places, n), a few scenes at a time, for whitened detectors (scenes or 1, n, features)."""
        weights = (detectors @ self.whitening.T).expand(len(self.features), -1, -1)
        chunks = (each.split(CHUNK) for each in (self.features, self.novelty, weights))
        for features, novelty, own in zip(*chunks, strict=True):
            yield features.float() @ own.mT / novelty[..., None]


def auc(scores: Tensor, is_positive: Tensor) -> Tensor:
    """Of each column (n,) of scores (scenes, n). A tie counts as half, and so does a lack of scenes."""
    ordered, columns = scores.T.sort().values.contiguous(), scores.T.contiguous()
    ranks = sum(torch.searchsorted(ordered, columns, right=right) for right in (False, True)) / 2
    positives, negatives = is_positive.sum(dim=0), (~is_positive).sum(dim=0)
    wins = (ranks * is_positive.T).sum(dim=1) - positives**2 / 2
    return (wins / (positives * negatives)).nan_to_num(0.5)


def best_matches(bank: Bank, is_own: Tensor, generator: torch.Generator) -> Tensor:
    """How well (scenes, places, classes) each place matches each class's best detector.

    A scene's own part in a detector is left out of its matches, so that they are as a new scene's would be.
    """
    (scenes, classes), rows = is_own.shape, torch.arange(len(is_own))[:, None]
    counts = [max(2, min(total // classes, 4 * scenes)) for total in _EXEMPLARS]
    sources = torch.multinomial(is_own.T + 1e-9, counts[0], True, generator=generator).flatten()
    unusual = (bank.novelty / bank.novelty.amax(dim=1, keepdim=True))[sources] ** 8
    detectors = bank.whitened(sources, torch.multinomial(unusual, 1, generator=generator)[:, 0])[None]
    for round_, (count, fewer) in enumerate(zip(counts, [*counts[1:], 1], strict=True), start=1):
        pairs = [each.max(dim=1) for each in bank.cosines(detectors)]
        scores, slots = (torch.cat(column) for column in zip(*pairs, strict=True))  # (scenes, detectors)
        if round_ == 1:
            scores = scores.where(rows != sources, scores.median(dim=0).values)
        best = auc(scores, is_own.repeat_interleave(count, dim=1)).view(classes, count).topk(fewer).indices
        best = (best + count * torch.arange(classes)[:, None]).flatten()
        if round_ == len(counts):
            break
        # Towards the best matches in more and more of its class's scenes, and away from as many in others.
        is_positive = is_own.repeat_interleave(fewer, dim=1)
        wanted = (is_positive.sum(dim=0) * round_ / (2 * len(counts) - 2)).clamp(min=3)
        shares = (
            _best_shares(scores[:, best], is_positive, wanted)
            - _best_shares(scores[:, best], ~is_positive, wanted) / 2
        )
        parts = shares[..., None] * bank.whitened(rows, slots[:, best])
        detectors = normalize(parts.sum(dim=0) - parts, dim=-1)
    return torch.cat([*bank.cosines(detectors[:, best])])


def significance(aucs: Tensor, is_own: Tensor, is_wanted: Tensor) -> float:
    """How many standard errors above chance some classes' AUCs (classes,) lie, taken together.

    Each is the best of many detectors', which is about two above by luck alone.
    """
    errors = ((1 / is_own.sum(dim=0) + 1 / (~is_own).sum(dim=0)) / 12).sqrt()
    scores = ((aucs - 0.5) / errors)[is_wanted & is_own.any(dim=0)] - 2
    return float(scores.sum()) / math.sqrt(max(1, len(scores)))


def _best_shares(scores: Tensor, is_among: Tensor, count: Tensor) -> Tensor:
    """Equal weights (scenes, n), which add up to 1, on each column's best few among some scenes."""
    ranks = scores.where(is_among, -math.inf).argsort(dim=0, descending=True, stable=True).argsort(dim=0)
    return normalize(((ranks < count) & is_among).float(), p=1, dim=0)


def emptiest(scores: Tensor, is_own: Tensor, is_candidate: Tensor) -> int | None:
    """The class, if any, that is told clearly better by lacking the others' evidence than by any of its own.

    Scores (scales, scenes, classes) are those of each class's best detector.
    """
    scores = (scores - scores.mean(dim=1, keepdim=True)) / (
        scores.std(dim=1, keepdim=True, correction=0) + 1e-6
    )
    first, second = scores.topk(2).values.split(1, dim=-1)
    rivals = second.where(scores == first, first)
    by_own, by_lack = (
        1 - torch.stack([auc(each, is_own) for each in kind]).amax(dim=0) for kind in (scores, -rivals)
    )
    # Among many classes, some will seem so by chance.
    luck = (4 * math.log(is_own.shape[1] - 1) * by_own * (1 - by_own) / is_own.sum(dim=0).clamp(min=1)).sqrt()
    ratios = (by_own - luck + 0.02) / (by_lack + 0.02) * is_candidate
    return int(ratios.argmax()) if ratios.max() > 1.25 else None
