"""A frozen, pretrained network that turns one small picture into features."""

import hashlib
import inspect
import os
import threading
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import interpolate

from nextlook.core.schema import Schema
from nextlook.errors import UsageError, first_line, warn
from nextlook.nn.layers import evaluating
from nextlook.nn.pretrained import measured_preprocessor, open_pretrained
from nextlook.nn.quantised import quantised

Source = str | os.PathLike[str] | nn.Module

# DINOv2 trained on crops of this side. It reads small crops best when they are enlarged to just that.
_LEAST_SIDE = 98
_ONE_CALLER = threading.Lock()  # `evaluating` puts a user's module back in training mode as it leaves
_CHUNK_PIXELS = {True: 1 << 16, False: 1 << 18}  # on a CPU, few enough to stay in its cache


class BackboneConfig(Schema):
    """Exactly which network a model needs, and how it is fed."""

    kind: Literal["hub", "folder", "module"]
    name: str
    revision: str | None
    digest: str  # SHA-256 of its files, or of a module's weights
    side: PositiveInt  # of its input
    features: PositiveInt  # of its output
    # Its own normalisation of RGB from 0 to 1. Without one, it gets the training images'.
    mean: tuple[float, float, float] | None = None
    deviation: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None
    is_bgr: bool = False
    registers: NonNegativeInt = 0  # tokens after the first that stand for no patch, and are not pooled


