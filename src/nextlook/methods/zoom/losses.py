"""The one loss: at every level, say which class's evidence lies where, and where none does."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

from nextlook.core.pyramid import Pyramid
from nextlook.methods.base import Loss
from nextlook.methods.batch import Batch
from nextlook.methods.zoom.detection import detection_error
from nextlook.methods.zoom.mining import Level, parts_of, scores_and_sides
from nextlook.methods.zoom.networks import fastest_products
from nextlook.methods.zoom.settings import ZoomSettings
from nextlook.methods.zoom.supervision import Supervision, shares_done
from nextlook.methods.zoom.views import Marks, Views, anywhere, best_apart, compressed, relit, signed
from nextlook.portable.detections import level_for, octaves

_STRAY = 0.2  # the chance that what is found in a scene is of another class than its label
_MORE_PATCHES = 1.6  # times `for_labels`: the share of batches whose views are as large as a label's patches
_LARGEST_DECOY = 0.25  # of a scene


class Sight(NamedTuple):
    """What one network made of its views."""

    views: Views
    heads: list[Tensor]  # each (batch, views, cells, outputs)
    spots: Tensor  # (batch, views, cells, 2), the places of the first head's cells


@dataclass(frozen=True)
class EvidenceLoss:
    """Each level learns from views at the marks, and at the best places of the level above.

    Marks are the user's boxes or else the teacher's leads. The reader soon knows better than the teacher, so
    the leads fade, and its own finds teach the maps.
    """

    levels: list[Level]
    settings: ZoomSettings
    pyramid: Pyramid | None  # if its networks find objects
    for_labels: float  # the share of the reader's views that are then as a search for a label reads them
    for_objects: float  # the weight of the objects' terms

    def __call__(self, batch: Batch) -> Loss:
        known = Supervision.of(batch, self.levels[0].network.barred, self.settings.partial)
        self.levels[-1].network.is_frozen = batch.progress < float(batch.notes["wait"][0])
        with fastest_products([level.network for level in self.levels], self.settings.mixed):
            *maps, reader = self._descend(batch, known)
        marks = known.boxes + replace(known.leads, worth=known.leads.worth * max(0, 1 - 2 * batch.progress))
        terms = {"reader_error": evidence_error(reader, self.levels[-1], marks, known, False)}
        marks += _finds(reader, known)
        for sight, level in zip(maps, self.levels, strict=False):
            terms["map_error"] = terms.get("map_error", 0) + evidence_error(sight, level, marks, known, True)
        if pyramid := self.pyramid:
            errors = (
                detection_error(each.heads[1], each.views, known, None) for each in maps[pyramid.surveyed :]
            )
            terms["proposal_error"] = self.for_objects * torch.stack([*errors]).mean()
            terms["object_error"] = self.for_objects * detection_error(
                reader.heads[1], reader.views, known, pyramid
            )
        return Loss(torch.stack([*terms.values()]).sum(), terms)

    def _descend(self, batch: Batch, known: Supervision) -> list[Sight]:
        count, marks, sights = self.settings.places, known.boxes + known.leads, []
        few, has_marks = max(1, count // 2), marks.worth.sum(dim=1) > 0
        parts = parts_of(batch, self.levels[0], marks, known.is_known | known.is_open)
        # What stands out in a scene stands in for marks that it lacks, and for a map that is yet to learn.
        salient = torch.stack([part.salient(count) for part in parts])
        is_cold = ~known.is_known & ~has_marks & (batch.uniform() > 3 * batch.progress - 0.75)
        rows = zip(salient, is_cold, parts, strict=True)
        proposed = torch.stack([own if cold else part.peaks(count) for own, cold, part in rows])
        if known.is_open.any():  # the best places there are often unboxed objects, and random ones seldom
            is_random = known.is_open[:, None] & (batch.uniform(count) > min(0.5, batch.progress))
            proposed = pad(anywhere(batch, count), (0, 2)).where(is_random[..., None], proposed)
        if known.done.numel():
            proposed = _with_decoys(batch, proposed)
        # A class that is scarce in a scene gets more than its share of the views.
        alike = marks.worth.new_zeros(known.is_own.shape).scatter_add(1, marks.classes, marks.worth)
        weights = alike.gather(1, marks.classes).clamp(min=1).rsqrt()
        for depth, level in enumerate(self.levels):
            drawn = torch.cat(marks.drawn(batch, few, weights), dim=-1)
            picks = [drawn.where(has_marks[:, None, None], salient[:, :few]), proposed]
            if level.is_mined:
                parts = parts_of(batch, level, marks, torch.ones_like(has_marks))
                picks.append(torch.stack([part.peaks(few) for part in parts]))
            sights.append(sight := self._seen(batch, depth, torch.cat(picks, dim=1)))
            if 0 < depth < len(self.levels) - 1:
                proposed = _best_picks(level, sight, count)
        return sights

    def _seen(self, batch: Batch, depth: int, picks: Tensor) -> Sight:
        """Through views near picks (batch, views, 4)."""
        settings, level, is_reader = self.settings, self.levels[depth], depth == len(self.levels) - 1
        levels, side = torch.full_like(picks[..., :1], level.level).long(), level.side
        if is_reader and self.pyramid:
            levels = self._levels_for(batch, picks[..., 2:], self.pyramid)
            # A patch teaches both heads, and costs less than a window.
            side = side if batch.uniform()[0] < _MORE_PATCHES * self.for_labels else self.pyramid.window
        slack = (
            0.35 if not is_reader else 0.3 if self.pyramid and side == self.pyramid.window else 0.2
        )  # a map's view need only hold it
        centres = picks[..., :2] + signed(batch, picks.shape[1], 2) * slack * side * 2**levels
        # For an overview's specks, shrinking a finer level gives new phases without blur.
        views = Views.at(batch, centres, levels, side, settings.distortion, depth == 0 and level.level > 0)
        is_tiled = self.pyramid and settings.distortion and depth >= self.pyramid.surveyed
        pixels = compressed(batch, views.pixels) if is_tiled else views.pixels
        toned = relit(batch, level.network.tone(pixels), 0.3 * settings.distortion + settings.jitter)
        return Sight(views, _heads(batch, level, toned), views.spots(level.network.cell))

    def _levels_for(self, batch: Batch, sides: Tensor, pyramid: Pyramid) -> Tensor:
        """(batch, views, 1): mostly the level that suits objects of those sides, or one near it."""
        count, own = sides.shape[1], pyramid.object_levels
        slips = batch.normal(count) * (0.3 + 0.7 * (batch.uniform(count) < 0.2))  # a scan meets any level
        sizes = octaves(sides.cpu().numpy(), pyramid.window) + slips.cpu().numpy()
        levels = torch.from_numpy(level_for(sizes, own)).to(sides.device)
        levels = levels.where(sides[..., 0] > 0, own[0] + (batch.uniform(count) * len(own)).long())
        return levels.masked_fill(batch.uniform(count) < self.for_labels, self.levels[-1].level)[..., None]


def _with_decoys(batch: Batch, picks: Tensor) -> Tensor:
    """Half of the picks (batch, count, 4) move to the small regions that are done, as a rejected find is."""
    shares, count = shares_done(batch), picks.shape[1]
    is_small = (shares > 0) & (shares <= _LARGEST_DECOY)
    decoys = Marks(batch.done.nan_to_num(), torch.zeros_like(is_small).long(), is_small.float())
    moves = is_small.any(dim=1, keepdim=True) & (batch.uniform(count) < 0.5)
    return torch.cat(decoys.drawn(batch, count), dim=-1).where(moves[..., None], picks)


def evidence_error(sight: Sight, level: Level, marks: Marks, known: Supervision, is_map: bool) -> Tensor:
    """The mean over scenes.

    A view that holds a mark must find it, and where all the evidence is known, nothing else. In any other
    scene some view must find each of the scene's classes, and whatever is found is probably of those.
    """
    logits, own, shape = sight.heads[0], sight.views.marks_among(marks), sight.spots.shape[:2]
    reaches = level.reach * 2.0 ** (sight.views.levels.flatten() - level.level)
    near = own.log_closeness(sight.spots.flatten(0, 1), reaches[:, None, None, None]).unflatten(0, shape)
    slots, worth = own.classes.unflatten(0, shape)[:, :, None].expand_as(near), own.worth.unflatten(0, shape)

    # As in CenterNet, a place beside a mark is hardly a mistake.
    beside = torch.zeros_like(logits).scatter_reduce(-1, slots, near.exp() * worth[:, :, None], "amax")
    if known.ignored.numel():  # and one in a region to ignore is none at all
        beside = beside.masked_fill(known.ignores(sight.spots, reaches.view(*shape, 1, 1))[..., None], 1)
    unmarked = logits + 8 * (1 - beside).clamp(min=1e-3).log()
    invented = softplus(unmarked.logsumexp(dim=2))
    is_own = known.is_own[:, None].to(logits)
    doubted = (1 if known.is_several else _STRAY) * (1 - is_own)
    if is_map:  # which is wrong only where the reader has found better, but then about any class
        doubted = (_STRAY * marks.worth.amax(dim=1)[:, None, None]).maximum(doubted * known.is_several)
    doubted = doubted.masked_fill(known.is_known[:, None, None], 1)
    doubted = known.firmness(invented.detach() > math.log(2), doubted)
    if known.done.numel():  # a view is as firm as the place that it makes most of
        is_sure = known.is_sure_of(sight.spots, reaches.view(*shape, 1, 1))
        doubted = doubted.where(~is_sure.gather(2, unmarked.argmax(dim=2)), 1)
    invented = (invented * doubted).sum(dim=-1)

    at_marks = (logits.gather(-1, slots) + 2 * near).logsumexp(dim=2) - (2 * near).logsumexp(dim=2)
    worth = worth * (near.amax(dim=2) > math.log(0.5))  # (batch, views, marks)
    missed = (softplus(-at_marks) * worth).sum(dim=-1) / worth.sum(dim=-1).clamp(min=1)

    votes = logits.logsumexp(dim=2)
    unexplained = (softplus(-votes.logsumexp(dim=1)) * known.is_own).sum(dim=-1)
    if is_map:
        unexplained = unexplained * _STRAY
    elif not known.is_several:
        shares = (votes.softmax(dim=-1) * is_own).sum(dim=-1)
        misnamed = -((1 - _STRAY) * shares + _STRAY / logits.shape[-1]).log() * _telling(votes.detach())[1]
        unexplained = unexplained + misnamed.sum(dim=1)
    return ((missed + invented).sum(dim=1) / 2 + unexplained * ~known.is_known * ~known.is_open).mean()


def _telling(votes: Tensor) -> tuple[Tensor, Tensor]:
    """How far (batch, views) a view favours one class: as it is, and beside its scene's best view."""
    best, rest = votes.sigmoid().sort(descending=True).values.tensor_split([1], dim=-1)
    margins = best[..., 0] - rest.mean(dim=-1)
    return margins, margins / margins.amax(dim=1, keepdim=True).clamp(min=1e-6)


