"""Labels from tables, and groups."""

import shutil
import warnings
from collections import Counter

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from PIL import Image

import nextlook
from nextlook import NextlookWarning, UsageError
from nextlook.data.dataset import fingerprint
from nextlook.data.readers import read_data
from nextlook.data.splitting import set_aside
from nextlook.files import read_text
from nextlook.scenes.images import open_scene

from toys import corner_images, train_tiny, write_folders

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*is no better than")

LABELS = {"001": "NA", "002": "07", "003": "猫", "010": "NA", "011": "07", "012": "猫"}


@pytest.fixture
def root(tmp_path):
    (tmp_path / "images").mkdir()
    for name, image in zip(LABELS, corner_images(6)[0], strict=True):
        Image.fromarray(image).save(tmp_path / "images" / f"{name}.png")
    return tmp_path


def write(root, header, row, *, name="labels.csv", encoding="utf-8", more=""):
    lines = [row.format(name=key, label=label, number=int(key)) for key, label in LABELS.items()]
    (root / name).write_bytes("\n".join([header, *lines, more]).encode(encoding))
    return root / name


def labels_in(data):
    return {example.source.stem: example.label for example in read_data(data)["all"]}


@pytest.mark.parametrize(
    ("header", "row", "encoding"),
    [
        ("file,label", "images/{name}.png,{label}", "utf-8"),
        ("File Name;Class\r", "images\\{name}.PNG;{label}\r", "utf-8-sig"),
        ("label\timage", "{label}\t{name}", "utf-16"),
        ("Labels, May;;\n;;\nBild;Klasse;", "{name}.png;{label};\n;;", "utf-8"),
        ("sep=;\nid;label", "{number};{label}", "utf-8"),
        ("id,photo,label", "2,{name}.jpg,{label}", "utf-8"),
        ("", "{name}.png\t{label}", "utf-8"),
        ("path, notes, label", '"C:\\Users\\x\\images\\{name}.png", "a, b\nc", {label} ', "utf-8"),
        (",filename,width,target", "1{number},./images/{name}.png,16,{label}", "utf-8"),
    ],
)
def test_a_table_reads_alike_however_it_was_saved(root, header, row, encoding):
    table = write(root, header, row, encoding=encoding)
    assert labels_in(root) == labels_in(table) == LABELS


def test_a_windows_table_is_read_with_a_warning(root):
    (root / "labels.csv").write_bytes("\n".join(f"{name};café" for name in LABELS).encode("cp1252"))
    with pytest.warns(NextlookWarning, match="Windows-1252"):
        assert set(labels_in(root).values()) == {"café"}


def test_numbered_labels_are_not_taken_for_numbered_files(root):
    (root / "labels.csv").write_text("\n".join(f"{1 + int(name) % 2},{int(name)}" for name in LABELS))
    assert labels_in(root) == {name: str(1 + int(name) % 2) for name in LABELS}


def test_every_row_that_is_not_used_is_reported(root):
    for name in ("extra", "blank", "twin"):
        Image.new("RGB", (4, 4)).save(root / "images" / f"{name}.png")
    Image.new("RGB", (4, 4)).save(root / "images" / "twin.jpg")
    more = "gone.png,NA\nother/002.png,NA\nblank,\n001,07\n003,猫\ntwin,NA"
    write(root, "file,label", "{name},{label}", more=more)
    found = nextlook.check(root)
    reasons = {problem.path.removeprefix(f"{root}/images/"): problem.reason for problem in found.problems}
    expected = {
        "gone.png": "line 8",
        "other/002.png": "no image",
        "blank.png": "empty",
        "001.png": "disagree",
    }
    expected |= {"twin": "may mean", "twin.jpg": "No row", "twin.png": "No row", "extra.png": "No row"}
    assert (found.images, set(reasons)) == (5, set(expected))
    assert all(words in reasons[name] for name, words in expected.items())
    with pytest.raises(UsageError, match=r"5 row.*gone\.png"):
        train_tiny(root, strict=True)


def test_a_missing_first_image_is_not_taken_for_a_header(root):
    write(root, "gone.png,NA", "{name}.png,{label}")
    assert [problem.path for problem in nextlook.check(root).problems] == ["gone.png"]


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [
        ("file,a,b", "{name},{label},x", "--label-column"),
        ("id,photo,label", "{number},{name},{label}", "--path-column"),
        ("file,label", '{name},"{label}', "Close its quote"),
        ("file,label", "x{name},{label}", "names an image"),
        ("file,label,split", "{name},{label},later", "Line 2 .* 'later'"),
    ],
)
def test_a_table_that_cannot_be_understood_is_refused(root, header, row, message):
    table = write(root, header, row)
    for data in (root, table):
        with pytest.raises(UsageError, match=message):
            read_data(data)


