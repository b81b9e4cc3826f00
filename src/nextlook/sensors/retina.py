"""The sensor of a retina."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from nextlook.core.geometry import Geometry
from nextlook.core.preprocessing import Preprocessing
from nextlook.core.retina import UNSEEN, cell_map
from nextlook.sensors.patch import WideSensor, squares


class RetinaSensor(WideSensor):
    """Glimpses (cells, channels): the fovea's pixels, then the mean of each hexagon, from the centre out."""

    fovea: Tensor  # (fovea,), indices into a flattened footprint
    means: Tensor  # (hexagons, footprint²)

    def __init__(self, geometry: Geometry, preprocessing: Preprocessing) -> None:
        super().__init__(geometry, preprocessing)
        assert geometry.retina is not None
        self.retina = retina = geometry.retina
        cells = torch.tensor(cell_map(retina, geometry.glimpse)).flatten()
        fovea = cells.where(cells != UNSEEN, len(cells)).argsort(stable=True)[: retina.fovea]
        members = cells == torch.arange(retina.fovea, retina.fovea + retina.hexagons)[:, None]
        self.register_buffer("fovea", fovea, persistent=False)
        self.register_buffer(
            "means", members / members.sum(dim=1, keepdim=True).clamp(min=1), persistent=False
        )

    @property
    def working_bytes(self) -> int:
        geometry, rim = self.geometry, 2 * self.retina.periphery
        padded = (geometry.height + rim) * (geometry.width + rim)
        return super().working_bytes + 4 * self.channels * (padded + 2 * geometry.footprint**2)

    def cut(self, canvases: Tensor, positions: Tensor) -> Tensor:
        padded = pad(canvases, (0, 0, *[self.retina.periphery] * 4))
        pixels = squares(padded, positions, self.geometry.footprint).flatten(2, 3).mT
        return torch.cat([pixels.index_select(-1, self.fovea), pixels @ self.means.T], dim=-1).mT
