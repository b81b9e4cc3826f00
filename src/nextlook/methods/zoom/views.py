"""Training's distorted views of a scene, and the marks that say where its evidence is.

A *place* (..., 2) is a point in the scene's own pixels, and a box (..., 4) is a top, left, height and width.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, grid_sample, pad

from nextlook.methods.batch import Batch


def signed(batch: Batch, *shape: int) -> Tensor:
    """Draws (batch, *shape) from −1 to 1."""
    return 2 * batch.uniform(*shape) - 1


def lattice(rows: int, columns: int, like: Tensor) -> Tensor:
    """Each cell's row and column (rows × columns, 2)."""
    return torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).to(like)


def windows_around(batch: Batch, places: Tensor, level: int, side: int) -> tuple[Tensor, Tensor]:
    """Pixels (batch, n, side, side, channels) at a level, and the places (batch, n, 2) of their corners."""
    corners = (places / 2**level).round().long() - side // 2
    return batch.windows(pad(corners, (1, 0), value=level), (side, side)), corners * 2**level


def best_apart(scores: Tensor, places: Tensor, count: int, reach: float) -> Tensor:
    """The indices (..., count) of the best scores (..., n) whose places (..., n, 2) lie apart."""
    chosen = []
    for _ in range(count):
        chosen.append(scores.argmax(dim=-1, keepdim=True))
        apart = (places - places.take_along_dim(chosen[-1][..., None], dim=-2)).abs()
        scores = scores.masked_fill(torch.maximum(*apart.unbind(-1)) <= reach, -math.inf)
    return torch.cat(chosen, dim=-1)


@dataclass(frozen=True)
class Marks:
    """Where evidence is known or believed to be. A slot that a scene does not use has no worth."""

    boxes: Tensor  # (batch, n, 4)
    classes: Tensor  # (batch, n)
    worth: Tensor  # (batch, n), from 0 to 1

    def __add__(self, other: "Marks") -> "Marks":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Marks(*(torch.cat(pair, dim=1) for pair in pairs))

    def drawn(self, batch: Batch, count: int) -> Tensor:
        """Places (batch, count, 2) on the midlines of marks, chosen by worth, or else anywhere."""
        totals = self.worth.cumsum(dim=1)
        slots = torch.searchsorted(totals, batch.uniform(count) * totals[:, -1:], right=True)
        boxes = self.boxes.take_along_dim(slots.clamp(max=totals.shape[1] - 1)[..., None], dim=1)
        corners, sides = boxes.split(2, dim=-1)
        inside = corners + (sides + signed(batch, count, 2) * (sides - sides.amin(dim=-1, keepdim=True))) / 2
        return inside.where(
            totals[:, -1:, None] > 0, batch.uniform(count, 2) * boxes.new_tensor(batch.sizes)[:, None]
        )

    def log_closeness(self, places: Tensor, reach: float) -> Tensor:
        """(batch, points, n): the log of a Gaussian around each mark, at places (batch, points, 2)."""
        corners, sides = self.boxes[:, None].split(2, dim=-1)
        short = sides.amin(dim=-1, keepdim=True)
        # Anywhere along a long box, such as a crack's, will do.
        apart = ((places[:, :, None] - corners - sides / 2).abs() - (sides - short) / 2).clamp(min=0)
        down, across = (apart / (short / 4).clamp(min=reach)).square().unbind(-1)
        return (-0.5 * (down + across)).clamp(min=-30).masked_fill(self.worth[:, None] == 0, -30)


@dataclass(frozen=True)
class Views:
    """Squares that are a little scaled and sheared, and perhaps mirrored."""

    pixels: Tensor  # (batch, n, side, side, channels)
    places: Tensor  # (batch, n, 2), of their centres
    warps: Tensor  # (batch, n, 2, 2), from an offset in a view to one in the scene

    @classmethod
    def at(
        cls, batch: Batch, places: Tensor, level: int, source: int, side: int, distortion: float
    ) -> "Views":
        """At `level`, made from the pixels of `source`, which is that level or the next finer."""
        count, fine = places.shape[1], side << (level - source)
        pixels, corners = windows_around(batch, places, source, wide := fine * 3 // 2)
        warps = _warps(batch, count, distortion)
        offsets = (lattice(fine, fine, places) + 0.5 - fine / 2) @ warps.mT
        inside = ((places - corners) / 2**source)[:, :, None] + offsets
        grid = (2 * inside / wide - 1).flip(-1).view(-1, fine, fine, 2)  # grid_sample takes x before y
        pictures = pixels.flatten(0, 1).permute(0, 3, 1, 2)
        pictures = grid_sample(pictures, grid, padding_mode="border", align_corners=False)
        pictures = avg_pool2d(pictures, 2) if source < level else pictures
        return cls(pictures.permute(0, 2, 3, 1).unflatten(0, (-1, count)), places, warps * 2**level)

    def spots(self, cell: int) -> Tensor:
        """The places (batch, n, cells, 2) that lie `cell` pixels apart in each view, from its corner."""
        side = self.pixels.shape[2]
        offsets = cell * lattice(side // cell, side // cell, self.places) - side / 2
        return self.places[:, :, None] + offsets @ self.warps.mT


def relit(batch: Batch, toned: Tensor, amount: float) -> Tensor:
    """Views (batch, n, side, side, channels) with another contrast, exposure and, less so, colour."""
    count, channels = toned.shape[1], toned.shape[-1]
    draws = amount * (signed(batch, count, 1, 1, 1, 2) + signed(batch, count, 1, 1, channels, 2) / 4)
    return toned * draws[..., 0].exp() + draws[..., 1]


def _warps(batch: Batch, count: int, distortion: float) -> Tensor:
    """(batch, count, 2, 2). They mirror only in the ways that `find_symmetries` allowed."""
    warps = torch.eye(2, device=batch.labels.device) + 0.1 * distortion * signed(batch, count, 2, 2)
    warps = warps * (0.2 * distortion * signed(batch, count, 1, 1)).exp()
    mirrors = batch.notes["symmetries"][:, None] & (batch.uniform(count, 3) < 0.5)
    warps = warps * (1 - 2 * mirrors[..., None, :2].float())
    return warps.flip(-1).where(mirrors[..., 2, None, None], warps)


def find_symmetries(features: Tensor, classes: Tensor, kinds: int) -> Tensor:
    """Whether (3,) evidence of so many kinds may be mirrored: upside down, sideways, and diagonally.

    Features (4, n, features) are of patches with evidence, as they are and in those mirrors. A mirror is safe
    if, within a class, the other patches cannot tell which of a pair is the real one.
    """
    changes = (features[1:] - features[0]) / (features.flatten(0, 1).std(dim=0) + 1e-3)
    is_peer = (classes[:, None] == classes).fill_diagonal_(False)
    agreements = (changes @ changes.mT * is_peer).sum(dim=-1)
    told = (agreements > 0).float().mean(dim=-1)
    # Among several classes, a mirror may turn one into another, as it does a 6 into a 9.
    return (told < 0.8) & (len(classes) >= 6) if kinds == 1 else (told < 0.62) & (len(classes) >= 16 * kinds)