def test_splits_come_from_a_column_or_from_the_tables_names(root):
    rows = ["001,a,Train,", "002,b,valid,p", "003,a,val,", "010,b,,p", "011,a,,", "012,b,TEST,"]
    (root / "labels.csv").write_text("\n".join(["file,label,split,patient", *rows]))
    expected = {"train": ["001", "011"], "validation": ["002", "003", "010"], "test": ["012"]}
    assert {name: [each.source.stem for each in some] for name, some in read_data(root).items()} == expected
    (root / "labels.csv").unlink()
    for name, stems in expected.items():
        (root / f"{name}_labels.csv").write_text("\n".join(["id,label", *(f"{stem},a" for stem in stems)]))
    assert {name: [each.source.stem for each in some] for name, some in read_data(root).items()} == expected


def test_class_folders_are_read_beside_a_table_of_something_else(tmp_path):
    write_folders(tmp_path, *corner_images(6))
    (tmp_path / "costs.csv").write_text("item,label\nlens,dear")
    assert Counter(labels_in(tmp_path).values()) == {"dark": 3, "light": 3}
    (tmp_path / "notes.csv").write_text("\n".join(f"00{number}.png,note {number}" for number in range(6)))
    with pytest.warns(NextlookWarning, match="Passed over a table"):
        assert Counter(labels_in(tmp_path).values()) == {"dark": 3, "light": 3}


def test_a_table_that_contradicts_class_folders_counts_with_a_warning(tmp_path):
    write_folders(tmp_path, *corner_images(4))
    (tmp_path / "guesses.csv").write_text("path,label\n000,dark\n001,dark\n002,dark\n003,light")
    with pytest.warns(NextlookWarning, match="1 image.* in another class's folder"):
        assert labels_in(tmp_path)["001"] == "dark"


@given(
    st.lists(st.tuples(st.integers(0, 60), st.sampled_from("abc"), st.integers(0, 12)), min_size=1),
    st.randoms(),
)
def test_no_group_straddles_parts_whatever_the_order(rows, random):
    def parts_of(rows):
        images, labels, groups = zip(*rows, strict=True)
        names = [f"g{group}" if group else None for group in groups]
        parts = set_aside(np.array(images), labels, ("validation", "test"), 0, names)
        assert sorted(np.concatenate(list(parts.values()))) == sorted(set(images))
        return {image: name for name, part in parts.items() for image in part}

    part_of = parts_of(rows)
    assert parts_of(random.sample(rows, len(rows))) == part_of
    for group in range(1, 13):
        assert len({part_of[image] for image, _, own in rows if own == group}) <= 1


@pytest.mark.parametrize("is_mixed", [False, True])
def test_groups_are_split_near_the_shares_of_each_class(is_mixed):
    groups = np.arange(1000) // 10
    labels = np.array(["rare", "common"])[((np.arange(1000) if is_mixed else groups) % 5 > 0).astype(int)]
    parts = set_aside(np.arange(1000), labels, ("validation", "test"), 0, [f"g{each}" for each in groups])
    assert Counter(labels[parts["validation"]]) == {"rare": 20, "common": 80}
    assert Counter(labels[parts["test"]]) == {"rare": 30, "common": 120}


def test_training_keeps_groups_whole_and_refuses_a_straddling_one(data, photos, tmp_path):
    rows = [f"{photos}/{label}/{at:03}.png,{label},slide {at // 10}" for at, label in enumerate(data[1])]
    (table := tmp_path / "labels.csv").write_text("\n".join(["file,label,slide", *rows]))
    for part in train_tiny(table, method="random", epochs=1)._classifier.splits.values():
        assert set(
            np.isin(list(map(fingerprint, map(open_scene, data[0]))), part).reshape(20, 10).sum(axis=1)
        ) <= {0, 10}
    table.write_text(
        "\n".join(["file,label,slide,split", f"{rows[0]},test", *(f"{row},train" for row in rows[1:])])
    )
    with pytest.raises(UsageError, match=r"'slide 0' \(test and train\)"):
        train_tiny(table)
    assert ["slide 0" in problem.reason for problem in nextlook.check(table).problems] == [True]


@pytest.mark.parametrize("header", ["id,photo,label", ",img_path,label"])
def test_row_numbers_are_not_taken_for_numbered_files(root, header):
    rows = [
        f"{int(other)},{name}.png,{LABELS[name]}"
        for name, other in zip(LABELS, reversed(LABELS), strict=True)
    ]
    (root / "labels.csv").write_text("\n".join([header, *rows]))
    assert labels_in(root) == LABELS


def test_an_image_may_be_called_like_a_heading(root):
    shutil.copy(root / "images" / "001.png", root / "images" / "image.png")
    write(root, "image,label,Patient No.", "{name},{label},p{number}", more="image,NA,p1")
    found = nextlook.check(root)
    assert (found.images, found.groups) == (7, 6)
    assert found.tables == "labels.csv (file: image, label: label, group: Patient No.)"


def test_a_table_keeps_split_folders_and_reports_those_that_it_omits(tmp_path):
    for name in ("train", "test", "more"):
        write_folders(tmp_path, corner_images(2, seed=ord(name[1]))[0], [name] * 2)
    with pytest.raises(UsageError, match=r"splits in .* have no labels"):
        read_data(write_folders(tmp_path / ".bare", corner_images(2)[0], ["train", "test"]))
    rows = [f"{name}/00{label}.png,{label}.0" for name in ("train", "test") for label in range(2)]
    (tmp_path / "labels.csv").write_text("\n".join(["file,label", *rows]))
    found = nextlook.check(tmp_path)
    assert found.splits == {"train": {"0": 1, "1": 1}, "test": {"0": 1, "1": 1}}
    assert [problem.path for problem in found.problems] == [f"{tmp_path}/more/00{at}.png" for at in range(2)]


