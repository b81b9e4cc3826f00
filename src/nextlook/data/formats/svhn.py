"""SVHN's cropped digits as its authors ship them: `train_32x32.mat` and `test_32x32.mat`."""

import re
from pathlib import Path

import numpy as np

from nextlook.data.dataset import Example, Splits, split_among, with_splits
from nextlook.data.formats.arrays import from_arrays
from nextlook.errors import UsageError

_ZERO = 10  # the label of the digit 0


def read_svhn(files: list[Path]) -> Splits:
    names = {file: split_among(re.split(r"[-_.]", file.stem)) for file in files}
    splits: Splits = {}
    for file, name in with_splits(names).items():
        splits.setdefault(name, []).extend(_examples(file))
    return splits


def _examples(file: Path) -> list[Example]:
    from scipy.io import loadmat  # which is slow to import

    try:
        with file.open("rb") as content:
            arrays = loadmat(content, variable_names=("X", "y"))
    except NotImplementedError:  # MATLAB 7.3, as in the `digitStruct.mat` of the full numbers
        arrays = {}
    except Exception as error:  # scipy names no exception for a damaged file, and raises many
        raise UsageError(f"{file} is damaged, or not a .mat file: {error}. Fetch it again.") from None
    if "y" not in arrays or np.ndim(arrays.get("X", 0)) != 4:
        raise UsageError(
            f"{file} lacks X, of height × width × channels × images, or y. "
            "Give SVHN's cropped digits, such as train_32x32.mat."
        )
    labels = arrays["y"].ravel()
    if np.isin(labels, range(1, _ZERO + 1)).all():
        labels = labels % _ZERO
    return from_arrays(np.ascontiguousarray(np.moveaxis(arrays["X"], -1, 0)), labels)