@dataclass(frozen=True)
class Backbone:
    """Not a module, so that its weights stay out of a model's."""

    network: nn.Module
    identity: dict[str, Any]  # the kind, name, revision and digest
    preprocessor: dict[str, Any] = field(default_factory=dict)
    folder: Path | None = None  # of its files
    is_mixed: bool = False  # whether it computes in bfloat16

    def at(self, precision: str, device: torch.device) -> "Backbone":
        """The same network, faster and less exact."""
        if precision == "bfloat16":
            return replace(self, is_mixed=True)
        if device.type != "cpu" or (network := quantised(self.network)) is None:
            raise UsageError(
                "int8 is for a transformer on the CPU. Use --precision bfloat16, or leave it out."
            )
        return replace(self, network=network)

    def configured(
        self,
        picture: int,
        channels: int,
        are_photographs: bool,
        side: int | None,
    ) -> BackboneConfig:
        """For square pictures of that side, which are resized to `side` if it is given."""
        settings = self._settings
        if settings is not None and side is None:
            side = max(picture, _LEAST_SIDE)
        # A transformer silently drops what is left over after its last whole patch.
        patch = getattr(settings, "patch_size", 1)
        patch = patch if isinstance(patch, int) else max(patch)
        side = -(-(side or picture) // patch) * patch
        try:
            ramp = torch.linspace(-1, 1, channels * side**2).view(1, channels, side, side)
            features, again = self(ramp.expand(2, -1, -1, -1), side)
        except Exception as error:  # whatever the network raises
            raise UsageError(
                f"The backbone '{self.identity['name']}' cannot turn pictures of {channels}×{side}×{side} "
                f"into features. Choose another. {first_line(error)}"
            ) from error
        if (features - again).abs().max() > 1e-3 * features.abs().max():
            raise UsageError(
                f"The backbone '{self.identity['name']}' is random, so no episode could be repeated. "
                "Choose another."
            )
        own = None
        if are_photographs and channels in (1, 3):
            measured = measured_preprocessor(self.folder) if self.folder and self.preprocessor else None
            own = _normalisation(measured or self.preprocessor)
        if own == {} and settings is not None:
            warn(
                f"The backbone '{self.identity['name']}' came without a usable preprocessor_config.json, so "
                "its pictures are normalised by the training images. If it has one, fetch that and train "
                "again."
            )
        registers = getattr(settings, "num_register_tokens", 0)
        return BackboneConfig.parse(
            {**self.identity, "side": side, "features": len(features), "registers": registers, **(own or {})}
        )

    @torch.no_grad()
    def __call__(self, pictures: Tensor, side: int, registers: int = 0) -> Tensor:
        """Features (n, features) of pictures (n, channels, height, width), each from that picture alone."""
        if pictures.shape[1] == 1 and getattr(self._settings, "num_channels", 1) == 3:
            pictures = pictures.expand(-1, 3, -1, -1)
        network = self.network if torch.compiler.is_exporting() else self.network.to(pictures.device)
        takes = inspect.signature(network.forward).parameters if self._settings is not None else {}
        options = {"interpolate_pos_encoding": True} if "interpolate_pos_encoding" in takes else {}
        mixed = torch.autocast(pictures.device.type, torch.bfloat16) if self.is_mixed else nullcontext()
        with _ONE_CALLER, evaluating(network), mixed:
            chunks = pictures.split(max(1, _CHUNK_PIXELS[pictures.is_cpu] // side**2))
            return torch.cat(
                [_pooled(network(_resized(chunk, side), **options), registers) for chunk in chunks]
            )

    @property
    def _settings(self) -> Any:
        """The config of a Hugging Face model, or `None`."""
        settings = getattr(self.network, "config", None)
        return settings if hasattr(settings, "model_type") else None


def open_backbone(source: Source, revision: str | None = None) -> Backbone:
    if isinstance(source, nn.Module):
        name, digest = type(source).__name__, _digest(source)
        return Backbone(source, {"kind": "module", "name": name, "revision": None, "digest": digest})
    if not isinstance(source, str | os.PathLike):
        raise UsageError(
            f"A backbone is a hub name, a folder or a torch module, not {type(source).__name__}."
        )
    found = open_pretrained(name := os.fspath(source), revision)
    kind, name = ("hub", name) if found.revision else ("folder", str(Path(name).resolve()))
    identity = {"kind": kind, "name": name, "revision": found.revision, "digest": found.digest}
    return Backbone(found.network, identity, found.preprocessor, found.folder)


def _normalisation(stated: dict[str, Any]) -> dict[str, Any]:
    """The one mean and deviation that do to colours from 0 to 1 all that an image processor's steps would."""
    if not stated:
        return {}
    scale = 255 * (stated.get("rescale_factor", 1 / 255) if stated.get("do_rescale", True) else 1)
    offset = bool(stated.get("rescale_offset") and stated.get("do_rescale", True))
    is_bgr, mean, deviation = bool(stated.get("do_flip_channel_order")), np.zeros(3), np.ones(3)
    if stated.get("do_normalize", "image_mean" in stated):
        if not all(np.size(stated.get(name) or ()) in (1, 3) for name in ("image_mean", "image_std")):
            return {}
        mean, deviation = mean + stated["image_mean"], deviation * stated["image_std"]
    if stated.get("include_top") and stated.get("image_std"):  # EfficientNet's divides once more
        deviation = deviation * stated["image_std"]
    return {
        "mean": ((mean + offset) / scale).round(9).tolist(),
        "deviation": (deviation / scale).round(9).tolist(),
        "is_bgr": is_bgr,
    }


def _resized(pictures: Tensor, side: int) -> Tensor:
    if pictures.shape[-1] == side:
        return pictures.contiguous()
    return interpolate(pictures, (side, side), mode="bicubic", antialias=pictures.shape[-1] > side)


def _pooled(output: Any, registers: int) -> Tensor:
    """From vectors, maps (n, features, height, width) or tokens (n, tokens, features)."""
    output = getattr(output, "last_hidden_state", output)
    output = (output[0] if isinstance(output, tuple | list) else output).float()
    if output.ndim == 3:  # the first is often a class token
        tokens = torch.cat([output[:, :1], output[:, 1 + registers :]], dim=1) if registers else output
        return torch.cat([output[:, 0], tokens.mean(dim=1)], dim=-1)
    return output.mean(dim=(2, 3)) if output.ndim == 4 else output.flatten(1)


def _digest(network: nn.Module) -> str:
    digest = hashlib.sha256()
    for tensor in filter(torch.is_tensor, network.state_dict().values()):
        digest.update(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
