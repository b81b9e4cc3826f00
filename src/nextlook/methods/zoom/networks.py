"""The one network of `zoom` and its baselines. Pixels come normalised, as (n, height, width, channels)."""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate, layer_norm, pad, silu

from nextlook.core.interfaces import Sensor
from nextlook.nn.int8_resnet import in_int8
from nextlook.nn.resnet import WIDTH, ResNet

_STRIDE = 8  # of the trunk's second stage
_TILE, _MARGIN = 1024, 32  # pixels, in which a large picture is taken
_HIDDEN, _HIDDEN_FOR_OBJECTS = 64, 96
_RARE = -7.0  # the log-odds of evidence at a place, before training
_RARE_CENTRE = -5.0  # the same, of an object's centre


class Tone(nn.Module):
    """Nearly a logarithm, so that shade is only a shift, and sparse things stay in a photograph's range."""

    mean: Tensor  # (channels,), above black, in deviations

    def __init__(self, sensor: Sensor) -> None:
        super().__init__()
        units = sensor.preprocessing
        self.register_buffer(
            "mean", torch.tensor(units.mean) / torch.tensor(units.deviation), persistent=False
        )

    def forward(self, pixels: Tensor, asinh: Callable[[Tensor], Tensor] = torch.asinh) -> Tensor:
        logs = asinh((pixels + self.mean).mul_(2)).sub_(asinh(2 * self.mean))
        return asinh(logs.mul_(self.mean.abs().clamp(min=1) / 2)).mul_(2)


def _quick_asinh(values: Tensor) -> Tensor:
    """It rounds differently from torch's own, which is not vectorised, and as slow as a trunk in int8."""
    sizes = values.abs().clamp_(max=1e18)
    return sizes.square().add_(1).sqrt_().add_(sizes).log_().copysign_(values)


class _ObjectHead(nn.Module):
    """From what `mixing` gives (n, hidden, rows, columns) to each class's log-odds of a centre, and a box."""

    def __init__(self, hidden: int, classes: int) -> None:
        super().__init__()
        self.mixing = nn.Conv2d(hidden, hidden, 3, padding=1)
        self.centres, self.boxes = nn.Linear(hidden, classes), nn.Linear(hidden, 4)
        for parameter in (self.centres.weight, *self.boxes.parameters()):
            nn.init.zeros_(parameter)
        nn.init.constant_(self.centres.bias, _RARE_CENTRE)

    def forward(self, mixed: Tensor) -> Tensor:
        features = silu(mixed).permute(0, 2, 3, 1)
        return torch.cat([self.centres(features), self.boxes(features)], dim=-1)


