"""Folders, tables and Parquet as data sets and tools really lay them out."""

import gzip
import io
import json
import struct
import warnings
from collections import Counter

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import nextlook
from nextlook import NextlookWarning, Table, UsageError
from nextlook.data.readers import read_data
from nextlook.scenes.conversions import Decoding

from toys import corner_images, read_image, run, train_tiny

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*(is no better than|There are only|too few)")


def lay_out(root, *names):
    for number, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(corner_images(1, seed=number)[0][0]).save(root / name)
    return root


def found_in(data):
    return {
        name: sorted((each.source.stem, each.label) for each in some)
        for name, some in read_data(data).items()
    }


def problems_of(data):
    return " ".join(problem.reason for problem in nextlook.check(data).problems)


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("Training Set", "TestSet"),
        ("trainset", "eval"),
        ("train1", "test_2"),
    ],
)
def test_splits_under_other_names_are_no_classes(tmp_path, train, test):
    lay_out(tmp_path, f"{train}/ant/1.png", f"{train}/bee/2.png", f"{test}/ant/3.png")
    assert found_in(tmp_path) == {"train": [("1", "ant"), ("2", "bee")], "test": [("3", "ant")]}


def test_a_class_may_be_named_like_a_split_or_a_mask(tmp_path):
    lay_out(tmp_path, "train_station/day/1.png", "mask/2.png", "no_mask/2.png", "no_mask/with_mask.png")
    assert Counter(label for _, label in found_in(tmp_path)["all"]) == {
        "train_station": 1,
        "mask": 1,
        "no_mask": 2,
    }


def test_splits_in_another_language_are_doubted(tmp_path):
    lay_out(tmp_path, *(f"{split}/{name}/1.png" for split in ("lernen", "prüfen") for name in ("ant", "bee")))
    assert "each holds ant, bee" in problems_of(tmp_path)
    with pytest.raises(UsageError, match="each holds"):
        train_tiny(tmp_path, strict=True)


def test_masks_thumbnails_and_a_servers_folders_are_no_images(tmp_path):
    clutter = "ant/@eaDir/1.png/THUMB.png", "#recycle/ant/9.png", "$RECYCLE.BIN/9.png"
    lay_out(
        tmp_path,
        "ant/images/1.png",
        "ant/masks/1.png",
        "bee/2.png",
        "bee/2_mask.png",
        "bee/thumbs/2.png",
        *clutter,
    )
    with pytest.warns(NextlookWarning, match="mask.s. or thumbnail"):
        assert found_in(tmp_path) == {"all": [("1", "ant"), ("2", "bee")]}
    with pytest.raises(UsageError, match="no labels"):
        read_data(lay_out(tmp_path / ".other", "images/1.png", "masks/1.png"))


def test_a_split_that_shares_no_class_with_training_is_refused(tmp_path):
    lay_out(tmp_path, "train/ant/1.png", "train/bee/2.png", "val/images/3.png")
    assert "shares no class" in problems_of(tmp_path)
    with pytest.raises(UsageError, match="validation split shares no class with training: it has images"):
        train_tiny(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "file, ant, bee\na b.png, 1, 0\nc.png, 0, 1",
        "image,ant,bee\na b,1.0,0.0\nc,0.00e+00,1.00e+00",
        "pics/a b.png ant\npics/c.png bee",
        "id,image,choice\n1,/data/local-files/?d=pics/a%20b.png,ant\n2,/data/upload/3/0a1b2c3d-c.png,bee",
        "url,label\ns3://bucket/pics/a%20b.png,ant\nhttps://example.org/pics/c.png?sig=1,bee",
    ],
)
def test_common_exports_are_read(tmp_path, text):
    (lay_out(tmp_path, "pics/a b.png", "pics/c.png") / "export.txt").write_text(text)
    assert found_in(tmp_path / "export.txt") == {"all": [("a b", "ant"), ("c", "bee")]}


@pytest.mark.parametrize("table", ["val.csv", "val/metadata.csv"])
def test_each_split_may_have_its_own_kind_of_labels(tmp_path, table):
    lay_out(tmp_path, "train/ant/1.png", "train/bee/2.png", "val/a.png", "val/b.png")
    (tmp_path / table).write_text("file_name,label\na.png,bee\nb.png,ant")
    assert found_in(tmp_path) == {
        "train": [("1", "ant"), ("2", "bee")],
        "validation": [("a", "bee"), ("b", "ant")],
    }


