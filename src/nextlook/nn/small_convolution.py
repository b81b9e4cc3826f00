"""A 3×3 convolution that is quicker on maps of a few cells.

A convolution is a product of polynomials. So both are evaluated at as many points as the product has
coefficients, multiplied there, and interpolated (Toom–Cook; see Lavin and Gray 2016). A 7×7 map then
takes 81 multiplications for each pair of channels, in place of 441.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d

_LONGEST_SIDE = 7  # rounding error grows exponentially with the side, and is 2e-5 of the signal here


def _evaluation(points: int, coefficients: int) -> Tensor:
    """The matrix (points, coefficients) that evaluates a polynomial."""
    # Homogeneous points, spread evenly over a half circle, keep the inverse well conditioned.
    angles = torch.arange(points, dtype=torch.float64)[:, None] * math.pi / points
    powers = torch.arange(coefficients)
    return angles.sin() ** powers * angles.cos() ** (coefficients - 1 - powers)


class SmallConvolution(nn.Module):
    """Maps (rows, columns, n, inputs) to (rows, columns, n, outputs), zero-padded.

    With `grows` it is a transposed convolution, which adds two rows and two columns.
    A map that is large or not square takes the ordinary route.
    """

    evaluate_map: Tensor
    evaluate_kernel: Tensor
    interpolate: Tensor

    def __init__(self, size: tuple[int, int], inputs: int, outputs: int, *, grows: bool = False) -> None:
        super().__init__()
        bound = (9 * inputs) ** -0.5
        self.weight = nn.Parameter(torch.empty(3, 3, inputs, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.padding = 2 if grows else 1
        self.is_small = size[0] == size[1] <= _LONGEST_SIDE
        if self.is_small:
            points = size[0] + 2
            product = _evaluation(points, points).inverse()
            matrices = {
                "evaluate_map": _evaluation(points, size[0]),
                "evaluate_kernel": _evaluation(points, 3).flip(1),  # torch's kernels run backwards
                "interpolate": product if grows else product[1:-1],
            }
            for name, matrix in matrices.items():
                self.register_buffer(name, matrix.float().contiguous(), persistent=False)

    def forward(self, maps: Tensor) -> Tensor:
        if not self.is_small:
            images = maps.permute(2, 3, 0, 1).contiguous(memory_format=torch.channels_last)
            kernel = self.weight.permute(3, 2, 0, 1)
            return conv2d(images, kernel, self.bias, padding=self.padding).permute(2, 3, 0, 1)
        kernels = _along_both_axes(self.evaluate_kernel, self.weight)
        products = _along_both_axes(self.evaluate_map, maps) @ kernels
        return _along_both_axes(self.interpolate, products) + self.bias


def _along_both_axes(matrix: Tensor, values: Tensor) -> Tensor:
    """A matrix (m, k) applied to the rows and the columns of values (k, k, ...), giving (m, m, ...)."""
    m, k = matrix.shape
    result = torch.bmm(matrix.expand(m, m, k), (matrix @ values.flatten(1)).view(m, k, -1))
    return result.view(m, m, *values.shape[2:])
