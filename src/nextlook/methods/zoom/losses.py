"""The one loss: at every level, say which class's evidence lies where, and where none does."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, one_hot, pad, softplus

from nextlook.methods.base import Loss
from nextlook.methods.batch import Batch
from nextlook.methods.zoom.networks import Detector, fastest_products, in_tiles
from nextlook.methods.zoom.settings import ZoomSettings
from nextlook.methods.zoom.views import Marks, Views, best_apart, lattice, relit, signed

_MOST_BOXES = 64  # of a scene, in one batch
_MINED_SIDE = 192  # pixels, of the window that is searched for decoys
_STRAY = 0.2  # the chance that what is found in a scene is of another class than its label


@dataclass(frozen=True)
class Level:
    """A network, and what it learns from."""

    network: Detector
    level: int
    side: int  # of its views
    reach: float  # scene pixels, by which a place may miss the centre of its evidence
    sees_whole: bool = False  # scenes at inference, and not patches
    is_mined: bool = False  # for decoys of its own, beside those that the level above proposes


@dataclass(frozen=True)
class EvidenceLoss:
    """Each level learns from views at the marks, and at the best places of the level above.

    Marks are the user's boxes or else the teacher's leads. The reader soon knows better than the teacher, so
    the leads fade, and its own finds teach the maps.
    """

    levels: list[Level]
    settings: ZoomSettings

    def __call__(self, batch: Batch) -> Loss:
        boxes, is_known = _given_marks(batch, self.levels[0].network)
        rows, has_no_box = batch.notes["leads"], boxes.worth.sum(dim=1, keepdim=True) == 0
        leads = Marks(rows[..., :4], batch.labels[:, None].expand(rows.shape[:2]), rows[..., 4] * has_no_box)
        with fastest_products([level.network for level in self.levels], self.settings.mixed):
            *maps, reader = self._descend(batch, boxes + leads, is_known)
        marks = boxes + replace(leads, worth=leads.worth * max(0, 1 - 2 * batch.progress))
        terms = {
            "reader_error": evidence_error(
                *reader, marks, batch.labels, is_known, self.levels[-1].reach, False
            )
        }
        marks += _finds(reader[0].detach(), reader[1], is_known)
        for found, level in zip(maps, self.levels, strict=False):
            error = evidence_error(*found, marks, batch.labels, is_known, level.reach, True)
            terms["map_error"] = terms.get("map_error", 0) + error
        return Loss(torch.stack([*terms.values()]).sum(), terms)

    def _descend(self, batch: Batch, marks: Marks, is_known: Tensor) -> list[tuple[Tensor, Tensor]]:
        """For each level, logits (batch, views, cells, classes) and their places (batch, views, cells, 2)."""
        settings, found = self.settings, []
        count, few, has_marks = settings.places, max(1, settings.places // 2), marks.worth.sum(dim=1) > 0
        parts = _parts(batch, self.levels[0], marks, is_known)
        # What stands out in a scene stands in for marks that it lacks, and for a map that is yet to learn.
        salient = torch.stack(
            [_best(_salience(part), corner + 0.5, 1, self.levels[0], count) for part, corner in parts]
        )
        is_cold = ~is_known & ~has_marks & (batch.uniform() > 3 * batch.progress - 0.75)
        proposed = torch.stack(
            [
                own if cold else _peaks(self.levels[0], *part, count)
                for own, cold, part in zip(salient, is_cold, parts, strict=True)
            ]
        )
        for depth, level in enumerate(self.levels):
            places = [marks.drawn(batch, few).where(has_marks[:, None, None], salient[:, :few]), proposed]
            if level.is_mined:
                parts = _parts(batch, level, marks, torch.ones_like(is_known))
                places.append(torch.stack([_peaks(level, *part, few) for part in parts]))
            centres = torch.cat(places, dim=1)
            slack = 0.2 if level is self.levels[-1] else 0.35  # a map's view need only hold the evidence
            centres = centres + signed(batch, centres.shape[1], 2) * slack * (level.side << level.level)
            # For an overview's specks, shrinking a finer level gives new phases without blur.
            source = max(0, level.level - (depth == 0))
            views = Views.at(batch, centres, level.level, source, level.side, settings.distortion)
            toned = relit(
                batch, level.network.tone(views.pixels), 0.3 * settings.distortion + settings.jitter
            )
            found.append((logits := _logits(batch, level, toned), spots := views.spots(level.network.cell)))
            if 0 < depth < len(self.levels) - 1:
                scores, spots = logits.detach().logsumexp(dim=-1).flatten(1), spots.flatten(1, 2)
                proposed = spots.take_along_dim(
                    best_apart(scores, spots, count, 3 * level.reach)[..., None], 1
                )
        return found


def evidence_error(
    logits: Tensor, spots: Tensor, marks: Marks, labels: Tensor, is_known: Tensor, reach: float, is_map: bool
) -> Tensor:
    """The mean over scenes, from logits (batch, views, cells, classes) at places (batch, views, cells, 2).

    A view that holds a mark must find it, and where all the evidence is known, nothing else. In any other
    scene some view must find the scene's class, and whatever is found is probably of that class.
    """
    near = marks.log_closeness(spots.flatten(1, 2), reach).unflatten(1, logits.shape[1:3])
    slots = marks.classes[:, None, None].expand_as(near)
    at_marks = (logits.gather(-1, slots) + 2 * near).logsumexp(dim=2) - (2 * near).logsumexp(dim=2)
    worth = marks.worth[:, None] * (near.amax(dim=2) > math.log(0.5))  # (batch, views, marks)
    missed = (softplus(-at_marks) * worth).sum(dim=-1) / worth.sum(dim=-1).clamp(min=1)

    # As in CenterNet, a place beside a mark is hardly a mistake.
    beside = torch.zeros_like(logits).scatter_reduce(
        -1, slots, near.exp() * marks.worth[:, None, None], "amax"
    )
    invented = softplus((logits + 8 * (1 - beside).clamp(min=1e-3).log()).logsumexp(dim=2))
    is_own = one_hot(labels, logits.shape[-1])[:, None]
    doubted = _STRAY * (1 - is_own)
    if is_map:  # which is wrong only where the reader has found better, but then about any class
        doubted = _STRAY * marks.worth.amax(dim=1)[:, None, None].expand_as(is_own)
    invented = (invented * doubted.masked_fill(is_known[:, None, None], 1)).sum(dim=-1)

    votes = logits.logsumexp(dim=2)
    unexplained = softplus(-(votes * is_own).sum(dim=-1).logsumexp(dim=1))
    shares = (votes.softmax(dim=-1) * is_own).sum(dim=-1)
    misnamed = -((1 - _STRAY) * shares + _STRAY / logits.shape[-1]).log() * _telling(votes.detach())[1]
    unexplained = unexplained * _STRAY if is_map else unexplained + misnamed.sum(dim=1)
    return ((missed + invented).sum(dim=1) / 2 + unexplained * ~is_known).mean()


def _telling(votes: Tensor) -> tuple[Tensor, Tensor]:
    """How far (batch, views) a view favours one class: as it is, and beside its scene's best view."""
    best, rest = votes.sigmoid().sort(descending=True).values.tensor_split([1], dim=-1)
    margins = best[..., 0] - rest.mean(dim=-1)
    return margins, margins / margins.amax(dim=1, keepdim=True).clamp(min=1e-6)


