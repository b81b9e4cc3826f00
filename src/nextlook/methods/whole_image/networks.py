"""Networks from whole canvases (n, height, width, channels) to logits (n, classes)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from nextlook.nn.layers import channels_last

_LONGEST_SIDE = 40  # a larger canvas is first halved, by strided convolutions, until it is no longer
_ATTENDED_STAGES = 2  # the last ones


def _convolution(inputs: int, outputs: int, stride: int = 1, pools: bool = False) -> nn.Sequential:
    """Pooling comes before normalisation, which then has a quarter of the work."""
    return nn.Sequential(
        channels_last(nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)),
        nn.MaxPool2d(2, ceil_mode=True) if pools else nn.Identity(),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class _Stage(nn.Module):
    """Halves a map, and refines it by a residual branch of `depth` convolutions."""

    def __init__(self, inputs: int, width: int, depth: int) -> None:
        super().__init__()
        self.halve = _convolution(inputs, width, pools=True)
        self.refine = nn.Sequential(*(_convolution(width, width) for _ in range(depth)))

    def forward(self, maps: Tensor) -> Tensor:
        maps = self.halve(maps)
        return maps + self.refine(maps) if len(self.refine) else maps


class Trunk(nn.Module):
    """Gives each stage's local features (n, places, width)."""

    def __init__(self, side: int, channels: int, widths: Sequence[int], depths: Sequence[int]) -> None:
        super().__init__()
        self.stem = nn.Sequential()
        while side > _LONGEST_SIDE:
            self.stem.append(_convolution(channels, max(1, widths[0] // 2), stride=2))
            side, channels = -(-side // 2), max(1, widths[0] // 2)
        self.stages = nn.ModuleList(map(_Stage, [channels, *widths], widths, depths))

    def forward(self, canvases: Tensor) -> list[Tensor]:
        # Both permutations are free: the data stays channels-last, which is faster on CPUs.
        maps, features = self.stem(canvases.permute(0, 3, 1, 2)), []
        for stage in self.stages:
            maps = stage(maps)
            features.append(maps.permute(0, 2, 3, 1).flatten(1, 2))
        return features


class Cnn(nn.Module):
    def __init__(self, trunk: Trunk, widths: Sequence[int], classes: int) -> None:
        super().__init__()
        self.trunk = trunk
        self.classifier = nn.Linear(widths[-1], classes)

    def forward(self, canvases: Tensor) -> Tensor:
        return self.classifier(self.trunk(canvases)[-1].mean(dim=1))


class SoftAttention(nn.Module):
    """A global feature weighs the local ones by dot products. Only their weighted sums are classified."""

    def __init__(self, trunk: Trunk, widths: Sequence[int], classes: int) -> None:
        super().__init__()
        attended = widths[-_ATTENDED_STAGES:]
        self.trunk = trunk
        self.queries = nn.ModuleList(nn.Linear(widths[-1], width) for width in attended)
        self.classifier = nn.Linear(sum(attended), classes)

    def forward(self, canvases: Tensor) -> Tensor:
        stages = self.trunk(canvases)
        overall, sums = stages[-1].mean(dim=1, keepdim=True), []
        for local, query in zip(stages[-_ATTENDED_STAGES:], self.queries, strict=True):
            compatibility = query(overall) @ local.mT / local.shape[-1] ** 0.5  # (n, 1, places)
            sums.append((compatibility.softmax(dim=-1) @ local)[:, 0])
        return self.classifier(torch.cat(sums, dim=-1))
