"""A Hugging Face model, from the hub or a folder. Only JSON and safetensors are read, and no code is run."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from nextlook.errors import UsageError, first_line, listed

_NETWORK = ("config.json", "*.safetensors", "*.safetensors.index.json")
_PREPROCESSOR, _PROCESSOR = "preprocessor_config.json", "processor_config.json"
_PROBE = (51, 102, 204)  # a colour whose channels all differ


@dataclass(frozen=True)
class Pretrained:
    network: nn.Module
    revision: str | None  # the hub's commit; a folder has none
    digest: str  # of its network's files. A model keeps its own record of the preprocessing.
    folder: Path
    preprocessor: dict[str, Any]


def open_pretrained(name: str, revision: str | None = None) -> Pretrained:
    try:
        from transformers import AutoModel
    except ImportError:
        raise UsageError("A backbone needs the 'backbone' extra. Run: pip install transformers") from None
    is_folder = Path(name).is_dir()
    if not is_folder and (Path(name).is_absolute() or name.startswith(".") or Path(name).exists()):
        raise UsageError(f"There is no backbone folder at {name}. Give its place as --backbone.")
    try:
        with _quietly():  # or it reports a classifier's unused head
            folder = Path(name) if is_folder else _downloaded(name, revision)
            # Naming the attention keeps a config from choosing a kernel to download.
            network, loading = AutoModel.from_pretrained(
                folder,
                trust_remote_code=False,
                use_safetensors=True,
                attn_implementation="eager",
                output_loading_info=True,
            )
        options = _stated(folder / _PROCESSOR).get("image_processor") or _stated(folder / _PREPROCESSOR)
    except Exception as error:  # the hub and the loaders raise many kinds
        raise UsageError(
            f"Cannot open the backbone '{name}'. Give a hub name such as facebook/dinov2-small, or a folder "
            f"with config.json and model.safetensors. {first_line(error)}"
        ) from error
    if missing := sorted(key for key in loading["missing_keys"] if "pooler" not in key):  # which is unused
        raise UsageError(f"The backbone '{name}' has no weights for {listed(missing, 2)}. Save it again.")
    network = getattr(network, "vision_model", network).float()
    return Pretrained(network, None if is_folder else folder.name, digest_of_files(folder), folder, options)


def measured_preprocessor(folder: Path) -> dict[str, Any] | None:
    """What its image processor does to colours, which depends on the class as well as on the file.

    `None` if that cannot run, as when it needs torchvision, or does more than scale and flip.
    """
    from transformers import AutoImageProcessor

    plain: dict[str, Any] = {"do_resize": False, "do_center_crop": False, "do_pad": False}
    with suppress(Exception), _quietly(), np.errstate(all="ignore"):  # the loaders raise many kinds
        processor = AutoImageProcessor.from_pretrained(folder, trust_remote_code=False, **plain)
        pictures = [np.full((32, 32, 3), each, np.uint8) for each in (0, 255, _PROBE)]
        black, white, probe = (
            np.asarray(processor(each)["pixel_values"], float).reshape(3, 32, 32)[:, 0, 0]
            for each in pictures
        )
        for order in (1, -1):
            if np.allclose(255 * ((probe - black) / (white - black))[::order], _PROBE, atol=0.1):
                mean, deviation = (np.array([0 - black, [1, 1, 1]]) / (white - black))[:, ::order].tolist()
                return {"image_mean": mean, "image_std": deviation, "do_flip_channel_order": order < 0}
    return None


@contextmanager
def _quietly() -> Iterator[None]:
    from transformers.utils import logging

    shows_progress, verbosity = logging.is_progress_bar_enabled(), logging.get_verbosity()
    logging.disable_progress_bar()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if shows_progress:
            logging.enable_progress_bar()


def _downloaded(name: str, revision: str | None) -> Path:
    import huggingface_hub as hub

    try:
        return Path(
            hub.snapshot_download(
                name, revision=revision, allow_patterns=[*_NETWORK, _PREPROCESSOR, _PROCESSOR]
            )
        )
    except OSError:  # some mirrors serve a model's files, but do not list them
        files = [
            hub.hf_hub_download(name, each, revision=revision)
            for each in ("config.json", "model.safetensors")
        ]
        for each in (_PREPROCESSOR, _PROCESSOR):
            with suppress(OSError, hub.errors.EntryNotFoundError):  # a model has one of the two, or neither
                hub.hf_hub_download(name, each, revision=revision)
        return Path(files[0]).parent


def _stated(path: Path) -> dict[str, Any]:
    return json.loads(path.read_bytes()) if path.exists() else {}


def digest_of_files(folder: Path, *others: str) -> str:
    """Of its network's, and of any `others`."""
    digest = hashlib.sha256()
    for path in sorted(path for pattern in (*_NETWORK, *others) for path in folder.glob(pattern)):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
