"""Readers, splits and augmentation."""

import gzip
import io
import json
import struct

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from nextlook import NextlookWarning, UsageError
from nextlook.core.task import sorted_classes
from nextlook.data.readers import read_data

from toys import corner_images, read_image, write_folders

IMAGES, NAMES = corner_images(6)
NUMBERS = np.arange(6, dtype=np.uint8) % 2


def assert_holds(examples, images, labels):
    found = sorted((read_image(example.source).tobytes(), example.label) for example in examples)
    assert found == sorted((image.tobytes(), str(label)) for image, label in zip(images, labels, strict=True))


def idx(array):
    return struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape) + array.tobytes()


def write_parquet(path, labels, names=("dark", "light")):
    cells = []
    for image in IMAGES:
        Image.fromarray(image).save(file := io.BytesIO(), "PNG")
        cells.append({"bytes": file.getvalue(), "path": None})
    features = {"img": {"_type": "Image"}, "label": {"names": names, "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})} if names else None
    path.parent.mkdir(exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.table({"img": cells, "label": labels}, metadata=metadata), path)


def test_class_folders(tmp_path):
    splits = read_data(write_folders(tmp_path, IMAGES, NAMES))
    assert list(splits) == ["all"]
    assert_holds(splits["all"], IMAGES, NAMES)


def test_split_folders(tmp_path):
    for index, name in enumerate(["Train", "val", "test"]):
        write_folders(tmp_path / name, IMAGES[index::3], NAMES[index::3])
    for index, name in enumerate(["train", "validation", "test"]):
        assert_holds(read_data(tmp_path)[name], IMAGES[index::3], NAMES[index::3])


def test_a_class_may_be_called_train(tmp_path):
    labels = ["train", "bus"] * 3
    assert_holds(read_data(write_folders(tmp_path, IMAGES, labels))["all"], IMAGES, labels)


def test_images_without_a_class_are_reported(tmp_path):
    Image.fromarray(IMAGES[0]).save(tmp_path / "loose.png")
    with pytest.raises(UsageError, match="one folder for each class"):
        read_data(tmp_path)
    with pytest.warns(NextlookWarning, match="in no class folder"):
        read_data(write_folders(tmp_path, IMAGES, NAMES))


def test_idx_packed_and_unpacked(tmp_path):
    grey = IMAGES[..., 0]
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(grey[:4])))
    (tmp_path / "train-labels-idx1-ubyte.gz").write_bytes(gzip.compress(idx(NUMBERS[:4])))
    (tmp_path / "t10k-images.idx3-ubyte").write_bytes(idx(grey[4:]))
    (tmp_path / "t10k-labels.idx1-ubyte").write_bytes(idx(NUMBERS[4:]))
    splits = read_data(tmp_path)
    assert_holds(splits["train"], grey[:4], NUMBERS[:4])
    assert_holds(splits["test"], grey[4:], NUMBERS[4:])


@given(st.data())
def test_a_cut_idx_file_is_refused(tmp_path_factory, data):
    folder, whole = tmp_path_factory.mktemp("idx"), idx(IMAGES[..., 0])
    whole = gzip.compress(whole, mtime=0) if data.draw(st.booleans()) else whole
    (folder / "images-idx3-ubyte").write_bytes(whole[: data.draw(st.integers(0, len(whole) - 1))])
    (folder / "labels-idx1-ubyte").write_bytes(idx(NUMBERS))
    with pytest.raises(UsageError, match="damaged"):
        read_data(folder)


def test_parquet_shards_with_class_names(tmp_path):
    for name in ("train-00000-of-00002", "train-00001-of-00002", "test-00000-of-00001"):
        write_parquet(tmp_path / "data" / f"{name}.parquet", NUMBERS)
    splits = read_data(tmp_path)
    assert_holds(splits["train"], [*IMAGES, *IMAGES], [*NAMES, *NAMES])
    assert_holds(splits["test"], IMAGES, NAMES)


def test_parquet_with_text_labels_or_withheld_ones(tmp_path):
    write_parquet(tmp_path / "a.parquet", NAMES, names=None)
    assert_holds(read_data(tmp_path / "a.parquet")["all"], IMAGES, NAMES)
    write_parquet(tmp_path / "a.parquet", [0, 1, 0, 1, -1, None])
    with pytest.warns(NextlookWarning, match="2 row"):
        assert_holds(read_data(tmp_path / "a.parquet")["all"], IMAGES[:4], NAMES[:4])


def test_arrays_tensors_data_sets_and_npz(tmp_path):
    np.savez(tmp_path / "a.npz", images=IMAGES, labels=NUMBERS[:, None])
    tensors = torch.from_numpy(IMAGES).permute(0, 3, 1, 2), torch.from_numpy(NUMBERS)
    forms = [(IMAGES, NUMBERS), (list(IMAGES), NUMBERS.astype(float)), tensors, tmp_path / "a.npz"]
    for form in [*forms, torch.utils.data.TensorDataset(*tensors)]:
        assert_holds(read_data(form)["all"], IMAGES, NUMBERS)
    assert list(read_data({"train": forms[0], "val": forms[1]})) == ["train", "validation"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("no/such/folder", "no data at"),
        (__file__, "not a data set"),
        (IMAGES, "a pair"),
        ((IMAGES, NUMBERS[:5]), "6 images but 5 labels"),
        ((IMAGES, np.eye(6)), "one class"),
        ((IMAGES, [0, 1, 0, 1, 0, np.nan]), "labels at 5 are missing"),
        ((IMAGES.reshape(6, -1), NUMBERS), "Reshape"),
        ((IMAGES.transpose(0, 3, 1, 2), NUMBERS), "channels first"),
        ({"extra": (IMAGES, NUMBERS)}, "no split 'extra'"),
    ],
)
def test_bad_data_is_refused(data, message):
    with pytest.raises(UsageError, match=message):
        read_data(data)


def test_numbered_classes_sort_by_value():
    assert sorted_classes(["10", "cat", "9", "9"]) == ["9", "10", "cat"]