def _finds(reader: Sight, known: Supervision) -> Marks:
    """Where each view's evidence lies, which is worth as much as the reader is sure that there is any."""
    logits = reader.heads[0].detach()
    votes, shares = logits.logsumexp(dim=2), (2 * logits.logsumexp(dim=-1)).softmax(dim=-1)
    places = (shares[..., None] * reader.spots).sum(dim=2)
    margins, relative = _telling(votes)
    worth = (3 * margins).clamp(max=1) * relative * (~known.is_known & ~known.is_open)[:, None]
    return Marks(pad(places, (0, 2)), votes.argmax(dim=-1), worth)


def _best_picks(level: Level, sight: Sight, count: int) -> Tensor:
    """(batch, count, 4), as `Part.peaks` gives them, among all of a scene's views."""
    maps = [each.detach().flatten(0, 1).unflatten(1, (math.isqrt(each.shape[2]), -1)) for each in sight.heads]
    found, spots = (
        scores_and_sides(level.network, maps).view(len(sight.spots), -1, 3),
        sight.spots.flatten(1, 2),
    )
    best = best_apart(found[..., 0], spots, count, 3 * level.reach)[..., None]
    return torch.cat([spots, found[..., 1:] * 2**level.level], dim=-1).take_along_dim(best, dim=1)


def _heads(batch: Batch, level: Level, toned: Tensor) -> list[Tensor]:
    """Each (batch, views, cells, outputs), of views (batch, views, side, side, channels)."""
    if not level.sees_whole:
        heads = level.network.heads(toned.flatten(0, 1))
        return [each.flatten(1, 2).unflatten(0, toned.shape[:2]) for each in heads]
    # In a whole scene it will meet few borders, so the views are joined, in an order that tells nothing.
    order = batch.uniform(toned.shape[1]).argsort(dim=1)[..., None, None]
    joined = toned.take_along_dim(order[..., None], dim=1).transpose(1, 2).flatten(2, 3).flatten(0, 1)
    tiled = (
        each[0].unflatten(1, (toned.shape[1], -1)).unflatten(0, (len(toned), -1))
        for each in level.network.heads(joined[None])
    )
    return [each.transpose(1, 2).flatten(2, 3).take_along_dim(order.argsort(dim=1), dim=1) for each in tiled]