@pytest.mark.parametrize(
    ("heading", "cells", "other"),
    [
        ("is_valid", ("False", "True"), "validation"),
        ("is_train", (1, 0), "test"),
        ("Usage", ("Training", "val"), "validation"),
    ],
)
def test_a_split_column_is_known_by_its_values(tmp_path, heading, cells, other):
    lay_out(tmp_path, "a.png", "b.png")
    (tmp_path / "labels.csv").write_text(f"file,label,{heading}\na.png,x,{cells[0]}\nb.png,y,{cells[1]}")
    assert found_in(tmp_path) == {"train": [("a", "x")], other: [("b", "y")]}


@pytest.mark.parametrize("mixed", ["ant|bee", '"ant, bee"', "ant bee", "\"['ant', 'bee']\""])
def test_several_labels_in_a_cell_are_doubted_and_unseen_spaces_are_not_classes(tmp_path, mixed):
    labels = ["ant", "bee", mixed, "wood\u00a0wasp", "wood wasp\u200b"]
    lay_out(tmp_path, *(f"{at}.png" for at in range(5)))
    rows = (f"{at}.png,{label}" for at, label in enumerate(labels))
    (tmp_path / "labels.csv").write_text("\n".join(["file,label", *rows]), "utf-8")
    assert "several labels" in problems_of(tmp_path)
    assert nextlook.check(tmp_path).splits["all"]["wood wasp"] == 2


@pytest.mark.slow
def test_flags_settle_the_columns_and_the_model_remembers_them(tmp_path):
    root = lay_out(tmp_path / "data", *(f"part_{at % 2}/i{at}.png" for at in range(12)))
    rows = (
        f"i{at},{'ab'[at % 2]},{'xy'[at // 6]},v{at // 2},{'train' if at < 8 else 'test'},train"
        for at in range(12)
    )
    (root / "meta.csv").write_text("\n".join(["scan,grade,lamp,video,first,second", *rows]))
    for named, flag in (({}, "--split-column"), ({"split_column": "first"}, "--label-column")):
        with pytest.raises(UsageError, match=flag):
            read_data(Table(root, **named))
    flags = (
        "--label-column",
        "grade",
        "--split-column",
        "first",
        "--group-column",
        "video",
        "--path-column",
        "1",
    )
    found = json.loads(run("check", root, *flags, "--json").stdout)
    assert (found["classes"], found["groups"], found["splits"]["test"]) == (["a", "b"], 6, {"a": 2, "b": 2})
    assert found["tables"] == "meta.csv (file: scan, label: grade, split: first, group: video)"
    assert "not 'colour'" in run("check", root, "--label-column", "colour").stderr
    model = train_tiny(Table(root, label_column="grade", split_column="first"), method="random")
    assert nextlook.evaluate(model, root).images == 4


NAMES = st.text("abcdé_ -", min_size=1, max_size=6).map(lambda name: f"k{name}k")


@settings(max_examples=25)
@given(
    st.lists(NAMES, min_size=2, max_size=4, unique=True), st.sampled_from([",", ";", "\t", "|"]), st.randoms()
)
def test_a_table_reads_alike_in_any_order_of_rows_and_columns(tmp_path_factory, names, delimiter, random):
    root = lay_out(tmp_path_factory.mktemp("table"), *(f"pics/{name}.png" for name in names))
    rows = [(f"{name}.png", f"class {at % 2}", "train", f"{at}.5") for at, name in enumerate(names)]
    order = random.sample(range(4), 4)
    lines = [("file", "label", "set", "weight"), *random.sample(rows, len(rows))]
    (root / "labels.csv").write_text(
        "\n".join(delimiter.join(line[at] for at in order) for line in lines), "utf-8"
    )
    assert found_in(root) == {"train": sorted((name, f"class {at % 2}") for at, name in enumerate(names))}


