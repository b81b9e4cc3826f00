"""What EXPAC shares with its glimpse baselines, so that they differ in their policies alone."""

import math
from typing import Any, Literal

from pydantic import Field, PositiveInt
from torch import Tensor
from torch.nn.functional import nll_loss

from nextlook.core.interfaces import Sensor
from nextlook.methods.base import Settings, Workload
from nextlook.nn.encoders import ENCODERS, flat_encoder
from nextlook.nn.recurrent import RecurrentObserver

CPU_TRAINING = {"learning_rate": 8e-3, "hold": 0.4}

_MANY_CLASSES = 100  # from here on, the row for CIFAR-100 in the paper's Table 2 applies


class RecurrentSettings(Settings):
    """The observer of EXPAC, `ram`, `gram` and `random`.

    Under `paper`, f is 128 and h is 512, with the `conv` encoder. From 100 classes on they are the paper's
    CIFAR-100 sizes: f = 256, h = 1,024 and a two-layer classifier.

    Attributes:
        features, hidden: The sizes of a glimpse's features f, and of the state h.
        encoder: "conv" is that of the EXPAC paper's Table 1, and "shallow" is one convolution and an MLP.
        encoder_widths: Those of its layers.
        classifier_widths: The hidden layers of the classifier C.
    """

    features: PositiveInt = 80  # f
    hidden: PositiveInt = 192  # h
    encoder: Literal["shallow", "mlp", "conv"] = "shallow"
    encoder_widths: tuple[PositiveInt, ...] = Field((48, 192), min_length=1)
    classifier_widths: tuple[PositiveInt, ...] = ()


def paper_sizes(workload: Workload) -> dict[str, Any]:
    many = workload.classes >= _MANY_CLASSES
    features, hidden = (256, 1024) if many else (128, 512)
    return {
        "features": features,
        "hidden": hidden,
        "encoder": "conv",
        "encoder_widths": (features,) * 3,
        "classifier_widths": (hidden,) if many else (),
    }


def build_observer(
    settings: RecurrentSettings,
    sensor: Sensor,
    classes: int,
    kind: type[RecurrentObserver] = RecurrentObserver,
) -> RecurrentObserver:
    geometry, sizes = sensor.geometry, (settings.encoder_widths, settings.features)
    if sensor.features or geometry.retina or geometry.scales > 1:
        encoder = flat_encoder(math.prod(sensor.glimpse_shape), *sizes)
    else:
        encoder = ENCODERS[settings.encoder](geometry.glimpse, sensor.channels, *sizes)
    return kind(sensor, encoder, settings.features, settings.hidden, settings.classifier_widths, classes)


def summed_cross_entropy(log_beliefs: Tensor, labels: Tensor) -> Tensor:
    """Of beliefs (batch, steps, classes): summed over steps, and averaged over images."""
    return nll_loss(log_beliefs.sum(dim=1), labels)
