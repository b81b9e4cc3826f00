"""iEXPAC's gain map (section 5.2)."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from nextlook.core.geometry import Grid


def interpolate_gain(gain: Tensor, coarse: Grid, fine: Grid) -> Tensor:
    """Bicubic values (batch, fine cells) of a map (batch, coarse cells).

    Each coarse cell keeps its value at its own position, also where the last stride is a short one.
    """

    def coordinates(wanted: Tensor, known: Tensor) -> Tensor:
        return torch.from_numpy(np.interp(wanted.cpu(), known.cpu(), np.linspace(-1, 1, len(known))))

    points = torch.cartesian_prod(coordinates(fine.tops, coarse.tops), coordinates(fine.lefts, coarse.lefts))
    values = grid_sample(
        gain.view(1, -1, *coarse.geometry.grid_shape),
        points.flip(-1).to(gain)[None, None],
        mode="bicubic",
        padding_mode="border",
        align_corners=True,
    )
    return values[0, :, 0].clamp(min=0)  # cubics undershoot beside a peak, and a gain is never negative
