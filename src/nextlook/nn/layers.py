"""Small building blocks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise

import torch
from torch import nn


def channels_last(convolution: nn.Conv2d) -> nn.Conv2d:
    """The same layer, with its kernel in the layout that CPUs convolve fastest."""
    convolution.weight.data = convolution.weight.data.to(memory_format=torch.channels_last)
    return convolution


def activated(layer: nn.Module, norm: nn.Module) -> list[nn.Module]:
    """The papers' order: layer, LeakyReLU, normalisation."""
    return [layer, nn.LeakyReLU(inplace=True), norm]


def mlp(widths: Sequence[int], *, batch_norm: bool) -> nn.Sequential:
    """Layers from `widths[0]` inputs to `widths[-1]` outputs. The last is linear."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths[:-1]):
        layers += activated(
            nn.Linear(inputs, outputs), nn.BatchNorm1d(outputs) if batch_norm else nn.Identity()
        )
    return nn.Sequential(*layers, nn.Linear(widths[-2], widths[-1]))


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Use stored normalisation statistics inside, and update none."""
    training = [part for part in module.modules() if part.training]
    for part in training:
        part.training = False
    try:
        yield
    finally:
        for part in training:
            part.training = True
