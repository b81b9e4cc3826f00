"""IDX, the format of MNIST: pairs such as `train-images-idx3-ubyte` and `train-labels-idx1-ubyte`."""

import gzip
import math
import re
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextlook.data.dataset import UNSPLIT, Splits, split_among
from nextlook.data.formats.arrays import from_arrays
from nextlook.errors import UsageError

_IMAGES = re.compile(r"(?P<prefix>.*?)images[-._]idx[34][-._]ubyte(\.gz)?", re.IGNORECASE)
_TYPES = {0x08: ">u1", 0x09: ">i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def is_idx_images(path: Path) -> bool:
    return bool(_IMAGES.fullmatch(path.name)) and path.is_file()


def read_idx(image_files: list[Path]) -> Splits:
    # Keyed by prefix, because folders often hold each file both packed and unpacked.
    by_prefix = {match["prefix"]: path for path in image_files if (match := _IMAGES.fullmatch(path.name))}
    splits: Splits = {}
    for prefix, path in by_prefix.items():
        name = split_among(re.split(r"[-._]", prefix)) or UNSPLIT
        if name in splits:
            raise UsageError(f"{path.parent} holds several IDX data sets. Give each a folder of its own.")
        splits[name] = from_arrays(_read_array(path), _read_array(_labels_beside(path, prefix)))
    return splits


def _labels_beside(images: Path, prefix: str) -> Path:
    pattern = re.compile(re.escape(prefix) + r"labels[-._]idx1[-._]ubyte(\.gz)?", re.IGNORECASE)
    for path in sorted(images.parent.iterdir()):
        if pattern.fullmatch(path.name) and path.is_file():
            return path
    raise UsageError(f"{images} has no labels. Put {prefix}labels-idx1-ubyte beside it.")


def _read_array(path: Path) -> NDArray[Any]:
    content = path.read_bytes()
    try:
        if content.startswith(b"\x1f\x8b"):
            content = gzip.decompress(content)
        if len(content) < 4 or content[:2] != b"\0\0" or content[2] not in _TYPES:
            raise ValueError("it has no IDX header")
        dtype, start = np.dtype(_TYPES[content[2]]), 4 + 4 * content[3]
        shape = np.frombuffer(content[4:start], dtype=">u4").tolist()
        if len(content) - start != math.prod(shape) * dtype.itemsize:
            raise ValueError(f"its size does not fit its shape {tuple(shape)}")
    except (ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise UsageError(f"{path} is damaged: {error}. Fetch it again.") from None
    return (
        np.frombuffer(content, dtype, offset=start).reshape(shape).astype(dtype.newbyteorder("="), copy=False)
    )
