"""The whole scene in one read: for the whole-image baselines and, on a tiny canvas, for a gist."""

from torch import Tensor

from nextlook.sensors.patch import PatchSensor
from nextlook.sensors.resample import resize_batch


class WholeSensor(PatchSensor):
    """Glimpses (height, width, channels) of a geometry that is `whole`."""

    def cut(self, canvases: Tensor, positions: Tensor) -> Tensor:
        """The canvases may be finer than this sensor's own."""
        resized = resize_batch(canvases, self.geometry.height, self.geometry.width)
        return resized[:, None].expand(-1, positions.shape[1], -1, -1, -1)
