"""The observer: each glimpse gives evidence, and the state keeps the strongest of each kind."""

import torch
from torch import Tensor, nn

from nextlook.core.interfaces import Observer, Sensor
from nextlook.methods.gain.encoder import Encoder
from nextlook.methods.gain.knots import Knots
from nextlook.methods.gain.settings import GainSettings

CODE_RATE = 4.0  # a knot learns from few glimpses of each batch, so its steps are made this much longer


class PoolingObserver(Observer):
    """The state (..., features + hidden) is the pooled evidence, and the head's summary of it.

    Pooling by the maximum makes the order of glimpses irrelevant, and counts nothing twice.
    """

    def __init__(self, settings: GainSettings, sensor: Sensor, classes: int) -> None:
        super().__init__()
        self.sizes = [settings.features, settings.hidden]
        self.knots = Knots(sensor.geometry, settings.knot_spacing)
        self.encoder = (
            nn.Linear(sensor.features, settings.features)
            if sensor.features
            else Encoder(
                sensor.geometry, sensor.channels, settings.filters, settings.encoder_width, settings.features
            )
        )
        self.gates = nn.Parameter(0.1 * torch.randn(len(self.knots), settings.features))
        self.offsets = nn.Parameter(torch.zeros(len(self.knots), settings.features))
        self.summarise = nn.Sequential(
            nn.LayerNorm(settings.features),
            nn.Linear(settings.features, settings.hidden),
            nn.ReLU(inplace=True),
        )
        self.classifier = nn.Linear(settings.hidden, classes)

    def start(self, batch: int) -> Tensor:
        return self.gates.new_zeros(batch, sum(self.sizes))

    def update(self, state: Tensor, glimpses: Tensor, positions: Tensor) -> Tensor:
        pooled = self.pool(state.split(self.sizes, dim=-1)[0], glimpses, positions)
        return torch.cat([pooled, self.summarise(pooled)], dim=-1)

    def log_belief(self, state: Tensor) -> Tensor:
        return self.classifier(self.summary(state)).log_softmax(dim=-1)

    def summary(self, state: Tensor) -> Tensor:
        return state.split(self.sizes, dim=-1)[1]

    def pool(self, pooled: Tensor, glimpses: Tensor, positions: Tensor) -> Tensor:
        """Pooled evidence (..., features), with that of glimpses at positions (..., 2) taken in."""
        content = self.encoder(glimpses)
        weights = CODE_RATE * self.knots.weights(positions)
        evidence = torch.addcmul(weights @ self.offsets, content, 1 + weights @ self.gates)
        return pooled + (evidence - pooled).relu_()  # the maximum, with a cheaper gradient
