"""The glimpse encoder. It has no batch normalisation: early and late glimpses differ in their statistics."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nextlook.core.geometry import Geometry
from nextlook.nn.layers import channels_last

_LONGEST_SIDE = 8  # a larger glimpse is first reduced, by a strided convolution
_SHORTEST_POOLED = 6


class _PooledProduct(torch.autograd.Function):
    """The greatest product (n, places × filters) of windows (n, pooled, places, values) with a matrix.

    On a CPU, torch's convolution and pooling take more than twice as long on maps this small.
    """

    @staticmethod
    def forward(ctx: Any, windows: Tensor, matrix: Tensor) -> Tensor:
        maps = (windows.flatten(0, 2) @ matrix).view(*windows.shape[:2], -1)
        greatest = maps.amax(dim=1, keepdim=True)
        ctx.save_for_backward(windows, torch.eq(maps, greatest, out=maps))
        return greatest[:, 0]

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, Tensor]:
        windows, is_greatest = ctx.saved_tensors
        shared = is_greatest * (gradients[0] / is_greatest.sum(dim=1))[:, None]  # among those that tie
        return None, (shared.view(windows[..., 0].numel(), -1).T @ windows.flatten(0, 2)).T


class Encoder(nn.Module):
    """Glimpses (..., *glimpse shape) to vectors (..., features). A retina's cells get no convolutions."""

    def __init__(
        self, geometry: Geometry, channels: int, filters: Sequence[int], width: int, features: int
    ) -> None:
        super().__init__()
        self.glimpse_axes = len(geometry.glimpse_shape) + 1
        side, depth = geometry.glimpse, geometry.scales * channels
        self.shape = geometry.scales, side, side, channels
        if geometry.retina:
            side, depth, filters = 1, geometry.glimpse_shape[0] * channels, ()
            self.shape = 1, 1, 1, depth
        layers: list[nn.Module] = []
        for number, count in enumerate(filters):
            stride = -(-side // _LONGEST_SIDE)
            kernel = min(side, stride + 2 if number == 0 else 2)
            kernel += (side - kernel) % stride  # so that the last window ends on the far edge
            layers.append(channels_last(nn.Conv2d(depth, count, kernel, stride)))
            side, depth = (side - kernel) // stride + 1, count
            if number == 0 and side >= _SHORTEST_POOLED:
                layers.append(nn.MaxPool2d(2, ceil_mode=True))
                side = -(-side // 2)
            layers.append(nn.ReLU(inplace=True))
        self.convolutions = nn.Sequential(*layers)
        self.dense = nn.Sequential(
            nn.Linear(side * side * depth, width), nn.ReLU(inplace=True), nn.Linear(width, features)
        )
        self._pools_first = any(isinstance(layer, nn.MaxPool2d) for layer in layers)
        self._first_windows = self.windows()[0][1] if self._pools_first else torch.zeros(0)

    def forward(self, glimpses: Tensor) -> Tensor:
        if self.training and self._pools_first and glimpses.is_cpu and not glimpses.requires_grad:
            return self._for_training(glimpses)
        stacked = glimpses.reshape(-1, *self.shape).movedim(1, 3).flatten(3)  # scales become channels
        # Both permutations are free: the data stays channels-last, which is faster on CPUs.
        maps = self.convolutions(stacked.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return self.dense(maps.flatten(1)).view(*glimpses.shape[: -self.glimpse_axes], -1)

    def windows(self) -> list[tuple[nn.Conv2d, Tensor]]:
        """Each convolution, with the indices (pooled, places, values) of its windows in its flat input."""
        stored = np.arange(np.prod(self.shape)).reshape(self.shape)
        places, found = np.moveaxis(stored, 0, 2).reshape(*self.shape[1:3], -1), []
        for layer, following in pairwise(self.convolutions):
            if isinstance(layer, nn.Conv2d):
                stride, kernel = layer.stride[0], layer.kernel_size[0]
                windows = np.lib.stride_tricks.sliding_window_view(places, (kernel, kernel), (0, 1))
                blocks = [windows := np.moveaxis(windows[::stride, ::stride], 2, -1)]
                if isinstance(following, nn.MaxPool2d):
                    halves = [
                        np.arange(first, len(windows) + first, 2).clip(max=len(windows) - 1)
                        for first in range(2)
                    ]
                    blocks = [windows[down][:, across] for down in halves for across in halves]
                side, indices = len(blocks[0]), torch.from_numpy(np.array(blocks)).to(layer.weight.device)
                found.append((layer, indices.reshape(len(blocks), side * side, -1)))
                places = np.arange(side * side * layer.out_channels).reshape(side, side, -1)
        return found

    @staticmethod
    def matrix_of(layer: nn.Conv2d) -> Tensor:
        """(values of a window, filters)"""
        return layer.weight.permute(2, 3, 1, 0).flatten(0, 2)

    def _for_training(self, glimpses: Tensor) -> Tensor:
        first, _, _, *others = self.convolutions
        assert isinstance(first, nn.Conv2d)
        flat, indices = (
            glimpses.flatten(-self.glimpse_axes).reshape(-1, math.prod(self.shape)),
            self._first_windows,
        )
        windows, side = (
            flat.index_select(1, indices.flatten()).view(-1, *indices.shape),
            math.isqrt(indices.shape[1]),
        )
        maps = _PooledProduct.apply(windows, self.matrix_of(first)).view(len(flat), side, side, -1)
        maps = (maps + first.bias).relu_().permute(0, 3, 1, 2)
        for layer in others:
            maps = layer(maps)
        return self.dense(maps.permute(0, 2, 3, 1).flatten(1)).view(*glimpses.shape[: -self.glimpse_axes], -1)
