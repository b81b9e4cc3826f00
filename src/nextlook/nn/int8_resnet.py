"""A `ResNet` in int8, on oneDNN's kernels for x86, which take in the activation and the residual sum.

Every scale is fixed beforehand, so no picture depends on the others in its batch.
"""

from functools import cache
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn.functional import max_pool2d

from nextlook.nn.resnet import ResNet

_LARGEST_WEIGHT = 63  # without VNNI, two products of 8 bits by 8 would overflow the 16 that hold their sum
_LARGEST_VALUE = 255
_MIDDLE = 128  # stands for 0 among values that may be negative
_STRIP = 128  # rows of a picture, whose floats then stay in the cache
_HEADROOM = 1.25  # over the largest values that were measured


class _Convolution:
    """From bytes to bytes. A value is its byte times a *step*."""

    def __init__(self, layer: nn.Conv2d, step_in: float, step_out: float) -> None:
        weights, self.step = layer.weight.detach(), step_out
        scales = weights.abs().amax(dim=(1, 2, 3)).clamp(min=1e-12) / _LARGEST_WEIGHT
        integers = (weights / scales[:, None, None, None]).round().to(torch.int8)
        layout = [*layer.stride], [*layer.padding], [1, 1], 1
        packed = torch.ops.onednn.qconv_prepack(integers, scales, step_in, 0, *layout, None)
        self._operands = step_in, 0, packed, scales, torch.zeros_like(scales).long()
        self._rest = layer.get_parameter("bias").detach(), *layout, step_out

    def __call__(self, features: Tensor, is_rectified: bool = True) -> Tensor:
        zero, activation = (0, "relu") if is_rectified else (_MIDDLE, "none")
        return torch.ops.onednn.qconv2d_pointwise(
            features, *self._operands, *self._rest, zero, None, activation, [], ""
        )

    def added_to(self, skipped: Tensor, step: float, zero: int, features: Tensor) -> Tensor:
        """The rectified sum, which overwrites `skipped`."""
        return torch.ops.onednn.qconv2d_pointwise.binary(
            features, *self._operands, skipped, *self._rest, 0, None, step, zero, "sum", 1.0, "relu", [], ""
        )


class _Block(nn.Module):
    def __init__(self, block: nn.Module, step: float, skip: float, middle: float, end: float) -> None:
        super().__init__()
        layers = {name: each for name, each in block.named_children() if isinstance(each, nn.Conv2d)}
        self._step, self.step = step, end
        self._first = _Convolution(layers["first"], step, middle)
        self._second = _Convolution(layers["second"], middle, end)
        self._shortcut = _Convolution(layers["shortcut"], step, 2 * skip) if "shortcut" in layers else None

    def forward(self, features: Tensor) -> Tensor:
        middle = self._first(features)
        if self._shortcut is None:
            return self._second.added_to(features, self._step, 0, middle)
        skipped = self._shortcut(features[..., ::2, ::2].contiguous(memory_format=torch.channels_last), False)
        return self._second.added_to(skipped, self._shortcut.step, _MIDDLE, middle)


class Int8ResNet(nn.Module):
    """The stem stays in floats, for the sake of faint detail. The first stage's features are left empty."""

    def __init__(self, network: ResNet, ranges: Tensor) -> None:
        """With the network's `ranges_of` some typical pictures."""
        super().__init__()
        steps = (ranges.clamp(min=1e-6) * _HEADROOM / _LARGEST_VALUE).tolist()
        self.stem, self._step = network.stem, steps[0]
        self.ranges = ranges.clone()
        self._blocks = [
            _Block(block, *steps[3 * at : 3 * at + 4]) for at, block in enumerate(_blocks(network))
        ]

    def forward(self, pictures: Tensor) -> list[Tensor]:
        strips = [self._stemmed(pictures, top) for top in range(0, pictures.shape[2], _STRIP)]
        features = torch.cat(strips, dim=2).contiguous(memory_format=torch.channels_last)
        stages = list[Tensor]()
        for first, second in zip(self._blocks[::2], self._blocks[1::2], strict=True):
            features = second(first(features))
            stages.append(features.float().mul_(second.step) if stages else pictures.new_zeros(0))
        return stages

    def _stemmed(self, pictures: Tensor, top: int) -> Tensor:
        """The bytes of one strip, which reaches 5 rows up and 2 down for its context."""
        above = min(top, 8)
        pooled = max_pool2d(self.stem(pictures[:, :, top - above : top + _STRIP + 2]), 3, 2, 1)
        own = pooled[:, :, above // 4 : (above + _STRIP) // 4]
        return own.float().div_(self._step).add_(0.5).clamp_(0, _LARGEST_VALUE).byte()


_MADE = WeakKeyDictionary[ResNet, Int8ResNet]()  # apart from the networks, since it cannot be pickled


def in_int8(network: ResNet, ranges: Tensor) -> nn.Module:
    """Or the network itself, if it has no ranges, or there are no kernels for its device."""
    if not (ranges.is_cpu and ranges.any() and is_available()):
        return network
    if network not in _MADE or not _MADE[network].ranges.equal(ranges):
        _MADE[network] = Int8ResNet(network, ranges)
    return _MADE[network]


@torch.no_grad()
def ranges_of(network: ResNet, pictures: Tensor) -> Tensor:
    """The largest values (1 + 3 × blocks,): after the stem, and in each block's skip, middle and end."""
    ranges = [(features := max_pool2d(network.stem(pictures), 3, 2, 1).relu_()).amax()]
    for block in _blocks(network):
        skipped = block.get_submodule("shortcut")(features)
        middle = block.get_submodule("first")(features)
        ranges += [skipped.abs().amax(), middle.amax(), (features := block(features)).amax()]
    return torch.stack(ranges)


@cache
def is_available() -> bool:
    """The kernels are not public, and their arguments have changed between versions of torch."""
    if not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        return False
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        network, pictures = ResNet(1, 16, 2), torch.ones(1, 1, 16, 16)
        try:
            Int8ResNet(network, ranges_of(network, pictures))(pictures)
        except (AttributeError, RuntimeError):
            return False
    return True


def _blocks(network: ResNet) -> list[nn.Module]:
    return [block for stage in network.stages for block in stage.children()]
