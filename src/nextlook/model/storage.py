"""A model's folder: `config.json` and `model.safetensors`.

Two files cannot change by one rename, so both are first staged under hidden names, the weights before
the config. Renaming the weights commits the save. A staged config without staged weights therefore
belongs to the weights in place, and a reader prefers it.
"""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from nextlook.data.splitting import CALIBRATED, GROUPS, INHERITED, SPLITS, SplitRecord
from nextlook.errors import UsageError, first_line
from nextlook.files import atomic_write
from nextlook.model.config import FORMAT_VERSION, ModelConfig
from nextlook.model.tensors import prefixed, read_tensors, serialised, unprefixed

CHECKPOINT = "checkpoint.safetensors"  # which training leaves beside the model
CONFIG = "config.json"
WEIGHTS = "model.safetensors"
RELIABILITY_PLOT = "reliability.png"  # which the command `calibrate` leaves beside them
_STAGED_CONFIG = ".config.json.next"
_STAGED_WEIGHTS = ".model.safetensors.next"


def write_model(
    folder: Path, config: ModelConfig, weights: Mapping[str, Tensor], splits: SplitRecord
) -> None:
    """The caller must have claimed the folder."""
    tensors = prefixed("weights", weights) | prefixed(
        "parts", {k: torch.tensor(v) for k, v in splits.items()}
    )
    text = json.dumps(config.model_dump(mode="json"), indent=2) + "\n"
    _settle(folder)
    try:
        atomic_write(folder / _STAGED_WEIGHTS, serialised(tensors))
        atomic_write(folder / _STAGED_CONFIG, text.encode())
        (folder / _STAGED_WEIGHTS).replace(folder / WEIGHTS)
    finally:
        _settle(folder)


def is_calibrated(folder: Path) -> bool:
    values = _config_values(_current_config(folder)) or {}
    fitted = stop.get("calibration") if isinstance(stop := values.get("stop"), dict) else None
    return bool(values.get("miscounts")) or (isinstance(fitted, dict) and not fitted.get("false_alarms"))


def read_model(folder: Path) -> tuple[ModelConfig, dict[str, Tensor], SplitRecord]:
    """The config, the weights, and the record of which image was in which split."""
    config_path = _current_config(folder)
    for path in (config_path, folder / WEIGHTS):
        if not path.is_file():
            if _is_ours(folder / CHECKPOINT):
                raise UsageError(
                    f"{folder} has lost its {path.name}. Repeat its `train` command with --resume, "
                    "which makes the model again from the checkpoint."
                )
            lack = f"it has no {path.name}" if folder.is_dir() else "there is no such folder"
            raise UsageError(f"{folder} is not a model: {lack}. Give the folder that `train` wrote.")
    values = _config_values(config_path)
    if values is None:
        raise UsageError(f"{config_path} is damaged, or not nextlook's. Restore it, or train again.")
    check_version(values["format_version"], FORMAT_VERSION, folder)
    try:
        config = ModelConfig.parse(values)
        tensors = read_tensors(folder / WEIGHTS, values["format_version"])[0]
    except (UsageError, SafetensorError) as error:
        path = config_path if isinstance(error, UsageError) else folder / WEIGHTS
        raise UsageError(f"{path} is damaged; restore it, or train again. {error}") from None
    recorded = unprefixed("parts", tensors)
    splits = {name: recorded.get(name, torch.zeros(0, dtype=torch.long)).numpy() for name in SPLITS}
    splits |= {name: recorded[name].numpy() for name in (CALIBRATED, INHERITED, GROUPS) if name in recorded}
    return config, unprefixed("weights", tensors), splits


def holds_model(folder: Path) -> bool:
    return (folder / WEIGHTS).exists() or _current_config(folder).exists()


def refuse_foreign_files(folder: Path) -> None:
    """Other programs use the same two file names."""
    config = _current_config(folder)
    is_ours = (
        _config_values(config) is not None
        if config.exists() and config.stat().st_size
        else _is_ours(folder / WEIGHTS)
    )
    if holds_model(folder) and not is_ours:
        raise UsageError(
            f"{folder} holds a {CONFIG} or {WEIGHTS} that is not nextlook's. Choose another folder."
        )


def check_version(found: int, known: int, path: Path) -> None:
    if found > known:
        raise UsageError(
            f"{path} has format version {found}, and this nextlook reads up to {known}. Upgrade it."
        )


def _is_ours(path: Path) -> bool:
    """Whether it is a model's weights, or a checkpoint."""
    try:
        with safe_open(path, "pt") as file:
            return "parts.train" in file.keys() or "data_digest" in (file.metadata() or {})  # noqa: SIM118
    except (OSError, SafetensorError):
        return False


def _current_config(folder: Path) -> Path:
    is_committed = (folder / _STAGED_CONFIG).exists() and not (folder / _STAGED_WEIGHTS).exists()
    return folder / (_STAGED_CONFIG if is_committed else CONFIG)


def _settle(folder: Path) -> None:
    """Finish a committed save, or discard an uncommitted one."""
    if _current_config(folder).name == _STAGED_CONFIG:
        (folder / _STAGED_CONFIG).replace(folder / CONFIG)
    (folder / _STAGED_CONFIG).unlink(missing_ok=True)
    (folder / _STAGED_WEIGHTS).unlink(missing_ok=True)


def _config_values(path: Path) -> dict[str, Any] | None:
    try:
        values = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    return values if isinstance(values, dict) and isinstance(values.get("format_version"), int) else None


_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def model_folder(source: str | os.PathLike[str]) -> Path:
    """A string like "owner/name" is a Hub name, unless there is a folder "owner"."""
    if not isinstance(source, str) or not _HUB_NAME.fullmatch(source) or Path(source).parent.exists():
        return Path(source)
    try:
        from huggingface_hub import snapshot_download
    except ImportError:
        raise UsageError(
            f"There is no folder {source}. To load it from the Hugging Face Hub, run: "
            "pip install huggingface_hub"
        ) from None
    try:
        return Path(snapshot_download(source, allow_patterns=[CONFIG, WEIGHTS]))
    except Exception as error:  # which kinds it raises depends on its version and its HTTP client
        raise UsageError(
            f"There is no folder {source}, and the Hugging Face Hub did not give it: {first_line(error)}"
        ) from None
