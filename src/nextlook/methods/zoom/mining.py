"""Where training looks: the places of a scene that a network, or plain contrast, finds most promising."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

from nextlook.methods.batch import Batch
from nextlook.methods.zoom.networks import Detector, in_tiles
from nextlook.methods.zoom.views import Marks, best_apart, lattice

_MINED_SIDE, _FINDERS_SIDE = 192, 112  # pixels of the window that is searched for decoys, which takes time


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
class Part:
    """Some of one scene, at a level. Its *picks* (count, 4) are places, with the sides of what is there."""

    level: Level
    picture: Tensor  # (height, width, channels)
    corner: Tensor  # (2,)

    @torch.no_grad()
    def peaks(self, count: int) -> Tensor:
        network = self.level.network

        def scored(pixels: Tensor) -> Tensor:
            return scores_and_sides(network, network.heads(network.tone(pixels)))

        found = in_tiles(scored, self.picture, network.cell)
        return self._best(found[..., 0], found[..., 1:], self.corner, network.cell, count)

    def salient(self, count: int) -> Tensor:
        """The small spots that depart most from their surroundings."""
        spot, surroundings = (
            avg_pool2d(self.picture.permute(2, 0, 1), side, 1, side // 2, count_include_pad=False)
            for side in (3, 9)
        )
        scores = (spot - surroundings).square().sum(dim=0)
        return self._best(scores, scores.new_zeros(*scores.shape, 2), self.corner + 0.5, 1, count)

    def _best(self, scores: Tensor, sides: Tensor, corner: Tensor, cell: int, count: int) -> Tensor:
        """Among scores (rows, columns) that are `cell` pixels apart."""
        places = corner.to(scores) + cell * lattice(len(scores), scores.shape[1], scores)
        picks = torch.cat([places, sides.flatten(0, 1)], dim=1) * 2**self.level.level
        return picks[best_apart(scores.flatten(), picks[:, :2], count, 3 * self.level.reach)]


def scores_and_sides(network: Detector, heads: list[Tensor]) -> Tensor:
    """(n, rows, columns, 3): the log-odds of any evidence, and its object's height and width, or 0."""
    scores = heads[0].logsumexp(dim=-1, keepdim=True)
    if len(heads) == 1:
        return pad(scores, (0, 2))
    finer, sides = network.object_cell // network.cell, 4 * network.object_cell * heads[1][..., -2:].exp()
    return torch.cat([scores, sides.repeat_interleave(finer, 1).repeat_interleave(finer, 2)], dim=-1)


def parts_of(batch: Batch, level: Level, marks: Marks, is_enough: Tensor) -> list[Part]:
    """Each scene whole, or a window near a mark in those (batch,) of which that has decoys enough."""
    shapes = torch.from_numpy(-(-batch.sizes >> level.level))
    parts = shapes.clamp(max=_FINDERS_SIDE if level.network.finder else _MINED_SIDE).where(
        is_enough.cpu()[:, None], shapes
    )
    around = (marks.drawn(batch, 1)[0][:, 0].cpu() / 2**level.level - batch.uniform(2).cpu() * parts).long()
    corners = around.clamp(min=0).minimum(shapes - parts)
    positions = pad(corners, (1, 0), value=level.level)[:, None]
    pictures = batch.windows(positions, tuple(parts.amax(dim=0).tolist()))[:, 0]
    rows = zip(pictures, corners, parts.tolist(), strict=True)
    return [Part(level, picture[:height, :width], corner) for picture, corner, (height, width) in rows]
