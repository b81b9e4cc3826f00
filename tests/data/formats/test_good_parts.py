import shutil

import pytest

import nextlook
from nextlook import UsageError
from nextlook.data.readers import read_data

from toys import write_parts


@pytest.fixture
def root(tmp_path):
    return write_parts(tmp_path / "plate", good=20, each=2)


def as_anomalibs(root):
    for folder in ("train/good", "test/scratch", "test/missing"):
        (root / folder).rename(root / folder.split("/")[1])
    (root / "ground_truth").rename(root / "mask")
    (root / "test/good").rename(root.parent / "spare")
    for folder in ("train", "test"):
        shutil.rmtree(root / folder)
    return root


def test_a_category_of_mvtec_ad_comes_with_its_masks(root, recwarn):
    found = nextlook.check(root)
    assert found.splits == {
        "train": {"good": 20, "missing": 0, "scratch": 0},
        "test": {"good": 2, "missing": 2, "scratch": 2},
    }
    assert (
        sorted((each["label"], each["height"]) for each in found.boxes)
        == [("missing", 40)] * 2 + [("scratch", 18)] * 2
    )
    assert (found.problems, len(recwarn)) == ([], 0)


def test_in_anomalibs_folders_the_defects_are_only_for_testing(root):
    splits = read_data(as_anomalibs(root))
    assert {each.label for each in splits["train"]} == {"good"}
    assert sum(each.label == "good" for some in splits.values() for each in some) == 20
    assert {(each.label, len(each.boxes)) for each in splits["test"]} == {
        ("good", 0),
        ("scratch", 1),
        ("missing", 1),
    }


def test_anomalibs_folder_of_good_test_images_is_no_defect(root):
    shutil.rmtree(as_anomalibs(root) / "mask")
    assert [*read_data(root)] == ["all"]  # which is an ordinary data set of three classes
    (root.parent / "spare").rename(root / "normal_test")
    splits = read_data(root)
    assert len(splits["train"]) == 20
    assert sorted(each.label for each in splits["test"]) == sorted(["good", "missing", "scratch"] * 2)


def test_a_plain_folder_is_of_good_parts_only_if_it_says_so(root):
    assert nextlook.check(root / "train/good").splits == {"all": {"good": 20}}
    with pytest.raises(UsageError, match="If all are good parts, name the folder 'good'"):
        nextlook.train((root / "train/good").rename(root / "day-1"))


def test_a_table_whose_labels_are_empty_gets_a_question(root):
    rows = "".join(f"{at:03}.png,\n" for at in range(20))
    (table := root / "train/good/labels.csv").write_text("file,label\n" + rows)
    with pytest.raises(UsageError, match="Are they all good parts"):
        nextlook.train(table, epochs=1, progress=False)
