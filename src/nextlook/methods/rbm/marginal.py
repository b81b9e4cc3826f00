"""The sum over hidden units in equation 5, which is most of the method's work outside matrix products.

All prefixes and classes go through it together, as log(1 + eᵃeᵘ). That needs no exponential for each pair of
a class and a hidden unit, and stores no such pair.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import softplus

_CHUNK_VALUES = {"cpu": 1 << 18, "accelerator": 1 << 26}  # bounds memory, and suits a CPU's cache
_LARGEST_WEIGHT = 20.0
_SATURATED = 40.0  # a unit with more input than this is on whatever the label, and tells nothing of it


def class_evidence(inputs: Tensor, label_weights: Tensor) -> Tensor:
    """Σⱼ softplus(inputsⱼ + weightsₗⱼ) for each class l, give or take a constant for each row.

    Inputs (..., H) and weights (classes, H) give (..., classes).
    """
    rows = inputs.reshape(-1, inputs.shape[-1])
    if label_weights.abs().max() <= _LARGEST_WEIGHT:
        sums = _SoftplusSums.apply(rows.clamp(max=_SATURATED), label_weights)
    else:
        chunks = _chunks(rows, label_weights)
        sums = torch.cat([softplus(rows[chunk, None] + label_weights).sum(dim=-1) for chunk in chunks])
    return sums.view(*inputs.shape[:-1], -1)


def _chunks(rows: Tensor, weights: Tensor) -> Iterator[slice]:
    size = max(1, _CHUNK_VALUES["cpu" if rows.is_cpu else "accelerator"] // weights.numel())
    return (slice(start, start + size) for start in range(0, len(rows), size))


class _SoftplusSums(torch.autograd.Function):
    """softplus(a + u) = log(1 + eᵃ eᵘ), so no exponential is needed for each pair, and no pair is stored."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weights: Tensor) -> Tensor:
        inputs, weights = inputs.exp(), weights.exp()
        ctx.save_for_backward(inputs, weights)
        sums = [
            (inputs[chunk, None] * weights).add_(1).log_().sum(dim=-1) for chunk in _chunks(inputs, weights)
        ]
        return torch.cat(sums)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor]:
        (gradient,), (inputs, weights) = gradients, ctx.saved_tensors
        # The derivative is the sigmoid, 1 − 1 / (1 + eᵃ eᵘ). These start as the sums of its 1.
        for_inputs = gradient.sum(dim=1, keepdim=True).repeat(1, inputs.shape[1])
        for_weights = gradient.sum(dim=0)[:, None].repeat(1, inputs.shape[1])
        for chunk in _chunks(inputs, weights):
            rest = gradient[chunk, :, None] / (inputs[chunk, None] * weights).add_(1)
            for_inputs[chunk] -= rest.sum(dim=1)
            for_weights -= rest.sum(dim=0)
        return for_inputs, for_weights
