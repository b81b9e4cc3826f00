"""The units of restricted Boltzmann machines, and a plain machine that learns features without labels.

Noise is drawn on the CPU, so that it is the same on every device.
"""

from typing import Literal

import torch
from torch import Generator, Tensor, nn
from torch.nn.functional import softplus

Visible = Literal["binary", "gaussian"]  # a Gaussian unit has a variance of 1


def binary_sample(inputs: Tensor, generator: Generator) -> Tensor:
    """Units that are each on with the sigmoid of their input as the probability."""
    return torch.rand(inputs.shape, generator=generator).to(inputs).lt_(inputs.sigmoid())


def visible_sample(kind: Visible, inputs: Tensor, generator: Generator) -> Tensor:
    if kind == "binary":
        return binary_sample(inputs, generator)
    return inputs + torch.randn(inputs.shape, generator=generator).to(inputs)


def visible_mean(kind: Visible, inputs: Tensor) -> Tensor:
    return inputs.sigmoid() if kind == "binary" else inputs


def visible_energy(kind: Visible, visible: Tensor, bias: Tensor) -> Tensor:
    """The part (...) of the energy that depends on the visible units (..., units) alone."""
    return -(visible @ bias) if kind == "binary" else (visible - bias).square().sum(dim=-1) / 2


def small_weights(rows: int, columns: int) -> nn.Parameter:
    return nn.Parameter((2 * torch.rand(rows, columns) - 1) / max(rows, columns) ** 0.5)


class PlainRbm(nn.Module):
    def __init__(self, kind: Visible, inputs: int, hidden: int) -> None:
        super().__init__()
        self.kind: Visible = kind
        self.weights = small_weights(hidden, inputs)
        self.hidden_bias = nn.Parameter(torch.zeros(hidden))
        self.visible_bias = nn.Parameter(torch.zeros(inputs))

    def forward(self, visible: Tensor) -> Tensor:
        """The inputs (..., hidden) to the hidden units."""
        return nn.functional.linear(visible, self.weights, self.hidden_bias)

    def contrastive_divergence(self, visible: Tensor, generator: Generator) -> tuple[Tensor, Tensor]:
        """A scalar whose gradient is that of one-step contrastive divergence, and the mean squared error.

        The error is that of the mean reconstruction of the visible units (..., inputs).
        """
        inputs = self(visible)
        with torch.no_grad():
            downward = binary_sample(inputs, generator) @ self.weights + self.visible_bias
            imagined = visible_sample(self.kind, downward, generator)
            error = (visible_mean(self.kind, downward) - visible).square().mean()
        return (
            self._free_energy(visible, inputs) - self._free_energy(imagined, self(imagined))
        ).mean(), error

    def _free_energy(self, visible: Tensor, inputs: Tensor) -> Tensor:
        return visible_energy(self.kind, visible, self.visible_bias) - softplus(inputs).sum(dim=-1)
