"""Glimpse encoders: patches (n, side, side, channels) to vectors (n, features)."""

from collections.abc import Sequence

from torch import Tensor, nn

from nextlook.nn.layers import activated, channels_last, mlp

_LONGEST_SIDE = 8  # a larger glimpse is first halved, by strided convolutions, until it is no longer


class _Convolutions(nn.Sequential):
    """A stack of convolutions, from patches to vectors of `outputs` numbers."""

    def __init__(self, side: int, channels: int, halving_width: int) -> None:
        super().__init__()
        self.side, self.channels = side, channels
        while self.side > _LONGEST_SIDE:
            self.add(halving_width, kernel=3, stride=2, padding=1)

    @property
    def outputs(self) -> int:
        return self.side**2 * self.channels

    def add(self, width: int, kernel: int, stride: int = 1, padding: int = 0) -> None:
        convolution = channels_last(nn.Conv2d(self.channels, width, kernel, stride, padding))
        for layer in activated(convolution, nn.BatchNorm2d(width)):
            self.append(layer)
        self.side, self.channels = (self.side + 2 * padding - kernel) // stride + 1, width

    def forward(self, input: Tensor) -> Tensor:
        # Both permutations are free: the data stays channels-last, which is faster on CPUs.
        return super().forward(input.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).flatten(1)


def conv_encoder(side: int, channels: int, widths: Sequence[int], features: int) -> nn.Module:
    """Unpadded 3×3 convolutions, then one layer over what is left. On 8×8 glimpses, EXPAC's Table 1."""
    convolutions = _Convolutions(side, channels, widths[0])
    for width in widths:
        convolutions.add(width, kernel=min(3, convolutions.side))
    return nn.Sequential(convolutions, nn.Linear(convolutions.outputs, features))


def shallow_encoder(side: int, channels: int, widths: Sequence[int], features: int) -> nn.Module:
    """One convolution over 3×3 overlapping windows, then an MLP: a small part of Table 1's arithmetic."""
    convolutions = _Convolutions(side, channels, widths[0])
    stride = max(1, convolutions.side // 4)
    convolutions.add(widths[0], kernel=max(1, convolutions.side - 2 * stride), stride=stride)
    return nn.Sequential(convolutions, mlp([convolutions.outputs, *widths[1:], features], batch_norm=True))


def mlp_encoder(side: int, channels: int, widths: Sequence[int], features: int) -> nn.Module:
    """The glimpse network of Mnih et al. 2014, with LeakyReLU and batch normalisation."""
    return flat_encoder(side * side * channels, widths, features)


def flat_encoder(values: int, widths: Sequence[int], features: int) -> nn.Module:
    """For glimpses of any shape that hold this many values, such as a retina's."""
    return nn.Sequential(nn.Flatten(), mlp([values, *widths, features], batch_norm=True))


ENCODERS = {"shallow": shallow_encoder, "mlp": mlp_encoder, "conv": conv_encoder}
