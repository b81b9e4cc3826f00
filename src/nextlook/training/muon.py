"""Muon (Jordan et al. 2024): momentum, with each matrix's update orthogonalised.

`torch.optim.Muon` takes no kernels and always works in bfloat16, which many CPUs run several times
slower than float32.
"""

from functools import reduce
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.9
_QUINTIC = (3.4445, -4.775, 2.0315)  # pushes singular values towards 1
_ITERATIONS = 4
_OBLONG = 2  # columns for each row, above which the Gram matrix is the cheaper way
_UPDATE_SIZE = 0.4  # root mean square, as a multiple of the rate, so that one rate suits Adam too


class Muon(torch.optim.Optimizer):
    """For tensors (outputs, ...), each taken as a matrix. Weight decay is decoupled."""

    def __init__(self, parameters: list[Tensor], weight_decay: float) -> None:
        super().__init__([{"params": parameters}], {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is None:  # its loss is turned off
                    continue
                if "momentum" not in (state := self.state[parameter]):
                    state["momentum"] = torch.zeros_like(parameter)
                momentum = state["momentum"].lerp_(parameter.grad, 1 - _MOMENTUM)
                update = orthogonalised(parameter.grad.lerp(momentum, _MOMENTUM).flatten(1))
                size = group["lr"] * _UPDATE_SIZE * max(update.shape) ** 0.5
                parameter.mul_(1 - group["lr"] * group["weight_decay"])
                parameter.sub_(update.reshape(parameter.shape), alpha=size)


def orthogonalised(matrix: Tensor) -> Tensor:
    """The matrix with its singular values brought near 1, by Newton–Schulz iterations."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    a, b, c = _QUINTIC
    matrix = matrix / (matrix.norm() + 1e-12)
    if matrix.shape[1] > _OBLONG * len(matrix):
        # The iterations only mix the rows, so they can run on the small Gram matrix, and be applied once.
        gram, steps = matrix @ matrix.T, list[Tensor]()
        for _ in range(_ITERATIONS):
            if steps:
                gram = steps[-1] @ gram @ steps[-1]
            step = torch.addmm(gram, gram, gram, beta=b, alpha=c)
            step.diagonal().add_(a)
            steps.append(step)
        return reduce(lambda mixing, step: step @ mixing, steps) @ matrix
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix
