"""SVHN, CIFAR and CINIC-10, laid out as their publishers ship them."""

import pickle
import struct
import tarfile
from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat

from nextlook import NextlookWarning, UsageError
from nextlook.data.readers import read_data

from toys import read_image, write_folders

IMAGES = np.random.default_rng(0).integers(0, 256, (6, 32, 32, 3), dtype=np.uint8)
ROWS = IMAGES.transpose(0, 3, 1, 2).reshape(6, -1)
LABELS = [2, 0, 1, 1, 2, 0]
NAMES = ["airplane", "automobile", "bird"]


def python2_pickle(table):
    """As Python 2 wrote it: strings are bytes, and NumPy's module has its old name."""

    def written(value):
        if isinstance(value, str | bytes):
            content = value.encode() if isinstance(value, str) else value
            return b"T" + struct.pack("<i", len(content)) + content
        if isinstance(value, int):
            return b"J" + struct.pack("<i", value)
        if isinstance(value, list):
            return b"](" + b"".join(map(written, value)) + b"e"
        kind = b"cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNN" + written(-1) * 2 + b"K\x00tb"
        blank = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
        shape = b"".join(map(written, value.shape)) + b"\x86"
        return blank + b"(K\x01" + shape + kind + b"\x89" + written(value.tobytes()) + b"tb"

    return b"\x80\x02}(" + b"".join(written(key) + written(value) for key, value in table.items()) + b"u."


def cifar_files(kind, dump=python2_pickle):
    def pickled(part, key):
        return dump({"data": ROWS[part], key: LABELS[part], "coarse_labels": [0] * len(ROWS[part])})

    def binary(part, coarse):
        return np.column_stack([[9] * 6] * coarse + [LABELS, ROWS])[part].astype(np.uint8).tobytes()

    tens = {"data_batch_1": slice(2), "data_batch_2": slice(2, 4), "test_batch": slice(4, 6)}
    hundreds, text = {"train": slice(4), "test": slice(4, 6)}, "\n".join([*NAMES, "", ""]).encode()
    return {
        "10-py": {name: pickled(part, "labels") for name, part in tens.items()}
        | {"batches.meta": dump({"label_names": NAMES}), "readme.html": b""},
        "10-bin": {f"{name}.bin": binary(part, 0) for name, part in tens.items()}
        | {"batches.meta.txt": text},
        "100-py": {name: pickled(part, "fine_labels") for name, part in hundreds.items()}
        | {"meta": dump({"fine_label_names": NAMES, "coarse_label_names": ["x"]}), "file.txt~": b""},
        "100-bin": {f"{name}.bin": binary(part, 1) for name, part in hundreds.items()}
        | {"fine_label_names.txt": text, "coarse_label_names.txt": b"x\n"},
    }[kind]


def unpacked(root, files):
    (root / "cifar-batches").mkdir()
    for name, content in files.items():
        (root / "cifar-batches" / name).write_bytes(content)
    return root / "cifar-batches"


def packed(folder):
    with tarfile.open(folder.parent / "cifar.tar.gz", "w:gz") as archive:
        archive.add(folder, folder.name)
    return folder.parent / "cifar.tar.gz"


def assert_holds_the_images(path, labels):
    splits = read_data(path)
    assert {name: len(examples) for name, examples in splits.items()} == {"train": 4, "test": 2}
    examples = splits["train"] + splits["test"]
    assert [example.label for example in examples] == labels
    assert np.array_equal([read_image(example.source) for example in examples], IMAGES)


@pytest.mark.filterwarnings("ignore:.*numpy.core", "ignore:.*align")
def test_the_old_pickle_here_is_one_that_numpy_reads():
    assert np.array_equal(pickle.loads(python2_pickle({"data": ROWS}), encoding="bytes")[b"data"], ROWS)


@pytest.mark.parametrize("kind", ["10-py", "10-bin", "100-py", "100-bin"])
def test_cifar_reads_packed_unpacked_or_from_the_folder_above(tmp_path, kind):
    folder = unpacked(tmp_path, cifar_files(kind))
    for path in (folder, packed(folder), tmp_path):
        assert_holds_the_images(path, [NAMES[label] for label in LABELS])


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_cifar_reads_when_python_3_has_saved_it_again(tmp_path, protocol):
    folder = unpacked(tmp_path, cifar_files("10-py", lambda table: pickle.dumps(table, protocol)))
    assert_holds_the_images(folder, [NAMES[label] for label in LABELS])


def test_a_pickle_that_names_code_is_refused_and_the_code_never_runs(tmp_path):
    class Touches:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    folder = unpacked(tmp_path, cifar_files("10-py") | {"test_batch": pickle.dumps({"data": Touches()})})
    with pytest.raises(UsageError, match=r"test_batch.*not plain data"):
        read_data(folder)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("kind", "name"), [("10-py", "test_batch"), ("100-bin", "train.bin"), ("100-py", "meta")]
)
def test_a_cut_cifar_file_is_named(tmp_path, kind, name):
    files = cifar_files(kind)
    with pytest.raises(UsageError, match=f"^{name} in .* is damaged"):
        read_data(unpacked(tmp_path, files | {name: files[name][:-9]}))


def test_a_cut_archive_and_another_kind_of_archive_are_refused(tmp_path):
    archive = packed(unpacked(tmp_path, cifar_files("10-bin")))
    archive.write_bytes(archive.read_bytes()[:9_000])
    with pytest.raises(UsageError, match="cannot be read"):
        read_data(archive)
    with pytest.raises(UsageError, match="Unpack it"):
        read_data(packed(write_folders(tmp_path / "photos", IMAGES, ["a"] * 6)))


def test_svhns_tenth_label_is_the_digit_zero(tmp_path):
    labels = np.array([[1], [10], [9], [3], [10], [2]], np.uint8)
    for name, part in (("train", slice(4)), ("test", slice(4, 6)), ("extra", slice(3))):
        savemat(tmp_path / f"{name}_32x32.mat", {"X": np.moveaxis(IMAGES[part], 0, -1), "y": labels[part]})
    with pytest.warns(NextlookWarning, match="extra_32x32"):
        assert_holds_the_images(tmp_path, ["1", "0", "9", "3", "0", "2"])


def test_another_mat_file_is_refused(tmp_path):
    savemat(tmp_path / "other.mat", {"digitStruct": [1]})
    with pytest.raises(UsageError, match="cropped digits"):
        read_data(tmp_path)
    (tmp_path / "other.mat").write_bytes(b"<html>" * 40)
    with pytest.raises(UsageError, match="damaged"):
        read_data(tmp_path)


def test_cinic_reads_beside_its_own_archive_and_tables(tmp_path):
    for split in ("train", "valid", "test"):
        write_folders(tmp_path / split, [IMAGES[0], IMAGES[1, ..., 0]], ["airplane", "bird"])
    for name in ("CINIC-10.tar.gz", "README.md", "imagenet-contributors.csv"):
        (tmp_path / name).touch()
    assert {name: len(each) for name, each in read_data(tmp_path).items()} == {
        "train": 2,
        "validation": 2,
        "test": 2,
    }
