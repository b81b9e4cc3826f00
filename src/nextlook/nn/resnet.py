"""The first stages of ResNet-18 (He et al. 2016), and its published weights."""

import os
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.functional import max_pool2d

from nextlook.errors import UsageError, first_line

PRETRAINED = "microsoft/resnet-18"
WIDTH = 64  # of the published network's first stage

_FILE = "model.safetensors"
_EPSILON = 1e-5  # of its batch normalisation


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.stride = stride = outputs // inputs
        self.first, self.second = (
            nn.Conv2d(inputs, outputs, 3, stride, 1),
            nn.Conv2d(outputs, outputs, 3, 1, 1),
        )
        self.shortcut = nn.Conv2d(inputs, outputs, 1) if stride > 1 else nn.Identity()

    def forward(self, features: Tensor) -> Tensor:
        # Sliced first, since oneDNN's backward pass crashes on a narrow 1×1 convolution with a stride.
        skipped = self.shortcut(features[..., :: self.stride, :: self.stride])
        return (self.second(self.first(features).relu_()) + skipped).relu_()


class ResNet(nn.Module):
    """From pictures (n, channels, height, width) to each stage's features, every 4, 8 and 16 pixels.

    Batch normalisation is folded into the convolutions, so no picture depends on the others in its batch.
    """

    def __init__(self, channels: int, width: int, stages: int) -> None:
        super().__init__()
        self.widths = [width << stage for stage in range(stages)]
        self.stem = nn.Conv2d(channels, width, 7, 2, 3)
        self.stages = nn.ModuleList(
            nn.Sequential(_Block(max(width, wide // 2), wide), _Block(wide, wide)) for wide in self.widths
        )
        for name, layer in self._convolutions().items():
            # Without normalisation, a residual branch must start small.
            nn.init.kaiming_normal_(layer.weight, a=3 if name.endswith("second") else 0)
            nn.init.zeros_(layer.get_parameter("bias"))

    def forward(self, pictures: Tensor) -> list[Tensor]:
        features = [max_pool2d(self.stem(pictures), 3, 2, 1).relu_()]
        for stage in self.stages:
            features.append(stage(features[-1]))
        return features[1:]

    @torch.no_grad()
    def take(self, weights: Mapping[str, Tensor]) -> None:
        """Those of `published_weights`."""
        for name, layer in self._convolutions().items():
            kernels = weights[f"{name}.weight"]
            layer.weight.copy_(_for_bands(kernels, layer.in_channels) if name == "stem" else kernels)
            layer.get_parameter("bias").copy_(weights[f"{name}.bias"])

    def _convolutions(self) -> dict[str, nn.Conv2d]:
        return {name: layer for name, layer in self.named_modules() if isinstance(layer, nn.Conv2d)}


def published_weights(source: str | os.PathLike[str]) -> dict[str, Tensor]:
    """Under `ResNet`'s names, from a hub name or a folder of a ResNet-18 as `transformers` saves it."""
    path = Path(source, _FILE) if Path(source).is_dir() else _downloaded(os.fspath(source))
    expected = ResNet(3, WIDTH, 3).state_dict()
    try:
        saved = {name.removeprefix("resnet."): each.float() for name, each in load_file(path).items()}
        weights = {}
        for layer in (name.removesuffix(".weight") for name in expected if name.endswith(".weight")):
            weights[f"{layer}.weight"], weights[f"{layer}.bias"] = _folded(saved, _published_name(layer))
    except (OSError, SafetensorError) as error:
        raise UsageError(f"Cannot read the backbone's weights, {path}: {first_line(error)}") from None
    except KeyError:
        weights = {}
    weights = {} if any(".layers.2." in name for name in saved) else weights  # a deeper one has these too
    if {name: each.shape for name, each in weights.items()} != {
        n: each.shape for n, each in expected.items()
    }:
        raise UsageError(
            f"This method fine-tunes a ResNet-18 laid out as {PRETRAINED} is, and '{source}' is another "
            "network. Leave out --backbone."
        )
    return weights


def _downloaded(name: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(name, _FILE)
        return Path(cached if isinstance(cached, str) else hf_hub_download(name, _FILE))
    except Exception as error:  # which kinds it raises depends on its version and its HTTP client
        raise UsageError(
            f"The pretrained weights '{name}' are in no folder here, and could not be downloaded. Fetch "
            f"https://huggingface.co/{PRETRAINED}/resolve/main/{_FILE} on another machine, and give its "
            f"folder as --backbone. Or train from scratch, with --backbone none. {first_line(error)}"
        ) from None


def _published_name(layer: str) -> str:
    if layer == "stem":
        return "embedder.embedder"
    _, stage, block, part = layer.split(".")
    part = {"first": "layer.0", "second": "layer.1"}.get(part, part)
    return f"encoder.stages.{stage}.layers.{block}.{part}"


def _folded(saved: Mapping[str, Tensor], layer: str) -> tuple[Tensor, Tensor]:
    """The kernels and the biases of one convolution that does its normalisation too."""
    scale, shift, mean, variance = (
        saved[f"{layer}.normalization.{name}"] for name in ("weight", "bias", "running_mean", "running_var")
    )
    gains = scale / (variance + _EPSILON).sqrt()
    return saved[f"{layer}.convolution.weight"] * gains[:, None, None, None], shift - gains * mean


def _for_bands(kernels: Tensor, bands: int) -> Tensor:
    """Bands take red, green and blue in turn. A picture whose bands are equal gives what a grey one did."""
    if bands < 3:
        return kernels.sum(dim=1, keepdim=True).expand(-1, bands, -1, -1) / bands
    colours = torch.arange(bands) % 3
    return kernels[:, colours] / colours.bincount()[colours, None, None]
