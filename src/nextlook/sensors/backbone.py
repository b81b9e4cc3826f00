"""Any sensor, with a pretrained network behind it."""

from collections.abc import Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from nextlook.core.interfaces import Sensor
from nextlook.core.retina import cell_map
from nextlook.core.scene import Crop
from nextlook.nn.backbone import Backbone, BackboneConfig


class BackboneSensor(Sensor):
    """Glimpses (features,). The network sees one crop at a time, so nothing around a crop leaks into it."""

    centre: Tensor  # (features,), over the training glimpses
    spread: Tensor

    def __init__(self, inner: Sensor, config: BackboneConfig, backbone: Backbone | None) -> None:
        super().__init__()
        self.inner, self.config, self.backbone = inner, config, backbone
        self.space, self.geometry = inner.space, inner.geometry
        self.preprocessing, self.channels = inner.preprocessing, inner.channels
        self.features = config.features * inner.geometry.scales
        self.register_buffer("centre", torch.zeros(self.features))
        self.register_buffer("spread", torch.ones(self.features))

    @property
    def plain(self) -> Sensor:
        return self.inner

    @property
    def working_bytes(self) -> int:
        return self.inner.working_bytes

    def boxes(self, positions: NDArray[Any], sizes: NDArray[Any]) -> NDArray[Any]:
        return self.inner.boxes(positions, sizes)

    def sense(self, crops: Sequence[Crop], positions: NDArray[Any], sizes: NDArray[Any]) -> Tensor:
        return self.standardise(self.encode(self.inner.sense(crops, positions, sizes)))

    def normalise(self, canvases: Tensor) -> Tensor:
        return self.inner.normalise(canvases)

    def restore(self, canvases: Tensor) -> Tensor:
        return self.inner.restore(canvases)

    def cut(self, canvases: Tensor, positions: Tensor) -> Tensor:
        glimpses = self.inner.cut(canvases, positions)
        return self.standardise(self.encode(glimpses.flatten(0, 1))).unflatten(0, glimpses.shape[:2])

    def standardise(self, features: Tensor) -> Tensor:
        return (features - self.centre) / self.spread

    def encode(self, glimpses: Tensor) -> Tensor:
        """The network's own features (n, features) of the inner sensor's glimpses (n, ...)."""
        features = encoded(self.inner, self.config, self.backbone, self._pictures(glimpses))
        return features.reshape(len(glimpses), -1)

    def _pictures(self, glimpses: Tensor) -> Tensor:
        """(n × scales, side, side, channels). A retina's cells are painted where they lie."""
        geometry = self.geometry
        if geometry.retina is None:
            return glimpses.reshape(-1, geometry.glimpse, geometry.glimpse, self.channels)
        cells = torch.tensor(cell_map(geometry.retina, geometry.glimpse), device=glimpses.device)
        return pad(glimpses, (0, 0, 0, 1))[:, cells]  # `UNSEEN`, which is −1, takes the padding


def encoded(sensor: Sensor, config: BackboneConfig, backbone: Backbone | None, pictures: Tensor) -> Tensor:
    """The features (n, features) of pictures (n, side, side, channels) that the sensor has normalised."""
    assert backbone is not None
    if config.mean and config.deviation:
        colours = sensor.restore(pictures) / (sensor.preprocessing.white or 1)
        pictures = (colours - colours.new_tensor(config.mean)) / colours.new_tensor(config.deviation)
    return backbone(
        (pictures.flip(-1) if config.is_bgr else pictures).movedim(-1, 1), config.side, config.registers
    )
