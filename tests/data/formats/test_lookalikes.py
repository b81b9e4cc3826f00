"""Layouts, tables and masks that look like something else."""

import warnings

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import tifffile
from PIL import Image

import nextlook
from nextlook import Box, UsageError
from nextlook.data.formats.boxes import with_boxes
from nextlook.data.readers import read_data
from nextlook.scenes.conversions import FILL_VALUE
from nextlook.scenes.images import open_scene

from toys import run

pytestmark = pytest.mark.filterwarnings("ignore::nextlook.NextlookWarning")


def written(root, *names, **tables):
    for shade, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (16, 12), shade).save(root / name)
    for name, text in tables.items():
        (root / f"{name}.csv").write_text(text)
    return root


def labels_in(root):
    return {split: sorted(each.label for each in some) for split, some in read_data(root).items()}


@pytest.mark.parametrize(
    ("names", "tables", "expected"),
    [
        ("train_station/1 test_tube/2", {}, {"all": ["test_tube", "train_station"]}),
        ("train_station/day/1 test_tube/night/2", {}, {"all": ["test_tube", "train_station"]}),
        ("photo/1 mask/2", {}, {"all": ["mask", "photo"]}),
        ("train_img/a/1 train_mask/a/1 test_img/a/2", {}, {"train": ["a"], "test": ["a"]}),
        ("seg_train/1 seg_test/2", {"labels": "file,label\n1,a\n2,a"}, {"train": ["a"], "test": ["a"]}),
        ("1 2", {"labels": "file,label,valid\n1,a,1\n2,b,0"}, {"all": ["a", "b"]}),
        ("1 2", {"labels": "file,valid\n1.png,yes\n2.png,no"}, {"all": ["no", "yes"]}),
        (
            "1 2 3",
            {"train": "file,label\n1,a", "test": "file,label\n2,a", "test_ood": "file,label\n3,b"},
            {"train": ["a"], "test": ["a"]},
        ),
        ("1 2", {"train": "file,label\n1,a", "test_predictions": "file,label\n2,a"}, {"train": ["a"]}),
    ],
)
def test_splits_and_classes_are_told_apart(tmp_path, names, tables, expected):
    assert labels_in(written(tmp_path, *(f"{name}.png" for name in names.split()), **tables)) == expected


def test_shards_with_longer_names_keep_their_splits(tmp_path):
    row = {"image": [written(tmp_path, "1.png").joinpath("1.png").read_bytes()], "label": ["a"]}
    for split in ("train", "test"):
        pyarrow.parquet.write_table(pyarrow.table(row), tmp_path / f"mnist_{split}-00000-of-00001.parquet")
    assert labels_in(tmp_path) == {"train": ["a"], "test": ["a"]}


@pytest.mark.parametrize(
    ("header", "rows", "flag"),
    [
        ("category,diagnosis", "a,x a,y b,x b,y", "--label-column"),
        ("grade,male,female", "a,1,0 a,0,1 b,1,0 b,0,1", "--label-column"),
        ("label,test", "a,1 a,0 b,1 b,0", "--split-column"),
        ("label,class_name", "0,a 0,a 1,b 1,b", None),
    ],
)
def test_a_column_that_might_have_served_too_is_named(tmp_path, header, rows, flag):
    table = "\n".join([f"file,{header}", *(f"{at}.png,{row}" for at, row in enumerate(rows.split()))])
    with warnings.catch_warnings(record=True, action="always") as caught:
        read_data(written(tmp_path, *(f"{at}.png" for at in range(4)), labels=table))
    assert [str(each.message).split()[-1] for each in caught] == [f"{flag}."] * bool(flag)


def test_a_column_of_masks_is_not_taken_for_the_images(tmp_path):
    root = written(tmp_path, "m.png", "s.png", labels="mask,scan,label\nm.png,s.png,a")
    assert read_data(root)["all"][0].source.name == "s.png"


@pytest.mark.parametrize("colour", ["black", "red", "white"])
def test_a_mask_on_a_transparent_ground_is_what_was_drawn(tmp_path, colour):
    (mask := Image.new("RGBA", (16, 12))).paste(colour, (8, 0, 16, 4))
    mask.save(tmp_path / "mask.png")
    assert nextlook.read_regions(tmp_path / "mask.png") == [Box(0, 8, 4, 8)]


def test_an_image_may_be_named_like_a_mask(tmp_path):
    splits = read_data(written(tmp_path / "data", "a/with_mask_0.png"))
    (tmp_path / "boxes").mkdir()
    (tmp_path / "boxes" / "with_mask_0.txt").write_text("0 0.5 0.5 0.5 0.5")
    assert with_boxes(splits, tmp_path / "boxes")["all"][0].boxes == ((Box(3, 4, 6, 8), "a"),)


def test_a_tile_under_cloud_costs_only_its_row(model_folder, tmp_path):
    scenes = written(tmp_path / "scenes", "a/1.png", "b/1.png", "b/2.png")
    masks = written(tmp_path / "masks", "a/1.png", "b/1.png")  # the first is blank, and the second full
    written(masks, "2_mask.png")
    result = run("predict", model_folder, scenes, "--forbid", masks, "--csv", tmp_path / "out.csv")
    rows = (tmp_path / "out.csv").read_text().splitlines()[1:]
    assert (result.exit_code, ["Forbid less" in row for row in rows]) == (1, [False, True, False])


@pytest.mark.parametrize("tile", [None, (16, 16)])
def test_a_tiled_file_gets_the_warnings_of_any_other(model, data, tmp_path, tile):
    def look(pixels):
        tifffile.imwrite(tmp_path / "scene.tif", pixels, tile=tile, photometric="rgb")
        return model.look(tmp_path / "scene.tif")

    image = np.tile(data[0][0], (2, 2, 1))
    assert "another bit depth" in look(image.astype(np.uint16) * 16).held
    filled = np.where(image < 50, -9999, image / 255).astype(np.float32)
    tifffile.imwrite(tmp_path / "filled.tif", filled, tile=tile, photometric="rgb")
    notes = open_scene(tmp_path / "filled.tif").notes
    assert FILL_VALUE in notes
    with pytest.raises(UsageError, match="holds no data"):
        look(np.full(image.shape, np.nan, np.float32))
