"""Training's distorted views of a scene, and how near they come to its boxes.

A *place* (..., 2) is a point in the scene's own pixels, and a box (..., 4) is a top, left, height and width.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, grid_sample, pad

from nextlook.methods.batch import Batch
from nextlook.methods.zoom.settings import ZoomSettings

_SLACK = 6  # pixels by which a chosen patch may miss the centre of its evidence


def signed(batch: Batch, *shape: int) -> Tensor:
    """Draws (batch, *shape) from −1 to 1."""
    return 2 * batch.uniform(*shape) - 1


def lattice(side: int, step: int, like: Tensor) -> Tensor:
    """Points (n, 2) of a square, row by row, counted from its centre."""
    line = torch.arange(0, side, step).to(like) - side / 2
    return torch.cartesian_prod(line, line)


@dataclass(frozen=True)
class Views:
    """Squares that are a little scaled, sheared and relit, and perhaps mirrored or turned."""

    pixels: Tensor  # (batch, n, side, side, channels)
    places: Tensor  # (batch, n, 2), of their centres
    warps: Tensor  # (batch, n, 2, 2), from an offset in a view to one in the scene
    level: int

    @classmethod
    def at(
        cls,
        batch: Batch,
        places: Tensor,
        level: int,
        source: int,
        side: int,
        settings: ZoomSettings,
        black: Tensor,
    ) -> "Views":
        """At `level`, made from the pixels of `source`, which is that level or the next finer."""
        amount, count = settings.distortion, places.shape[1]
        fine = side << (level - source)
        wide = fine * 3 // 2
        corners = (places / 2**source).round().long() - wide // 2
        pixels = batch.windows(pad(corners, (1, 0), value=source), (wide, wide)).flatten(0, 1)
        warps = torch.eye(2).to(places) + 0.1 * amount * signed(batch, count, 2, 2)
        warps = warps * (0.25 * amount * signed(batch, count, 1, 1)).exp()
        if settings.flip:
            warps[..., 1] *= signed(batch, count, 1).sign()
        if settings.turn:
            angles = (4 * batch.uniform(count)).floor() * math.pi / 2
            cos, sin = angles.cos().round(), angles.sin().round()
            warps = warps @ torch.stack([cos, -sin, sin, cos], dim=-1).unflatten(-1, (2, 2))
        rest = places / 2**source - corners - wide // 2
        # grid_sample takes x before y.
        offsets = (lattice(fine, 1, places) + 0.5) @ warps.flip(-2).mT + rest.flip(-1)[:, :, None]
        grid = offsets.view(-1, fine, fine, 2) * (2 / wide)
        pixels = grid_sample(pixels.permute(0, 3, 1, 2), grid, padding_mode="border", align_corners=False)
        pixels = avg_pool2d(pixels, 2) if source < level else pixels
        light = 0.4 * signed(batch, count, 1) + 0.1 * signed(batch, count, pixels.shape[1])
        light = amount * light
        if settings.jitter:  # a whole scene's, as a stain's or a lamp's would be
            light = light + settings.jitter * (signed(batch, 1, 1) + 0.4 * signed(batch, 1, pixels.shape[1]))
        gains, black = light.exp().flatten(0, 1)[..., None, None], black[:, None, None]
        relit = torch.addcmul(black * (1 - gains), pixels, gains).permute(0, 2, 3, 1).contiguous()
        return cls(relit.unflatten(0, (-1, count)), places, warps * 2**level, level)

    def spots(self, offsets: Tensor) -> Tensor:
        """The places (batch, n, points, 2) of offsets (points, 2) from each view's centre."""
        return self.places[:, :, None] + offsets @ self.warps.mT

    def pasted(self, batch: Batch, count: int, share: float) -> "Views":
        """That share of the first `count` keep only what is in a box, over another scene's last views."""
        side = self.pixels.shape[2]
        inside = (
            self.spots(lattice(side, 1, self.places) + 0.5)[:, :count, :, None]
            - batch.boxes[:, None, None, :, :2]
        )
        depth = inside.minimum(batch.boxes[:, None, None, :, 2:] - inside).amin(dim=-1)
        depth = depth.nan_to_num(-math.inf).amax(dim=-1) / 2**self.level  # (batch, count, pixels)
        # A box too small to see at this level is found by its surroundings, which must stay.
        is_chosen = (depth.amax(dim=-1, keepdim=True) > 0.75) & (batch.uniform(count, 1) < share)
        outside = ((0.5 - depth).clamp(0, 1) * is_chosen).view(-1, count, side, side, 1)
        mixed = self.pixels[:, :count].lerp(self.pixels[:, -count:].roll(1, 0), outside)
        return replace(self, pixels=torch.cat([mixed, self.pixels[:, count:]], dim=1))


def closeness(places: Tensor, boxes: Tensor, level: float) -> Tensor:
    """(batch, n, boxes): 1 where a read at this level and place (batch, n, 2) is centred on a box."""
    sides = boxes[:, None, :, 2:]
    short = sides.amin(dim=-1, keepdim=True)
    # Anywhere along a long box, such as a crack's, will do.
    apart = ((places[:, :, None] - boxes[:, None, :, :2] - sides / 2).abs() - (sides - short) / 2).clamp(
        min=0
    )
    squared = (apart / (short / 6).clamp(min=_SLACK * 2**level)).square()
    return (-0.5 * (squared[..., 0] + squared[..., 1])).nan_to_num(-30.0).clamp(min=-30).exp()


def places_anywhere(batch: Batch, count: int) -> Tensor:
    return batch.uniform(count, 2) * batch.boxes.new_tensor(batch.sizes)[:, None]


def places_in_boxes(batch: Batch, count: int) -> Tensor:
    """(batch, count, 2): on the midline of a random box, or anywhere in a scene that has none."""
    slots = (batch.uniform(count) * batch.boxes[..., 0].isfinite().sum(dim=1, keepdim=True)).long()
    corners, sides = batch.boxes.take_along_dim(slots[..., None], dim=1).split(2, dim=-1)
    inside = corners + (sides + signed(batch, count, 2) * (sides - sides.amin(dim=-1, keepdim=True))) / 2
    return places_anywhere(batch, count).where(inside.isnan(), inside)
