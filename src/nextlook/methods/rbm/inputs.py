"""From a sensor's glimpses (..., *glimpse shape) to the machine's visible units (..., R)."""

import math

import torch
from torch import Tensor, nn

from nextlook.core.interfaces import Sensor
from nextlook.errors import UsageError
from nextlook.methods.rbm.settings import RbmSettings
from nextlook.nn.boltzmann import PlainRbm, Visible


class InputLayer(nn.Module):
    """Gives Gaussian units the normalised glimpse as it is."""

    kind: Visible = "gaussian"

    def __init__(self, sensor: Sensor) -> None:
        super().__init__()
        self.glimpse_axes = len(sensor.glimpse_shape)
        self.units = math.prod(sensor.glimpse_shape)

    def flattened(self, glimpses: Tensor) -> Tensor:
        return glimpses.flatten(-self.glimpse_axes)

    def forward(self, glimpses: Tensor) -> Tensor:
        return self.flattened(glimpses)


class Intensities(InputLayer):
    """Gives binary units the fraction of white, which they take as a probability."""

    kind: Visible = "binary"
    mean: Tensor  # (channels,), as fractions of white
    deviation: Tensor  # (channels,)

    def __init__(self, sensor: Sensor) -> None:
        super().__init__(sensor)
        units = sensor.preprocessing
        if (white := units.white) is None:
            raise UsageError(
                "Binary units need pixels that run from black to white, and these have a scale of their own. "
                'Set visible = "gaussian" in --config.'
            )
        self.register_buffer("mean", torch.tensor(units.mean) / white, persistent=False)
        self.register_buffer("deviation", torch.tensor(units.deviation) / white, persistent=False)

    def forward(self, glimpses: Tensor) -> Tensor:
        return self.flattened(torch.addcmul(self.mean, glimpses, self.deviation).clamp(0, 1))


class Preprocessor(InputLayer):
    """Gives binary units the hidden probabilities of a Gaussian RBM (section 6.3).

    Fine-tuning learns a change to that RBM, which so stays in the model as pretraining left it.
    """

    kind: Visible = "binary"

    def __init__(self, sensor: Sensor, units: int) -> None:
        super().__init__(sensor)
        self.pretrained = PlainRbm("gaussian", self.units, units)
        self.weight_change = nn.Parameter(torch.zeros(units, self.units))
        self.bias_change = nn.Parameter(torch.zeros(units))
        self.units = units

    @property
    def matrices(self) -> list[Tensor]:
        return [self.weight_change]

    def forward(self, glimpses: Tensor) -> Tensor:
        weights = self.pretrained.weights.detach() + self.weight_change
        bias = self.pretrained.hidden_bias.detach() + self.bias_change
        return nn.functional.linear(self.flattened(glimpses), weights, bias).sigmoid()


def input_layer_for(settings: RbmSettings, sensor: Sensor) -> InputLayer:
    if settings.preprocessing:
        return Preprocessor(sensor, settings.preprocessing)
    return Intensities(sensor) if settings.visible == "binary" else InputLayer(sensor)
