"""Safetensors files that carry a checksum of their tensors and metadata."""

import json
from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from nextlook.migrations.models import may_lack_checksum

_CHECKSUM = "sha256"


def serialised(tensors: Mapping[str, Tensor], metadata: Mapping[str, str] | None = None) -> bytes:
    plain, metadata = {name: each.cpu().contiguous() for name, each in tensors.items()}, dict(metadata or {})
    return safetensors.torch.save(plain, metadata | {_CHECKSUM: _checksum(plain, metadata)})


def read_tensors(path: Path, version: int = 1) -> tuple[dict[str, Tensor], dict[str, str]]:
    """With the metadata, from a file of that format version. Damage raises a `SafetensorError`."""
    with safe_open(path, "pt") as file:
        metadata = file.metadata() or {}
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    recorded = metadata.pop(_CHECKSUM, None)
    if not (recorded == _checksum(tensors, metadata) if recorded else may_lack_checksum(version)):
        raise SafetensorError("Its bytes do not match its checksum.")
    return tensors, metadata


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def unprefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    start = f"{prefix}."
    return {name.removeprefix(start): tensor for name, tensor in tensors.items() if name.startswith(start)}


def _checksum(tensors: Mapping[str, Tensor], metadata: Mapping[str, str]) -> str:
    digest = sha256(json.dumps(metadata, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(json.dumps([name, str(tensor.dtype), tensor.shape]).encode())
        digest.update(tensor.detach().flatten().view(torch.uint8).numpy().data if tensor.numel() else b"")
    return digest.hexdigest()
