"""The networks of the first `zoom` and `downscale`. Pixels are normalised, (n, height, width, channels)."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, layer_norm, pad, pixel_shuffle

from nextlook.core.interfaces import Observer, Sensor
from nextlook.nn.backbone import Backbone, BackboneConfig
from nextlook.sensors.backbone import encoded
from nextlook.sensors.pyramid import PyramidSensor

MARGIN = 5  # what a map's convolutions lose on each side


class EncodingSensor(PyramidSensor):
    """Its glimpses stay pixels, and it lends the reader a frozen backbone."""

    config: BackboneConfig
    backbone: Backbone | None

    def encode(self, patches: Tensor) -> Tensor:
        return encoded(self, self.config, self.backbone, patches)


class Tone(nn.Module):
    """A logarithm of the height above black."""

    black: Tensor  # (channels,), normalised

    def __init__(self, sensor: Sensor) -> None:
        super().__init__()
        units = sensor.preprocessing
        darkest, mean, deviation = map(
            torch.tensor, (units.darkest or units.mean, units.mean, units.deviation)
        )
        black = ((darkest - 8 * deviation).clamp(min=0).minimum(darkest) - mean) / deviation
        self.register_buffer("black", black.clamp(max=0), persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        above = pixels - self.black
        toned = (10 * (above.abs() + 0.1)).log() * above.sign() - (1 - 10 * self.black).log()
        if (channels := pixels.shape[-1]) > 1:
            toned = toned @ (4 * torch.eye(channels, device=pixels.device) - 3 / channels)
        return toned.permute(0, 3, 1, 2)


def _rectified(*sizes: tuple[int, int, int, int, int]) -> nn.Sequential:
    return nn.Sequential(*(part for size in sizes for part in (nn.Conv2d(*size), nn.ReLU())))


class MapNet(nn.Module):
    """The logits (n, height, width) of evidence at each pixel, but for `MARGIN` on each side."""

    def __init__(self, sensor: Sensor, width: int, of_patch: bool) -> None:
        super().__init__()
        self.tone, self.local = Tone(sensor), nn.Conv2d(width, 4, 1)
        self.trunk = _rectified((sensor.channels, width, 4, 2, 0), *[(width, width, 3, 1, 0)] * 2)
        self.overall = nn.Linear(width, 1) if of_patch else None

    def forward(self, pixels: Tensor) -> Tensor:
        first, rest = cast(nn.Conv2d, self.trunk[0]), self.trunk[1:]
        kernels = first.weight - 0.9 * first.weight.mean((2, 3), keepdim=True)
        features = rest(conv2d(self.tone(pixels), kernels, first.bias, first.stride))
        logits = pixel_shuffle(self.local(features), 2)[:, 0]
        return logits if self.overall is None else logits + self.overall(features.amax((2, 3)))[..., None]


class Reader(nn.Module):
    """Patches to votes (n, classes), which leave some probability for nothing."""

    offsets: Tensor

    def __init__(self, sensor: PyramidSensor, width: int, classes: int, empty_class: int) -> None:
        super().__init__()
        self.tone, self.head = Tone(sensor), nn.Linear(2 * width, classes + 1)
        self.trunk = _rectified(
            (sensor.channels, width, 4, 2, 1),
            (width, width, 3, 2, 1),
            (width, width, 3, 1, 1),
            (width, 2 * width, 3, 2, 1),
            (2 * width, 2 * width, 3, 1, 1),
        )
        self.encode = None
        if isinstance(sensor, EncodingSensor):
            self.encode, features = sensor.encode, sensor.config.features
            self.backbone_head = nn.Sequential(nn.LayerNorm(features), nn.Linear(features, classes + 1))
        offsets = [-1e4 * (index == empty_class) for index in range(classes)] + [2.0]
        self.register_buffer("offsets", torch.tensor(offsets), persistent=False)

    def forward(self, patches: Tensor) -> Tensor:
        toned = self.tone(patches)
        centred = toned - 0.9 * toned.mean((2, 3), keepdim=True)
        contrast = centred / (centred.square().mean((1, 2, 3), keepdim=True).sqrt() + 0.1)
        features = self.trunk(contrast).amax((2, 3))
        logits = self.head(layer_norm(features, features.shape[1:], eps=0.1)) + self.offsets
        logits = logits if self.encode is None else logits + self.backbone_head(self.encode(patches))
        return logits.softmax(dim=-1)[:, :-1]


class TallyParameters(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.log_weights, self.bias, self.early = (
            nn.Parameter(torch.zeros(n)) for n in (2, classes, classes)
        )

    def by_name(self) -> dict[str, object]:
        by_sum, by_max = self.log_weights.exp().tolist()
        return {"sum": by_sum, "max": by_max, "bias": self.bias.tolist(), "early": self.early.tolist()}


class MapObserver(Observer):
    """A CNN's map of evidence for each class. The state is the logits, from its peaks and from its mean."""

    def __init__(self, channels: int, width: int, classes: int) -> None:
        super().__init__()
        widths, self.trunk = [channels, width // 2, width, width, 2 * width, 2 * width], nn.Sequential()
        for inputs, outputs, stride in zip(widths, widths[1:], (2, 2, 1, 2, 1), strict=False):
            convolution = nn.Conv2d(inputs, outputs, 2 + stride, stride, 1, bias=False)
            self.trunk.extend([convolution, nn.BatchNorm2d(outputs), nn.ReLU()])
        self.local, self.overall = nn.Linear(2 * width, classes), nn.Linear(2 * width, classes)

    def start(self, batch: int) -> Tensor:
        return self.overall.bias.expand(batch, -1)

    def update(self, state: Tensor, glimpses: Tensor, positions: Tensor) -> Tensor:
        padded = pad(glimpses, (0, 0, 0, -glimpses.shape[2] % 8, 0, -glimpses.shape[1] % 8))
        features = self.trunk(padded.permute(0, 3, 1, 2)).flatten(2).mT
        peaks = self.local(features).topk(min(3, features.shape[1]), dim=1).values.mean(dim=1)
        return peaks + self.overall(features.mean(dim=1))

    def log_belief(self, state: Tensor) -> Tensor:
        return state.log_softmax(dim=-1)