@settings(max_examples=25)
@given(
    st.sampled_from(["{}", "{}_set", "my-{}", "{} images", "{}2"]),
    st.sets(st.sampled_from(["test", "validation"]), min_size=1),
    st.lists(NAMES, min_size=2, max_size=3, unique=True),
    st.sampled_from(["", "images/", "deep/er/"]),
)
def test_a_layout_gives_its_classes_however_it_is_named(tmp_path_factory, pattern, others, classes, inner):
    splits = {"train", *others}
    names = (f"{pattern.format(split)}/{name}/{inner}1.png" for split in splits for name in classes)
    assert found_in(lay_out(tmp_path_factory.mktemp("layout"), *names)) == {
        split: sorted(("1", name) for name in classes) for split in splits
    }


def write_parquet(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.table(columns), path)


def encoded(value):
    Image.new("L", (3, 2), value).save(file := io.BytesIO(), "PNG")
    return {"bytes": file.getvalue(), "path": None}


@pytest.mark.parametrize(
    "names",
    [
        ("train0", "test0"),
        ("default/partial-train/0000", "default/partial-test/0000"),
        ("data/train-00000-of-00001", "data/test-00000-of-00001", "data/test_ood-00000-of-00001"),
        ("train", "test", "test_ood"),
    ],
)
def test_parquet_keeps_its_splits_apart_and_reads_images_not_masks(tmp_path, names):
    for at, name in enumerate(names):
        write_parquet(tmp_path / f"{name}.parquet", mask=[encoded(255)], image=[encoded(at)], label=[at])
    with warnings.catch_warnings(record=True, action="always") as caught:
        splits = read_data(tmp_path)
    assert {name: [read_image(each.source).max() for each in some] for name, some in splits.items()} == {
        "train": [0],
        "test": [1],
    }
    assert ["test_ood" in str(each.message) for each in caught] == [True] * (len(names) - 2)


def test_parquet_reads_paths_and_names_what_it_cannot_tell(tmp_path):
    lay_out(tmp_path, "img/a.png")
    write_parquet(tmp_path / "a.parquet", image=[{"bytes": None, "path": "img/a.png"}], label=["x"])
    assert found_in(tmp_path) == {"all": [("a", "x")]}
    for config in ("small", "large"):
        write_parquet(
            tmp_path / "hub" / config / "train.parquet", left=[encoded(1)], right=[encoded(2)], label=[0]
        )
    with pytest.raises(UsageError, match="several configurations: large, small"):
        read_data(tmp_path / "hub")
    with pytest.raises(UsageError, match="--path-column"):
        read_data(tmp_path / "hub" / "small")
    assert (
        read_image(read_data(Table(tmp_path / "hub" / "small", path_column="right"))["train"][0].source).max()
        == 2
    )


def test_emnist_is_turned_upright_but_not_for_a_model_that_learned_it_as_stored(tmp_path):
    stored = np.arange(6, dtype=np.uint8).reshape(1, 2, 3)
    (tmp_path / "emnist-train-images-idx3-ubyte.gz").write_bytes(
        gzip.compress(struct.pack(">4I", 0x803, 1, 2, 3) + stored.tobytes())
    )
    (tmp_path / "emnist-train-labels-idx1-ubyte").write_bytes(struct.pack(">2IB", 0x801, 1, 7))
    with pytest.warns(NextlookWarning, match="transposed"):
        np.testing.assert_array_equal(read_data(tmp_path)["train"][0].source, stored[0].T)
    np.testing.assert_array_equal(
        read_data(tmp_path, decoding=Decoding(as_first_release=True))["train"][0].source, stored[0]
    )


@pytest.mark.parametrize("shape", [(4, 32, 32), (13, 64, 48), (200, 9, 9)])
def test_bands_first_are_refused_however_many(shape):
    with pytest.raises(UsageError, match="channels first"):
        read_data((np.zeros((2, *shape)), [0, 1]))
    assert read_data((np.moveaxis(np.zeros((2, *shape)), 1, -1), [0, 1]))


def test_torchs_wrappers_keep_the_class_names():
    whole = torch.utils.data.TensorDataset(torch.rand(6, 1, 4, 4), torch.arange(6) % 3)
    whole.classes = ["1", "10", "2"]
    wrapped = torch.utils.data.ConcatDataset(torch.utils.data.random_split(whole, [4, 2]))
    assert nextlook.check(torch.utils.data.Subset(wrapped, range(6))).classes == ["1", "2", "10"]