def test_a_missing_file_is_not_matched_in_another_folder(root):
    shutil.move(root / "images" / "001.png", root)
    write(root, "file,label", "images/{name}.png,{label}")
    assert [problem.path for problem in nextlook.check(root).problems] == [
        "images/001.png",
        f"{root}/001.png",
    ]


def test_a_table_of_credits_does_not_replace_class_folders(tmp_path):
    write_folders(tmp_path, *corner_images(6))
    (tmp_path / "credits.csv").write_text(
        "file,licence\n" + "\n".join(f"00{at}.png,CC{at % 2}" for at in range(6))
    )
    with pytest.warns(NextlookWarning, match="class folders give the labels"):
        assert set(labels_in(tmp_path).values()) == {"dark", "light"}


@pytest.mark.parametrize("seed", range(4))
def test_three_groups_make_three_parts(seed):
    groups = ["a"] * 400 + ["b"] * 80 + ["c"] * 6
    parts = set_aside(np.arange(486), ["x", "y"] * 243, ("validation", "test"), seed, groups)
    assert sorted(map(len, parts.values())) == [6, 80, 400]


@given(st.data(), st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
def test_text_reads_back_in_each_encoding(tmp_path_factory, drawn, encoding):
    letters = "aZ7 ,;éüß€–" if encoding == "cp1252" else st.characters(categories=["L", "N", "P", "S"])
    text = "file,label\n" + ",".join(drawn.draw(st.lists(st.text(letters, min_size=1), max_size=4)))
    (path := tmp_path_factory.mktemp("text") / "labels.csv").write_bytes(text.encode(encoding))
    assume(
        encoding != "cp1252" or "\ufffd" in path.read_bytes().decode(errors="replace")
    )  # or it is UTF-8 too
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert read_text(path) == text
    assert len(caught) == (encoding == "cp1252")


def test_labels_that_differ_in_case_are_one_class_unless_they_are_short(root):
    (root / "labels.csv").write_text("file,label\n1,Crack\n2,crack\n3,crack \n10,A\n11,a\n12,CRACK")
    assert [*labels_in(root).values()] == ["crack", "crack", "crack", "A", "a", "crack"]


def test_labels_joined_by_a_semicolon_are_several_classes(root):
    write(root, "file,label", "{name},airplane;storage_tank")
    assert nextlook.check(root).classes == ["airplane", "storage_tank"]


@pytest.mark.parametrize("header", ["file,label", "file,label,split"])
def test_an_empty_label_column_is_named(root, header):
    write(root, header, "{name},,train" if "split" in header else "{name},")
    with pytest.raises(UsageError, match=r"label: label.*the label column is empty"):
        read_data(root)


def images_at(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4)).save(root / name)


@pytest.mark.parametrize("heading", ["ClassId", "sign"])
@pytest.mark.parametrize("listed", ["Train Test Meta", "Test Meta"])
def test_a_table_for_each_split_counts_beside_class_folders(tmp_path, heading, listed):
    images_at(tmp_path, "Train/0/a.png", "Train/1/b.png", "Test/c.png", "Test/d.png", "Meta/0.png")
    tables = {
        "Train": "0,Train/0/a.png\n1,Train/1/b.png",
        "Test": "1,Test/c.png\n0,Test/d.png",
        "Meta": "0,Meta/0.png",
    }
    for name in listed.split():
        (tmp_path / f"{name}.csv").write_text(f"{heading},Path\n{tables[name]}")
    with pytest.warns(NextlookWarning, match="Meta"):
        found = {split: [each.label for each in some] for split, some in read_data(tmp_path).items()}
    assert found == {"train": ["0", "1"], "test": ["1", "0"]}


@pytest.mark.parametrize(
    ("table", "own", "other"),
    [
        ("train", "train", "test"),
        ("trainLabels", "train_images", "test_images"),
        ("bees", "bees", "new"),
        ("train", "images/train", "images/test"),
    ],
)
def test_a_table_is_about_the_folder_that_it_is_named_for(tmp_path, table, own, other):
    images_at(tmp_path, f"{own}/001.png", f"{own}/002.png", *(f"{other}/{at}.png" for at in range(1, 9)))
    (tmp_path / f"{table}.csv").write_text("id,label\n1,bee\n2,fly\n3,fly")
    for data in (tmp_path, tmp_path / f"{table}.csv"):
        (examples,) = read_data(data, report=lambda *_: None).values()
        assert [each.source for each in examples] == [tmp_path / own / f"00{at}.png" for at in (1, 2)]


def test_splits_do_not_become_classes_beside_a_folder_of_tables(tmp_path):
    images_at(tmp_path, "train/1.png", "test/1.png")
    (tmp_path / "annotations").mkdir()
    with pytest.raises(UsageError, match=r"The splits in .* have no labels"):
        read_data(tmp_path)
