"""The reader of `zoom`, frozen, with memories of good places in place of a trained head."""

import math
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate, max_pool2d, pad

from nextlook.core.interfaces import Sensor
from nextlook.methods.zoom.networks import Tone
from nextlook.methods.zoom.normal.memory import Memory
from nextlook.nn.resnet import ResNet
from nextlook.portable.search import FAINTEST
from nextlook.portable.units import Array

CELL = 8  # pixels from one place to the next
JUDGED = slice(2, -1)  # the rows and columns of a patch's places. Nearer its edges, they see too little
PICTURE, LAYOUT, PATCH = "picture", "layout", "patch"  # the kinds of memory
SHARPNESS = 30.0  # the log-odds of a place are this times the log of its surprise

_SHRINKING = 4  # of a picture for its layout, in which a place sees so far that a missing part shows
_STEEPER = 4  # its log-odds, since it counts only beyond its fence, and no patch can confirm it
_PLAIN = 1.6  # the least surprise in a picture that needs no help from its layout
_GAP_REACH = 2  # cells of a picture, over which the edge of a forbidden or empty region shows
_UNKNOWN = SHARPNESS * math.log(0.6)  # the most log-odds there, with which a patch may still be read


class Surprise(nn.Module):
    """Pixels come normalised, as (n, height, width, channels). A *picture* is of a whole scene."""

    defects: Tensor  # the weights and the bias of `likeness`
    is_mixed = False  # whether its trunk computes in bfloat16

    def __init__(self, sensor: Sensor, width: int, enlarges: bool, reads_patches: bool) -> None:
        super().__init__()
        self.enlarges, self.tone, self.trunk = enlarges, Tone(sensor), ResNet(sensor.channels, width, 3)
        sizes = {PICTURE: (4 - 2 * reads_patches) * width**2, LAYOUT: width**2 // 2, PATCH: 4 * width**2}
        dimensions, kinds = 5 * width // 2 - 2, [*sizes][: 2 + reads_patches]
        self._memories = nn.ModuleDict({kind: Memory(6 * width, dimensions, sizes[kind]) for kind in kinds})
        self.register_buffer("defects", torch.zeros(dimensions + 3))
        self.trunk.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @property
    def memories(self) -> dict[str, Memory]:
        return {kind: each for kind, each in self._memories.items() if isinstance(each, Memory)}

    def features(self, kind: str, pixels: Tensor) -> Tensor:
        """(n, rows, columns, features), from the second and third stages."""
        pictures = _filled(self.tone(pixels).permute(0, 3, 1, 2), _gaps(pixels))
        if kind == PICTURE and self.enlarges:
            pictures = interpolate(pictures, scale_factor=2, mode="bilinear")
        elif kind == LAYOUT:
            side = _SHRINKING >> self.enlarges
            pictures = avg_pool2d(pad(pictures, (0, side - 1, 0, side - 1), "replicate"), side)
        with torch.autocast(pixels.device.type, torch.bfloat16) if self.is_mixed else nullcontext():
            _, second, third = self.trunk(pictures.contiguous(memory_format=torch.channels_last))
        third = interpolate(third.float(), second.shape[2:], mode="bilinear")
        both = torch.cat([_smoothed(second.float()), third], dim=1)
        return (both[..., JUDGED, JUDGED] if kind == PATCH else both).permute(0, 2, 3, 1)

    def descriptors(self, kind: str, pixels: Tensor) -> Tensor:
        return self.memories[kind].describe(self.features(kind, pixels))

    def log_odds(self, kind: str, descriptors: Tensor, owner: int | None = None) -> Tensor:
        """(...), from (..., values). The entries of the scene with the key `owner` are left out."""
        flat = descriptors.flatten(0, -2)
        owners = None if owner is None else torch.full((len(flat),), owner, device=flat.device)
        return log_odds_of(self.memories[kind].surprise(flat, owners)).view(descriptors.shape[:-1])

    def likeness(self, descriptors: Tensor) -> Tensor:
        """The log-odds (...) that a patch's places gain by being like the defects that were shown."""
        return (descriptors @ self.defects[:-1] + self.defects[-1]).clamp(min=0)

    def of_patches(self, pixels: Tensor) -> Tensor:
        """Log-odds (n, rows, columns), a `CELL` apart from the top left corner."""
        descriptors = self.descriptors(PATCH, pixels)
        logits = _smoothed((self.log_odds(PATCH, descriptors) + self.likeness(descriptors))[:, None])
        logits = pad(logits, (JUDGED.start, -JUDGED.stop) * 2, value=FAINTEST)
        return logits.masked_fill(_gaps(pixels)[..., ::CELL, ::CELL] > 0, FAINTEST)[:, 0]

    def of_picture(self, pixels: Tensor, cell: int, owner: int | None = None) -> Tensor:
        """The same for whole scenes, `cell` pixels apart."""
        fine, layout = (
            self.log_odds(kind, self.descriptors(kind, pixels), owner)[:, None] for kind in (PICTURE, LAYOUT)
        )
        gaps = max_pool2d(pad(_gaps(pixels), (0, CELL - 1, 0, CELL - 1)), CELL)
        layout = _STEEPER * (layout - log_odds_of(self.memories[LAYOUT].fence))
        # What is hidden would seem to be missing, and what is plain to see is better placed without it.
        fine, plain = _smoothed(fine), log_odds_of(self.memories[PICTURE].fence.clamp(min=_PLAIN))
        layout = layout.where((gaps.amax((2, 3), True) == 0) & (fine.amax((2, 3), True) < plain), FAINTEST)
        # A place lies at its cell's corner, and interpolation takes it to be in the middle.
        layout = pad(interpolate(layout, fine.shape[2:], mode="bilinear"), (0, 2, 0, 2), "replicate")
        logits = torch.maximum(fine, layout[..., 2:, 2:] + fine / 100)  # which breaks ties
        gaps = interpolate(max_pool2d(gaps, 2 * _GAP_REACH + 1, 1, _GAP_REACH), logits.shape[2:])
        logits = logits.where(gaps == 0, logits.clamp(max=_UNKNOWN))
        if (finer := (CELL >> self.enlarges) // cell) > 1:
            logits = interpolate(logits, scale_factor=finer, mode="bilinear")
        return logits[:, 0]


class SurpriseAt(nn.Module):
    """As a `Detector`, it gives log-odds (n, rows, columns, 2), of which the good class has none."""

    def __init__(self, surprise: Surprise, cell: int | None) -> None:
        """Without a `cell`, it reads patches."""
        super().__init__()
        self.surprise, self.cell, self._reads_patches = surprise, cell or CELL, cell is None

    def forward(self, pixels: Tensor) -> Tensor:
        if self._reads_patches:
            logits = self.surprise.of_patches(pixels)
        else:
            logits = self.surprise.of_picture(pixels, self.cell)
        return torch.stack([torch.full_like(logits, -1e4), logits], dim=-1)


def log_odds_of(surprise: Tensor) -> Tensor:
    return (SHARPNESS * surprise.log()).clamp(min=FAINTEST)


def surprise_of(log_odds: Array) -> Array:
    return np.exp(log_odds / SHARPNESS)


def _smoothed(maps: Tensor) -> Tensor:
    return avg_pool2d(maps, 3, 1, 1, count_include_pad=False)


def _gaps(pixels: Tensor) -> Tensor:
    """(n, 1, height, width): 1 where a read has no data, or was concealed, or lies beyond the scene."""
    is_blank = (pixels == 0).all(dim=-1)[:, None].to(pixels.dtype)
    if not torch.compiler.is_compiling() and not is_blank.any():
        return is_blank
    # A lone pixel may be at the training images' mean by chance.
    return max_pool2d(-max_pool2d(-is_blank, 3, 1, 1), 3, 1, 1)


def _filled(pictures: Tensor, gaps: Tensor) -> Tensor:
    """Pictures (n, channels, height, width) whose gaps have the tone around them, and so show no edge."""
    if not torch.compiler.is_compiling() and not gaps.any():
        return pictures
    known = torch.cat([pictures, torch.ones_like(gaps)], dim=1) * (1 - gaps)
    near = _smoothed(avg_pool2d(pad(known, (0, CELL - 1, 0, CELL - 1)), CELL))
    near = interpolate(near + 1e-3 * known.mean((2, 3), True), gaps.shape[2:], mode="bilinear")
    return pictures.where(gaps == 0, near[:, :-1] / near[:, -1:].clamp(min=1e-9))
