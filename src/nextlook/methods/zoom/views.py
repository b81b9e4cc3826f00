"""Training's distorted views of a scene, and the marks that say where its evidence is.

A *place* (..., 2) is a point in the scene's own pixels, and a box (..., 4) is a top, left, height and width.
"""

import io
import math
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import avg_pool2d, grid_sample

from nextlook.methods.batch import Batch

_MOST_IN_VIEW = 128  # marks
_FEWEST_OF_A_CLASS = 16  # patches, to judge its symmetries by
_COMPRESSED, _QUALITIES = 0.4, (60, 90)  # the share of scenes whose views pass through JPEG, and how


def signed(batch: Batch, *shape: int) -> Tensor:
    """Draws (batch, *shape) from −1 to 1."""
    return 2 * batch.uniform(*shape) - 1


def anywhere(batch: Batch, count: int) -> Tensor:
    """Places (batch, count, 2)."""
    draws = batch.uniform(count, 2)
    return draws * draws.new_tensor(batch.sizes)[:, None]


def lattice(rows: int, columns: int, like: Tensor) -> Tensor:
    """Each cell's row and column (rows × columns, 2)."""
    return torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).to(like)


def windows_around(batch: Batch, places: Tensor, levels: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """Pixels (batch, n, side, side, channels) at levels (batch, n, 1), and their corners' places."""
    corners = (places / 2**levels).round().long() - side // 2
    return batch.windows(torch.cat([levels, corners], dim=-1), (side, side)), corners * 2**levels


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

    def drawn(self, batch: Batch, count: int, weights: Tensor | float = 1) -> tuple[Tensor, Tensor]:
        """Places (batch, count, 2) on the midlines of marks, or else anywhere, and those marks' sides.

        Marks are chosen by their worth, times the weights (batch, n).
        """
        totals = (self.worth * weights).cumsum(dim=1)
        slots = torch.searchsorted(totals, batch.uniform(count) * totals[:, -1:], right=True)
        boxes = self.boxes.take_along_dim(slots.clamp(max=totals.shape[1] - 1)[..., None], dim=1)
        corners, sides = boxes.split(2, dim=-1)
        inside = corners + (sides + signed(batch, count, 2) * (sides - sides.amin(dim=-1, keepdim=True))) / 2
        return inside.where(totals[:, -1:, None] > 0, anywhere(batch, count)), sides

    def within(self, places: Tensor, reaches: Tensor) -> "Marks":
        """For each view, as (batch × views, n), those within its reach (batch, views, 1) of its place."""
        corners, sides = self.boxes[:, None].split(2, dim=-1)
        apart = ((places[:, :, None] - corners - sides / 2).abs() - sides / 2).amax(dim=-1)
        apart = apart.masked_fill(self.worth[:, None] == 0, math.inf)
        count = int((apart < reaches).sum(dim=-1).max().clamp(1, _MOST_IN_VIEW))
        slots = apart.topk(count, largest=False).indices
        rows = torch.arange(len(places), device=slots.device)[:, None, None]
        return Marks(*(each[rows, slots].flatten(0, 1) for each in vars(self).values()))

    def log_closeness(self, places: Tensor, reach: Tensor | float) -> Tensor:
        """(batch, points, n): the log of a Gaussian around each mark, at places (batch, points, 2)."""
        corners, sides = self.boxes[:, None].split(2, dim=-1)
        short = sides.amin(dim=-1, keepdim=True)
        # Anywhere along a long box, such as a crack's, will do.
        apart = ((places[:, :, None] - corners - sides / 2).abs() - (sides - short) / 2).clamp(min=0)
        down, across = (apart / (short / 4).maximum(torch.as_tensor(reach).to(short))).square().unbind(-1)
        return (-0.5 * (down + across)).clamp(min=-30).masked_fill(self.worth[:, None] == 0, -30)


@dataclass(frozen=True)
class Views:
    """Squares that are a little scaled and sheared, and perhaps mirrored."""

    pixels: Tensor  # (batch, n, side, side, channels)
    places: Tensor  # (batch, n, 2), of their centres
    warps: Tensor  # (batch, n, 2, 2), from an offset in a view to one in the scene
    levels: Tensor  # (batch, n, 1)

    @classmethod
    def at(
        cls, batch: Batch, places: Tensor, levels: Tensor, side: int, distortion: float, shrinks: bool
    ) -> "Views":
        """At levels (batch, n, 1). If it `shrinks`, they are made from the pixels of the next finer."""
        count, fine, sources = places.shape[1], side << shrinks, levels - int(shrinks)
        pixels, corners = windows_around(batch, places, sources, wide := fine * 3 // 2)
        warps = _warps(batch, count, distortion)
        offsets = (lattice(fine, fine, places) + 0.5 - fine / 2) @ warps.mT
        inside = ((places - corners) / 2**sources)[:, :, None] + offsets
        grid = (2 * inside / wide - 1).flip(-1).view(-1, fine, fine, 2)  # grid_sample takes x before y
        pictures = pixels.flatten(0, 1).permute(0, 3, 1, 2)
        pictures = grid_sample(pictures, grid, padding_mode="border", align_corners=False)
        pictures = avg_pool2d(pictures, 2) if shrinks else pictures
        return cls(
            pictures.permute(0, 2, 3, 1).unflatten(0, (-1, count)),
            places,
            warps * 2 ** levels[..., None],
            levels,
        )

    @property
    def side(self) -> int:
        return self.pixels.shape[2]

    def marks_among(self, marks: Marks) -> Marks:
        """Those (batch × views, n) that each view may show."""
        return marks.within(self.places, self.side * self.warps.abs().amax(dim=(-1, -2))[..., None])

    def spots(self, cell: int) -> Tensor:
        """The places (batch, n, cells, 2) that lie `cell` pixels apart in each view, from its corner."""
        offsets = cell * lattice(self.side // cell, self.side // cell, self.places) - self.side / 2
        return self.places[:, :, None] + offsets @ self.warps.mT


def compressed(batch: Batch, pixels: Tensor) -> Tensor:
    """Views (batch, n, side, side, channels), some as if from JPEG tiles.

    A tiled file compresses each level anew, which takes the colour out of things that are small there.
    """
    sensor = batch.sensor
    if (sensor.channels, sensor.preprocessing.white) != (3, 255):
        return pixels
    pixels = pixels.clone()
    for views, draw in zip(pixels, (batch.uniform() / _COMPRESSED).tolist(), strict=True):
        if draw < 1:
            strip = sensor.restore(views).flatten(0, 1).round().clamp(0, 255).byte().cpu().numpy()
            quality = round(np.interp(draw, (0, 1), _QUALITIES))
            Image.fromarray(strip).save(file := io.BytesIO(), "JPEG", quality=quality)
            views.copy_(
                sensor.normalise(torch.tensor(np.array(Image.open(file))).to(views)).view(views.shape)
            )
    return pixels


def relit(batch: Batch, toned: Tensor, amount: float) -> Tensor:
    """Views (batch, n, side, side, channels) with another contrast, exposure and, less so, colour."""
    count, channels = toned.shape[1], toned.shape[-1]
    draws = amount * (signed(batch, count, 1, 1, 1, 2) + signed(batch, count, 1, 1, channels, 2) / 4)
    return toned * draws[..., 0].exp() + draws[..., 1]


def _warps(batch: Batch, count: int, distortion: float) -> Tensor:
    """(batch, count, 2, 2). They mirror only in the ways that `find_symmetries` allowed."""
    warps = torch.eye(2, device=batch.labels.device) + 0.1 * distortion * signed(batch, count, 2, 2)
    warps = warps * (0.2 * distortion * signed(batch, count, 1, 1)).exp()
    mirrors = batch.notes["symmetries"][:, None] & (batch.uniform(count, 4) < 0.5)
    angles = mirrors[..., 3] * signed(batch, count) * math.pi / 4
    turns = torch.stack([angles.cos(), -angles.sin(), angles.sin(), angles.cos()], dim=-1).view_as(warps)
    warps = turns @ warps * (1 - 2 * mirrors[..., None, :2].float())
    return warps.flip(-1).where(mirrors[..., 2, None, None], warps)


def in_all_ways(windows: Tensor, side: int) -> list[Tensor]:
    """The middles of windows (n, wide, wide, channels), as `find_symmetries` compares them."""
    offsets, patches = lattice(side, side, windows) - side / 2, []
    for angle in (0.03, math.pi / 4):  # a slight turn blurs as much as any
        turn = windows.new_tensor([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
        grid = (2 * offsets @ turn / windows.shape[1]).flip(-1).view(1, side, side, 2)
        pictures = grid_sample(
            windows.permute(0, 3, 1, 2), grid.expand(len(windows), -1, -1, -1), align_corners=False
        )
        patches.append(pictures.permute(0, 2, 3, 1))
    real, turned = patches
    return [real, real.flip(1), real.flip(2), real.transpose(1, 2), turned]


def find_symmetries(features: Tensor, classes: Tensor, kinds: int, are_boxed: bool = False) -> Tensor:
    """Whether (4,) evidence of so many kinds may be mirrored upside down, sideways or diagonally, or turned.

    Features (5, n, features) are of patches with evidence, as they are and in those ways. A mirror is safe
    if, within a class, the other patches cannot tell which of a pair is the real one.
    """
    changes = (features[1:] - features[0]) / (features.flatten(0, 1).std(dim=0) + 1e-3)
    is_peer = (classes[:, None] == classes).fill_diagonal_(False)
    agreements = (changes @ changes.mT * is_peer).sum(dim=-1)
    told = (agreements > 0).float()
    if kinds == 1:  # a few patches may agree by luck, and need the variety most
        usual = 0.8 if are_boxed else 0.88  # leads agree more, since they were picked for how they look
        return (told.mean(dim=-1) < usual + 0.6 / len(classes) ** 0.5) & (len(classes) >= 6)
    # Among several classes, a mirror may turn one into another, as a 6 into a 9. Wrong leads hide that.
    counts = classes.bincount().clamp(min=_FEWEST_OF_A_CLASS)
    by_class = told.new_zeros(len(told), len(counts)).index_add(1, classes, told) / counts
    is_safe = (told.mean(dim=-1) < (0.75 if are_boxed else 0.62)) & (by_class.amax(dim=-1) < 0.95)
    return is_safe & (len(classes) >= _FEWEST_OF_A_CLASS * kinds)
