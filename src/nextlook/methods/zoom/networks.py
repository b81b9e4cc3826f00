"""The networks of `zoom`. Pixels come normalised, as (n, height, width, channels)."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, layer_norm, pad, pixel_shuffle

from nextlook.core.interfaces import Sensor
from nextlook.nn.layers import channels_last
from nextlook.sensors.pyramid import PyramidSensor

MARGIN = 5  # what a map's unpadded convolutions lose on each side
BARRED = -1e4  # a logit

_FLOOR = 8  # deviations by which black may lie below the darkest training pixel


class Tone(nn.Module):
    """A logarithm, so that shade is only a shift, and sparse bright things stay in range."""

    black: Tensor  # (channels,), normalised

    def __init__(self, sensor: Sensor) -> None:
        super().__init__()
        units = sensor.preprocessing
        darkest, mean, deviation = map(
            torch.tensor, (units.darkest or units.mean, units.mean, units.deviation)
        )
        # Zero, unless the pixels go below it, or all lie so far above it that a logarithm would flatten them.
        black = ((darkest - _FLOOR * deviation).clamp(min=0).minimum(darkest) - mean) / deviation
        self.register_buffer("black", black.clamp(max=0), persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        """(n, channels, height, width), stored channels last."""
        black = self.black.expand(
            pixels.shape[-2], -1
        ).flatten()  # whole rows at a time, which is several times faster
        above = pixels.flatten(-2) - black
        # Mirrored below black, so that what is darker than anything in training still shows.
        toned = above.abs().add_(0.1).mul_(10).log_().mul_(above.sign()).sub_((1 - 10 * black).log())
        toned = toned.view(pixels.shape)
        if (channels := pixels.shape[-1]) > 1:
            # Bands are much alike, and their small differences would otherwise take long to learn.
            toned = toned @ (4 * torch.eye(channels, device=pixels.device) - 3 / channels)
        return toned.permute(0, 3, 1, 2)


def _rectified(layer: nn.Conv2d) -> list[nn.Module]:
    nn.init.kaiming_normal_(layer.weight)
    assert layer.bias is not None
    nn.init.zeros_(layer.bias)
    return [channels_last(layer), nn.ReLU(inplace=True)]


class MapNet(nn.Module):
    """A convolutional map: the logit that evidence lies at each pixel's top left corner."""

    def __init__(self, sensor: Sensor, width: int, of_patch: bool) -> None:
        super().__init__()
        self.tone = Tone(sensor)
        self.trunk = nn.Sequential(
            *_rectified(nn.Conv2d(sensor.channels, width, 4, 2)),
            *_rectified(nn.Conv2d(width, width, 3)),
            *_rectified(nn.Conv2d(width, width, 3)),
        )
        self.local = channels_last(nn.Conv2d(width, 4, 1))
        assert self.local.bias is not None
        nn.init.constant_(self.local.bias, -4.0)
        # A cell sees only 12 pixels, but a cue anywhere in a patch can raise or rule out all its children.
        self.overall = nn.Linear(width, 1) if of_patch else None

    def forward(self, pixels: Tensor, padded: bool = True) -> Tensor:
        """(n, height, width), or unless `padded`, without `MARGIN` on each side."""
        _, height, width, _ = pixels.shape
        if padded:
            pixels = pad(pixels, (0, 0, MARGIN, MARGIN + width % 2, MARGIN, MARGIN + height % 2))
        first, rest = cast(nn.Conv2d, self.trunk[0]), self.trunk[1:]
        # The first kernels pass only a tenth of the local mean, which would drown the detail.
        kernels = first.weight - 0.9 * first.weight.mean((2, 3), keepdim=True)
        features = rest(conv2d(self.tone(pixels), kernels, first.bias, first.stride))
        logits = pixel_shuffle(self.local(features), 2)[:, 0]
        logits = logits[:, :height, :width] if padded else logits
        return logits if self.overall is None else logits + self.overall(features.amax((2, 3)))[..., None]


class Reader(nn.Module):
    """Patches to logits (n, classes + 1): that a patch holds evidence for each class or, last, for none."""

    offsets: Tensor

    def __init__(self, sensor: PyramidSensor, width: int, classes: int, empty_class: int) -> None:
        super().__init__()
        self.tone = Tone(sensor)
        self.trunk = nn.Sequential(
            *_rectified(nn.Conv2d(sensor.channels, width, 4, 2, 1)),
            *_rectified(nn.Conv2d(width, width, 3, 2, 1)),
            *_rectified(nn.Conv2d(width, width, 3, 1, 1)),
            *_rectified(nn.Conv2d(width, 2 * width, 3, 2, 1)),
            *_rectified(nn.Conv2d(2 * width, 2 * width, 3, 1, 1)),
        )
        self.head = nn.Linear(2 * width, classes + 1)
        self.encode = sensor.encode if sensor.backbone_features else None
        if features := sensor.backbone_features:
            self.backbone_head = nn.Sequential(nn.LayerNorm(features), nn.Linear(features, classes + 1))
        # Most patches hold nothing, and none holds evidence for the class of empty scenes.
        offsets = [BARRED * (index == empty_class) for index in range(classes)] + [2.0]
        self.register_buffer("offsets", torch.tensor(offsets), persistent=False)

    def forward(self, patches: Tensor, encoded: int | None = None) -> Tensor:
        """If `encoded` is given, only that many of the first patches go through a backbone."""
        toned = self.tone(patches)
        # A tenth of the mean stays, for classes that differ in colour.
        centred = toned - 0.9 * toned.mean((2, 3), keepdim=True)
        contrast = centred / (centred.square().mean((1, 2, 3), keepdim=True).sqrt() + 0.1)
        features = self.trunk(contrast).amax((2, 3))
        # With the usual tiny eps, a blank patch's gradients would drown all the others'.
        logits = self.head(layer_norm(features, features.shape[1:], eps=0.1)) + self.offsets
        if self.encode is None:
            return logits
        added = self.backbone_head(self.encode(patches[:encoded]))
        return logits + pad(added, (0, 0, 0, len(logits) - len(added)))
