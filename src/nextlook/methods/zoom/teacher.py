"""Where the evidence probably is, from labels alone: a scan of the training scenes with frozen features.

A network that learns from whole scenes' labels often memorises the scenes, and never meets the evidence. So
the teacher starts from `exemplars`, of which the best shows a small network where to begin.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from nextlook.methods.batch import Batch
from nextlook.methods.lessons import Allowance, Lessons
from nextlook.methods.zoom.exemplars import CHUNK, Bank, auc, best_matches, emptiest, significance
from nextlook.methods.zoom.networks import Detector, in_tiles
from nextlook.methods.zoom.supervision import flags_of
from nextlook.methods.zoom.views import Marks, best_apart, lattice
from nextlook.nn.resnet import WIDTH

LEADS = 4  # of a scene

_SHARE = 0.2  # of the budget, for the scan
_SCENES, _PLACES = 1024, 512  # the most that are kept, and of each scene its most unusual places
_SCENES_BY_CLASSES = 1 << 16  # which bounds the memory
_FIRST_SCENES = 24  # from which it learns what is usual
_BEYOND_LUCK = 1.0  # of `significance`


@dataclass
class _Collector:
    """Makes a bank from scenes that come one by one."""

    cell: int
    waiting: list[tuple[Tensor, Marks]] = field(default_factory=list)
    kept: list[tuple[Tensor, Tensor, Tensor]] = field(default_factory=list)
    usual: tuple[Tensor, Tensor, Tensor] | None = None  # the features' means, deviations and whitening

    def add(self, features: Tensor, boxes: Marks) -> None:
        self.waiting.append((features.cpu(), boxes))
        if self.usual or len(self.waiting) >= _FIRST_SCENES or len(self.waiting) * features.numel() > 1 << 26:
            self._keep()

    def bank(self) -> Bank:
        whitening = self._keep()
        slots = torch.arange(max(len(novelty) for _, novelty, _ in self.kept))
        columns = (
            torch.stack([each[slots % len(each)] for each in column])
            for column in zip(*self.kept, strict=True)
        )
        features, novelty, places = columns
        return Bank(self.cell, features, novelty, places, whitening)

    def _keep(self) -> Tensor:
        if self.usual is None:
            sample = torch.cat([features.flatten(0, 1) for features, _ in self.waiting])
            mean, deviation = sample.mean(dim=0), sample.std(dim=0, correction=0)
            deviation += 0.05 * deviation.mean() + 1e-6
            spreads, axes = torch.linalg.eigh(((sample - mean) / deviation).T.cov(correction=0))
            self.usual = mean, deviation, axes / (spreads.clamp(min=0) + 0.05).sqrt()
        mean, deviation, whitening = self.usual
        for features, boxes in self.waiting:
            places = self.cell * lattice(len(features), features.shape[1], features)
            features = ((features.flatten(0, 1) - mean) / deviation).clamp(-1e3, 1e3)
            novelty = (features @ whitening).norm(dim=-1) + 1e-3
            slots = novelty.topk(min(_PLACES, len(novelty))).indices
            if boxes.worth.any():  # which settle where this scene's evidence is
                slots = boxes.log_closeness(places[None], self.cell)[0].argmax(dim=0)
            self.kept.append((features[slots].half(), novelty[slots], places[slots]))
        self.waiting.clear()
        return whitening


@dataclass(frozen=True)
class Findings:
    leads: Tensor  # (scenes, LEADS, 6): a box, its worth, which is 0 where nothing was scanned, and its class
    empty_class: int | None
    scanned: int


def teach(
    lessons: Lessons,
    network: Detector,
    levels: Sequence[int],
    empty_class: int | None,
    may_be_empty: Tensor,
    allowance: Allowance,
    generator: torch.Generator,
) -> Findings:
    """It scans at each of the levels, and goes on with the one at which the classes differ most.

    The empty class is the one that is given, or else perhaps one of those (classes,) that may be.
    """
    # Random features can tell which class is empty, but their leads are worse than none.
    gives_leads = network.trunk.widths[0] == WIDTH
    most = min(_SCENES if gives_leads else _SCENES // 8, _SCENES_BY_CLASSES // len(network.barred))
    scenes, banks = _scanned(lessons, network, levels, most, allowance, generator)
    is_own = flags_of(lessons.labels[scenes], classes := len(network.barred))
    mined: list[Tensor] = []
    for bank in banks:
        allowance.show("Looking for evidence", len(mined) / len(banks))
        mined.append(best_matches(bank, is_own, generator))
    aucs = torch.stack([auc(each.amax(dim=1), is_own) for each in mined])
    if empty_class is None:
        empty_class = emptiest(torch.stack([each.amax(dim=1) for each in mined]), is_own, may_be_empty)
    leads = torch.zeros(len(lessons), LEADS, 6)
    has_evidence = torch.tensor([index != empty_class for index in range(classes)])
    best = int(aucs[:, has_evidence].mean(dim=1).argmax())
    if not gives_leads or significance(aucs[best], is_own, has_evidence) < _BEYOND_LUCK:
        return Findings(leads, empty_class, 0)
    bank = banks[best]
    chances = _refined(bank, is_own, mined[best], generator, allowance.show).sigmoid()
    chances, named = (chances * (is_own & has_evidence)[:, None]).max(dim=-1)
    slots = best_apart(chances, bank.places, LEADS, bank.cell)
    chances, named = chances.gather(1, slots), named.gather(1, slots)
    corners = bank.places.take_along_dim(slots[..., None], dim=1) - bank.cell / 2
    worth = chances * (chances > chances[:, :1] / 2)
    sides = torch.full_like(corners, bank.cell)
    leads[scenes] = torch.cat([corners, sides, torch.stack([worth, named], dim=-1)], dim=-1)
    return Findings(leads, empty_class, len(scenes))


@torch.no_grad()
def _scanned(
    lessons: Lessons,
    network: Detector,
    levels: Sequence[int],
    most: int,
    allowance: Allowance,
    generator: torch.Generator,
) -> tuple[Tensor, list[Bank]]:
    """As many scenes as there is time for. The classes take turns, and a few with boxes go first."""
    order = torch.randperm(len(lessons), generator=generator).tolist()
    first = {*[index for index in order if index in lessons.boxes][:_FIRST_SCENES]}
    order.sort(key=lambda index: index not in first)
    flags = flags_of(lessons.labels[order], len(network.barred))
    turns = flags.cumsum(dim=0).masked_fill(~flags, len(order)).amin(dim=1)
    scenes = torch.tensor(order)[turns.argsort(stable=True)][:most]
    collectors = [_Collector(network.feature_cell << level) for level in levels]
    for done, index in enumerate(scenes.tolist(), start=1):
        batch = lessons.batch([index])
        for collector, level in zip(collectors, levels, strict=True):
            picture = batch.windows(torch.tensor([[[level, 0, 0]]]), tuple(-(-batch.sizes[0] >> level)))
            features = in_tiles(network.features, picture[0, 0], network.feature_cell)
            collector.add(features, _own_boxes(batch, len(network.barred)))
        allowance.show("Scanning the training scenes", max(done / len(scenes), allowance.spent() / _SHARE))
        if allowance.spent() > _SHARE and done >= _FIRST_SCENES:
            break
    return scenes[:done], [collector.bank() for collector in collectors]


def _own_boxes(batch: Batch, classes: int) -> Marks:
    is_own = batch.boxes[0, :, 0].isfinite() & flags_of(batch.labels, classes)[0, batch.box_labels[0]]
    boxes = batch.boxes[:, is_own][:, :_PLACES].cpu()
    return Marks(boxes, batch.box_labels[:, is_own], torch.ones(boxes.shape[:2]))


@torch.enable_grad()
def _refined(
    bank: Bank,
    is_own: Tensor,
    matches: Tensor,
    generator: torch.Generator,
    show: Callable[[str, float], None],
) -> Tensor:
    """Each place's log-odds (scenes, places, classes), by multiple-instance learning.

    A scene counts by its two best places. For its own class those are at first the best `matches`.
    """
    (scenes, classes), width = is_own.shape, bank.features.shape[-1]
    layers = [
        torch.randn(shape, generator=generator) / shape[0] ** 0.5 / 2
        for shape in ((width, 64), (64, classes))
    ]
    hidden, output, *biases = (
        each.requires_grad_() for each in (*layers, torch.zeros(64), torch.zeros(classes))
    )
    optimiser, steps = torch.optim.AdamW([hidden, output, *biases], weight_decay=0.1), min(400, 2 * scenes)

    def logits(features: Tensor) -> Tensor:
        return (features.float() @ hidden + biases[0]).relu() @ output + biases[1]

    chances = (is_own / is_own.sum(dim=0).clamp(min=1)).sum(dim=1)  # so that the classes come evenly
    for step in range(steps):
        show("Looking for evidence", step / steps)
        some = torch.multinomial(chances, CHUNK, True, generator=generator)
        with torch.no_grad():
            scores = logits(features := bank.features[some])
            scores = matches[some].where(is_own[some, None] & (step < steps / 4), scores)
        slots = scores.topk(min(2, scores.shape[1]), dim=1).indices
        best = features[torch.arange(CHUNK)[:, None, None], slots]
        best = best * (torch.rand(best.shape, generator=generator) > 0.3) / 0.7  # dropout
        optimiser.param_groups[0]["lr"] = 3e-3 * min(1, 2 - 2 * step / steps)
        optimiser.zero_grad()
        pooled = logits(best).diagonal(dim1=2, dim2=3).mean(dim=1)
        binary_cross_entropy_with_logits(pooled, is_own[some].float()).backward()
        optimiser.step()
    with torch.no_grad():
        return torch.cat(list(map(logits, bank.features.split(CHUNK))))