def _given_marks(batch: Batch, network: Detector) -> tuple[Marks, Tensor]:
    """The user's boxes, or a sample, and the scenes (batch,) of which that is all the evidence."""
    is_box = batch.boxes[..., 0].isfinite() & (network.barred[batch.box_labels] == 0)
    slots = (batch.uniform(is_box.shape[1]) + is_box).topk(min(_MOST_BOXES, is_box.shape[1])).indices
    boxes = batch.boxes.take_along_dim(slots[..., None], dim=1).nan_to_num()
    counts, is_empty = is_box.sum(dim=1), network.barred[batch.labels] < 0
    marks = Marks(boxes, batch.box_labels.gather(1, slots), is_box.gather(1, slots).float())
    return marks, (is_empty | (counts > 0)) & (counts <= _MOST_BOXES)


def _finds(logits: Tensor, spots: Tensor, is_known: Tensor) -> Marks:
    """Where each view's evidence lies, which is worth as much as the reader is sure that there is any."""
    votes, shares = logits.logsumexp(dim=2), (2 * logits.logsumexp(dim=-1)).softmax(dim=-1)
    places = (shares[..., None] * spots).sum(dim=2)
    margins, relative = _telling(votes)
    worth = (3 * margins).clamp(max=1) * relative * ~is_known[:, None]
    return Marks(pad(places, (0, 2)), votes.argmax(dim=-1), worth)


