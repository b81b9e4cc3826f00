"""What the partial VAE predicts: the features of every glimpse (figure 1b), or the image (figure 1a)."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from nextlook.core.geometry import Geometry, Grid
from nextlook.core.interfaces import Sensor
from nextlook.methods.expac.decoders import MapShape
from nextlook.nn.layers import evaluating
from nextlook.nn.recurrent import RecurrentObserver

Cells = Tensor | slice  # an index into a grid's cells
EVERY_CELL = slice(None)


@dataclass(frozen=True)
class Seen:
    """The glimpses of a batch of training episodes."""

    canvases: Tensor  # (batch, height, width, channels)
    positions: Tensor  # (batch, steps, 2)
    features: Tensor  # (batch, steps, features)

    def first(self, steps: int) -> "Seen":
        return Seen(self.canvases, self.positions[:, :steps], self.features[:, :steps])


class Content(ABC):
    allows_revisits: bool
    is_picture: bool

    @abstractmethod
    def shape(self, sensor: Sensor, features: int) -> MapShape:
        """The shape of one prediction."""

    @abstractmethod
    def log_likelihood(self, predicted: Tensor, seen: Seen, grid: Grid) -> Tensor:
        """How well (batch,) predictions (batch, *shape) fit what was seen. The rest does not count."""

    @abstractmethod
    def whole(self, seen: Seen, grid: Grid, observer: RecurrentObserver, sensor: Sensor) -> Tensor:
        """What a perfect prediction (batch, *shape) would be."""

    @abstractmethod
    def mask(self, seen: Seen, grid: Grid) -> Tensor:
        """Which rows and columns (batch, rows, columns) of a prediction have been seen."""

    @abstractmethod
    def features(
        self, predicted: Tensor, grid: Grid, cells: Cells, observer: RecurrentObserver, sensor: Sensor
    ) -> Tensor:
        """The features (n, cells, features) of the glimpses at `cells` in predictions (n, *shape)."""


class FeatureContent(Content):
    allows_revisits = False
    is_picture = False

    def shape(self, sensor: Sensor, features: int) -> MapShape:
        return *sensor.geometry.grid_shape, features

    def log_likelihood(self, predicted: Tensor, seen: Seen, grid: Grid) -> Tensor:
        """Equation 7, −½ Σ ‖predicted − features‖² over the visited cells. The others are never encoded."""
        images = torch.arange(len(predicted), device=predicted.device)[:, None]
        row, column = grid.indices(seen.positions).unbind(dim=-1)
        # Were the targets not detached, constant features would be the easiest to predict.
        return -0.5 * (predicted[images, row, column] - seen.features.detach()).square().sum(dim=(1, 2))

    @torch.no_grad()
    def whole(self, seen: Seen, grid: Grid, observer: RecurrentObserver, sensor: Sensor) -> Tensor:
        with evaluating(observer):
            features = observer.features(sensor.cut(seen.canvases, grid.positions[None]), grid.positions)
        return features.unflatten(1, grid.geometry.grid_shape)

    def mask(self, seen: Seen, grid: Grid) -> Tensor:
        return grid.visited(seen.positions).unflatten(1, grid.geometry.grid_shape)

    def features(
        self, predicted: Tensor, grid: Grid, cells: Cells, observer: RecurrentObserver, sensor: Sensor
    ) -> Tensor:
        return predicted.flatten(1, 2)[:, cells]


class PixelContent(Content):
    allows_revisits = True
    is_picture = True

    def shape(self, sensor: Sensor, features: int) -> MapShape:
        return sensor.geometry.height, sensor.geometry.width, sensor.channels

    def log_likelihood(self, predicted: Tensor, seen: Seen, grid: Grid) -> Tensor:
        """Equation 3, −½ Σ ‖predicted − pixel‖² over the seen pixels. A pixel seen twice counts once."""
        return masked_log_likelihood(predicted, seen.canvases, self.mask(seen, grid))

    def whole(self, seen: Seen, grid: Grid, observer: RecurrentObserver, sensor: Sensor) -> Tensor:
        return seen.canvases

    def mask(self, seen: Seen, grid: Grid) -> Tensor:
        return _seen_pixels(seen.positions, grid.geometry)

    def features(
        self, predicted: Tensor, grid: Grid, cells: Cells, observer: RecurrentObserver, sensor: Sensor
    ) -> Tensor:
        positions = grid.positions[cells]
        return observer.features(sensor.cut(predicted, positions[None]), positions)


def masked_log_likelihood(predicted: Tensor, targets: Tensor, mask: Tensor) -> Tensor:
    """Equations 11 and 12, −½ Σ mask · ‖predicted − target‖² (batch,).

    Maps are (batch, rows, columns, channels), and the mask has no channels.
    """
    return -0.5 * ((predicted - targets).square().sum(dim=-1) * mask).sum(dim=(1, 2))


def _seen_pixels(positions: Tensor, geometry: Geometry) -> Tensor:
    """The mask (batch, height, width) of the glimpses at positions (batch, steps, 2).

    Of a retina it marks the fovea's square: the periphery tells nothing of single pixels.
    """

    def covered(starts: Tensor, side: int) -> Tensor:
        offsets = torch.arange(side, device=starts.device) - starts[..., None]
        return ((offsets >= 0) & (offsets < geometry.glimpse)).float()

    return covered(positions[..., 0], geometry.height).mT @ covered(positions[..., 1], geometry.width) > 0