class Detector(nn.Module):
    """Gives each class's log-odds (n, rows, columns, classes) that its evidence lies at a place.

    Places are `cell` pixels apart, from the top left corner. Pictures are first enlarged `zoom` times.
    One that `finds` has a second head, for objects.
    """

    barred: Tensor  # (classes,), added to the logits
    ranges: Tensor  # of its trunk's features, for int8; 0 if it is not fit for that
    precision: str | None = None  # of its trunk, if one was asked for
    is_frozen = False  # whether its trunk goes without gradients

    def __init__(
        self,
        sensor: Sensor,
        width: int,
        classes: int,
        *,
        stages: int,
        zoom: int,
        cell: int,
        finds: bool = False,
    ) -> None:
        super().__init__()
        self.zoom, self.cell = zoom, cell
        self.tone, self.trunk = Tone(sensor), ResNet(sensor.channels, width, stages)
        hidden = min(_HIDDEN_FOR_OBJECTS, 4 * width) if finds else _HIDDEN
        self.laterals = nn.ModuleList(
            nn.Conv2d(wide, hidden, 3 if depth == 0 else 1, padding="same")
            for depth, wide in enumerate(self.trunk.widths[1:])
        )
        self.head = nn.Linear(hidden, classes)
        nn.init.constant_(self.head.bias, _RARE)
        self.finder = _ObjectHead(hidden, classes) if finds else None
        self.register_buffer("barred", torch.zeros(classes))
        self.register_buffer("ranges", torch.zeros(1 + 6 * stages), persistent=width == WIDTH)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, pixels: Tensor) -> Tensor:
        return self._evidence(self._hidden(self._toned(pixels)))

    def objects(self, pixels: Tensor) -> Tensor:
        """(n, rows, columns, classes + 4), `object_cell` pixels apart. See `portable.detections.decoded`."""
        return self._objects(self._hidden(self._toned(pixels)))

    def heads(self, toned: Tensor) -> list[Tensor]:
        """The evidence, and the objects if it finds any."""
        hidden = self._hidden(toned)
        return [self._evidence(hidden), *([self._objects(hidden)] if self.finder else [])]

    @property
    def object_cell(self) -> int:
        return _STRIDE // self.zoom

    @property
    def feature_cell(self) -> int:
        return 2 * _STRIDE // self.zoom

    def features(self, pixels: Tensor) -> Tensor:
        """The second and third stages' (n, rows, columns, features), `feature_cell` pixels apart."""
        second, third = self._stages(self.tone(pixels))
        return torch.cat([avg_pool2d(second, 3, 2, 1), third], dim=1).permute(0, 2, 3, 1)

    def in_precision(self, precision: str) -> "Detector":
        """The same network, with the same weights."""
        twin = copy.copy(self)
        twin.precision = precision
        return twin

    def pictures(self, toned: Tensor) -> Tensor:
        """As the trunk takes them."""
        pictures = toned.permute(0, 3, 1, 2)
        if self.zoom > 1:
            pictures = interpolate(pictures, scale_factor=self.zoom, mode="bilinear")
        return pictures.contiguous(memory_format=torch.channels_last)

    def bar(self, empty_class: int | None) -> None:
        """No place holds evidence for the class of empty scenes."""
        self.barred.zero_()
        if empty_class is not None:
            self.barred[empty_class] = -1e4

    def _toned(self, pixels: Tensor) -> Tensor:
        return self.tone(pixels, _quick_asinh if self._is_quantised else torch.asinh)

    @property
    def _is_quantised(self) -> bool:
        return self.precision == "int8" and in_int8(self.trunk, self.ranges) is not self.trunk

    def _beside_int8(self) -> AbstractContextManager[object]:
        """For the convolutions that stay in floats, which would take half the time in float32."""
        is_worth_it = self._is_quantised and torch.cpu._is_avx512_bf16_supported()
        return torch.autocast("cpu", torch.bfloat16) if is_worth_it else nullcontext()

    def _hidden(self, toned: Tensor) -> Tensor:
        stages = list(map(_normalised, self._stages(toned)))
        with self._beside_int8():
            first, *deeper = (
                lateral(each).float() for lateral, each in zip(self.laterals, stages, strict=True)
            )
        for features in deeper:
            first = first + interpolate(features, first.shape[2:], mode="bilinear")
        return first

    def _evidence(self, hidden: Tensor) -> Tensor:
        if (finer := self.object_cell // self.cell) > 1:
            hidden = interpolate(hidden, scale_factor=finer, mode="bilinear")
        return self.head(silu(hidden.permute(0, 2, 3, 1))) + self.barred

    def _objects(self, hidden: Tensor) -> Tensor:
        assert self.finder
        with self._beside_int8():
            mixed = self.finder.mixing(silu(hidden)).float()
        return self.finder(mixed) + pad(self.barred, (0, 4))

    def _stages(self, toned: Tensor) -> list[Tensor]:
        pictures = self.pictures(toned)
        trunk = in_int8(self.trunk, self.ranges) if self.precision == "int8" else self.trunk
        with (
            torch.autocast(toned.device.type, torch.bfloat16)
            if self.precision == "bfloat16"
            else self._beside_int8(),
            torch.no_grad() if self.is_frozen else nullcontext(),
        ):
            stages = trunk(pictures)
        return [features.float() for features in stages[1:]]


def _normalised(features: Tensor) -> Tensor:
    """At each place of (n, features, rows, columns). A tiny eps would magnify a blank place's noise."""
    return layer_norm(features.permute(0, 2, 3, 1), features.shape[1:2], eps=1e-2).permute(0, 3, 1, 2)


def in_tiles(network: Callable[[Tensor], Tensor], picture: Tensor, cell: int) -> Tensor:
    """A network's map (rows, columns, ...) of a picture (height, width, channels), in bounded memory."""

    def cuts(side: int) -> list[tuple[slice, slice]]:
        """For each tile, its pixels with their margins, and its own cells among those."""
        step = _MARGIN * math.ceil(side / math.ceil(side / _TILE) / _MARGIN)
        starts = [(start, max(0, start - _MARGIN), min(side, start + step)) for start in range(0, side, step)]
        return [
            (slice(first, end + _MARGIN), slice((start - first) // cell, math.ceil((end - first) / cell)))
            for start, first, end in starts
        ]

    strips = [
        [network(picture[None, down, across])[0, rows, columns] for across, columns in cuts(picture.shape[1])]
        for down, rows in cuts(len(picture))
    ]
    return torch.cat([torch.cat(strip, dim=1) for strip in strips])


@contextmanager
def fastest_products(networks: list[Detector], is_wanted: bool) -> Iterator[None]:
    """Inside, their trunks compute in bfloat16 if the hardware has it. Emulated, it is slower."""
    if (device := networks[0].barred.device.type) == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = device == "cpu" and torch.cpu._is_avx512_bf16_supported()
    for network in networks:
        network.precision = "bfloat16" if is_wanted and is_native else None
    try:
        yield
    finally:
        for network in networks:
            network.precision = None