def _logits(batch: Batch, level: Level, toned: Tensor) -> Tensor:
    """(batch, views, cells, classes), of views (batch, views, side, side, channels)."""
    if not level.sees_whole:
        return level.network.of_toned(toned.flatten(0, 1)).flatten(1, 2).unflatten(0, toned.shape[:2])
    # In a whole scene it will meet few borders, so the views are joined, in an order that tells nothing.
    order = batch.uniform(toned.shape[1]).argsort(dim=1)[..., None, None]
    joined = toned.take_along_dim(order[..., None], dim=1).transpose(1, 2).flatten(2, 3).flatten(0, 1)
    logits = level.network.of_toned(joined[None])[0].unflatten(1, (toned.shape[1], -1))
    logits = logits.unflatten(0, (len(toned), -1)).transpose(1, 2).flatten(2, 3)
    return logits.take_along_dim(order.argsort(dim=1), dim=1)


def _parts(batch: Batch, level: Level, marks: Marks, is_known: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Each scene's pixels at a level, and their corner. Of a known scene, a part has decoys enough."""
    shapes = torch.from_numpy(-(-batch.sizes >> level.level))
    parts = shapes.clamp(max=_MINED_SIDE).where(is_known.cpu()[:, None], shapes)
    around = (marks.drawn(batch, 1)[:, 0].cpu() / 2**level.level - batch.uniform(2).cpu() * parts).long()
    corners = around.clamp(min=0).minimum(shapes - parts)
    positions = pad(corners, (1, 0), value=level.level)[:, None]
    pictures = batch.windows(positions, tuple(parts.amax(dim=0).tolist()))[:, 0]
    rows = zip(pictures, corners, parts.tolist(), strict=True)
    return [(picture[:height, :width], corner) for picture, corner, (height, width) in rows]


@torch.no_grad()
def _peaks(level: Level, picture: Tensor, corner: Tensor, count: int) -> Tensor:
    scores = in_tiles(level.network, picture, level.network.cell).logsumexp(dim=-1)
    return _best(scores, corner, level.network.cell, level, count)


def _best(scores: Tensor, corner: Tensor, cell: int, level: Level, count: int) -> Tensor:
    """The places (count, 2) of a map's best scores (rows, columns), which are `cell` pixels apart."""
    places = (corner.to(scores) + cell * lattice(len(scores), scores.shape[1], scores)) * 2**level.level
    return places[best_apart(scores.flatten(), places, count, 3 * level.reach)]


def _salience(picture: Tensor) -> Tensor:
    """How far (height, width) each small spot departs from its surroundings."""
    spot, surroundings = (
        avg_pool2d(picture.permute(2, 0, 1), side, 1, side // 2, count_include_pad=False) for side in (3, 9)
    )
    return (spot - surroundings).square().sum(dim=0)
