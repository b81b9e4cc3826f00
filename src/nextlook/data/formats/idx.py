"""IDX, the format of MNIST: pairs such as `train-images-idx3-ubyte` and `train-labels-idx1-ubyte`."""

import gzip
import math
import re
import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextlook.data.dataset import UNSPLIT, Splits, split_among
from nextlook.data.formats.arrays import from_arrays
from nextlook.errors import UsageError, warn

_IMAGES = re.compile(r"(?P<prefix>.*?)images[-._]idx[34][-._]ubyte(\.gz)?", re.IGNORECASE)
_MOST_BYTES = 1 << 33
_TYPES = {0x08: ">u1", 0x09: ">i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def is_idx_images(path: Path) -> bool:
    return bool(_IMAGES.fullmatch(path.name)) and path.is_file()


def read_idx(image_files: list[Path], turns_emnist: bool = True) -> Splits:
    # Keyed by prefix, because folders often hold each file both packed and unpacked.
    by_prefix = {match["prefix"]: path for path in image_files if (match := _IMAGES.fullmatch(path.name))}
    splits: Splits = {}
    for prefix, path in by_prefix.items():
        name = split_among(re.split(r"[-._]", prefix)) or UNSPLIT
        if name in splits:
            raise UsageError(f"{path.parent} holds several IDX data sets. Give each a folder of its own.")
        images = _read_array(path)
        if turns_emnist and "emnist" in prefix.lower() and images.ndim == 3:
            warn(f"EMNIST stores its images transposed, so those of {path.name} are turned upright.")
            images = np.ascontiguousarray(images.swapaxes(1, 2))
        splits[name] = from_arrays(images, _read_array(_labels_beside(path, prefix)))
    return splits


def _labels_beside(images: Path, prefix: str) -> Path:
    pattern = re.compile(re.escape(prefix) + r"labels[-._]idx1[-._]ubyte(\.gz)?", re.IGNORECASE)
    for path in sorted(images.parent.iterdir()):
        if pattern.fullmatch(path.name) and path.is_file():
            return path
    raise UsageError(f"{images} has no labels. Put {prefix}labels-idx1-ubyte beside it.")


def _read_array(path: Path) -> NDArray[Any]:
    """The header is read first, so that a small file cannot unpack to any size."""
    try:
        with path.open("rb") as raw, gzip.open(raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw as file:
            if len(header := file.read(4)) < 4 or header[:2] != b"\0\0" or header[2] not in _TYPES:
                raise ValueError("it has no IDX header")
            dtype = np.dtype(_TYPES[header[2]])
            shape = struct.unpack(f">{header[3]}I", file.read(4 * header[3]))
            if not 0 < (size := math.prod(shape) * dtype.itemsize) <= _MOST_BYTES:
                raise ValueError(f"its shape {shape} is empty, or over the limit of {_MOST_BYTES >> 30} GB")
            content = bytearray()
            while len(content) <= size and (piece := file.read(1 << 24)):
                content += piece
        if len(content) != size:
            raise ValueError(f"its size does not fit its shape {shape}")
        return np.frombuffer(content, dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)
    except (ValueError, EOFError, struct.error, gzip.BadGzipFile, zlib.error) as error:
        raise UsageError(f"{path} is damaged: {error}. Fetch it again.") from None
