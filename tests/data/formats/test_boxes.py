"""The table of boxes."""

import numpy as np
import pytest
from PIL import Image

import nextlook
from nextlook import Box, NextlookWarning, UsageError
from nextlook.data.columns import Labelling
from nextlook.data.formats.boxes import empty_class, with_boxes
from nextlook.data.readers import read_data

from toys import write_folders

HEADER = "file,label,xmin,ymin,xmax,ymax\n"


@pytest.fixture
def boxed(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (4, 40, 60, 3), np.uint8)
    root = write_folders(tmp_path / "data", images, ["crack", "crack", "dent", "ok"])

    def read(text, encoding="utf-8"):
        (tmp_path / "boxes.csv").write_bytes(text.encode(encoding))
        return with_boxes(read_data(root), tmp_path / "boxes.csv")["all"]

    return read


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (HEADER + "crack/001.png,crack,10,5,30,25\ndent/002.png,dent,0,0,60,40\n", "utf-8"),
        (
            "Boxes, May\r\n\r\nY max;X max;Y min;X min;Filename\r\n24,5;30;5,25;10;001\r\n41;61;-1;0;002.PNG",
            "utf-16",
        ),
        (
            "image\tx1\ty1\tx2\ty2\tclass\nC:\\a\\crack\\001.png\t10.0\t5\t30\t25\t\n002.png\t0\t0\t60\t40\tdent",
            "utf-8-sig",
        ),
    ],
)
def test_a_table_reads_however_it_was_saved(boxed, text, encoding):
    examples = boxed(text, encoding)
    expected = [(), ((Box(5, 10, 20, 20), "crack"),), ((Box(0, 0, 40, 60), "dent"),), ()]
    assert [example.boxes for example in examples] == expected


def test_a_class_is_empty_only_if_it_alone_has_no_box_and_not_by_chance(boxed):
    one, both = (boxed(HEADER + "001.png,,10,5,30,25\n" + more) for more in ("", "002.png,,0,0,9,9"))
    assert [empty_class(each) for each in (one * 20, both, both * 20)] == [None, None, "ok"]


def test_boxes_that_contradict_their_image_are_named(boxed):
    with pytest.warns(NextlookWarning, match="Line 2 .* none of its own class"):
        boxed(HEADER + "001.png,dent,10,5,30,25")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("001.png,crack,10,5,62,25", "outside its image, which is 60 wide and 40 high"),
        ("001.png,crack,10,-4,30,25", "outside its image"),
        ("001.png,crack,30,5,10,25", "xmin, 30, is not below xmax, 10"),
        ("001.png,crack,0.1,0.1,0.5,0.5", "fractions"),
        ("001.png,crack,10,5,,25", "xmax is ''"),
        ('001.png,crack,10,5,"1,030",25', "xmax is '1,030'"),
        ("009.png,crack,10,5,30,25", "'009.png' is not among"),
        ("001.png,hole,10,5,30,25", "no class 'hole'"),
    ],
)
def test_a_row_that_cannot_be_right_is_named(boxed, row, message):
    with pytest.raises(UsageError, match=f"Line 3 of .*boxes.csv: .*{message}"):
        boxed(f"{HEADER}000.png,crack,1,1,9,9\n{row}\n")


@pytest.mark.parametrize(
    ("text", "message"), [("file,x,y,w,h\n001.png,1,1,5,5", "needs a header"), (HEADER, "no boxes")]
)
def test_a_table_of_another_form_is_refused(boxed, text, message):
    with pytest.raises(UsageError, match=message):
        boxed(text)


def test_boxes_belong_to_the_upright_picture(boxed, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (60, 40)).save(tmp_path / "data" / "crack" / "turned.jpg", exif=exif)
    with pytest.warns(NextlookWarning, match="drawn on the upright picture"):
        assert boxed(HEADER + "turned.jpg,crack,5,45,15,55")[2].boxes == ((Box(45, 5, 10, 10), "crack"),)
    with pytest.raises(UsageError, match=r"Line 2 .* EXIF turns it"):
        boxed(HEADER + "turned.jpg,crack,45,5,55,15")


def laid_out(root, names, boxes):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (60, 40), len(name)).save(root / name)
    (root / "found.csv").write_text(boxes)
    return root / "found.csv"


def labels_of(data, boxes, **labelling):
    splits = read_data(data, labelling=Labelling(boxes, **labelling))
    return {each.source.stem: (split, each.names) for split, some in splits.items() for each in some}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("first", "second", "splits"),
    [
        ("", "", ("all", "all")),
        ("images/", "images/", ("all", "all")),
        ("train/", "val/", ("train", "validation")),
        ("images/train/", "images/val/", ("train", "validation")),
        ("train/images/", "valid/images/", ("train", "validation")),
    ],
)
def test_a_folder_without_labels_gets_them_from_its_boxes(tmp_path, first, second, splits):
    rows = HEADER + "a.png,ship,1,1,9,9\na.png,pier,9,9,20,20\nc.png,ship,1,1,9,9\n"
    boxes = laid_out(tmp_path, [f"{first}a.png", f"{first}b.png", f"{second}c.png"], rows)
    assert labels_of(tmp_path, boxes) == {
        "a": (splits[0], ["pier", "ship"]),
        "b": (splits[0], []),
        "c": (splits[1], ["ship"]),
    }


@pytest.mark.parametrize(
    ("folder", "table", "name"),
    [
        ("images", None, "object"),
        ("seals", None, "seals"),
        ("images", "file,label\na.png,seal\nb.png,\n", "seal"),
        ("images", "file,split\na.png,train\nb.png,train\n", "object"),
    ],
)
def test_boxes_without_a_class_are_named_after_the_data(tmp_path, folder, table, name):
    boxes = laid_out(tmp_path, [f"{folder}/a.png", f"{folder}/b.png"], HEADER + "a.png,,1,1,9,9\n")
    if table:
        (tmp_path / "labels.csv").write_text(table)
    assert [names for _, names in labels_of(tmp_path, boxes).values()] == [[name], []]


def test_a_model_of_one_label_gets_the_commonest_class_or_its_empty_one(tmp_path):
    rows = HEADER + "a.png,ship,1,1,9,9\n" * 2 + "a.png,pier,9,9,20,20\n"
    boxes = laid_out(tmp_path, ["a.png", "b.png"], rows)
    found = read_data(tmp_path, labelling=Labelling(boxes, several=False, empty="sea"))["all"]
    assert [each.label for each in found] == ["ship", "sea"]


@pytest.mark.filterwarnings("error")
def test_a_table_gives_several_labels_or_none_and_a_box_must_then_say_which(tmp_path):
    boxes = laid_out(tmp_path, ["a.png", "b.png", "c.png"], HEADER + "a.png,pier,1,1,9,9\nc.png,,1,1,9,9\n")
    (table := tmp_path / "labels.csv").write_text("file,labels\na.png,ship; pier\nb.png,\nc.png,ship\n")
    assert [names for _, names in labels_of(table, boxes).values()] == [["ship", "pier"], [], ["ship"]]
    boxes.write_text(HEADER + "a.png,,1,1,9,9\n")
    with pytest.raises(UsageError, match=r"Line 2 .* needs a class, since its image has 2 labels"):
        labels_of(table, boxes)


@pytest.mark.parametrize(
    ("text", "size", "side"),
    [
        ("x\ty\tclass\tname\n20.0\t20\tcell\tmine\n40\t20\tcell\tmine\n", None, 20),  # as QuPath saves them
        ("file,x,y,label\na.png,20,20,cell\nb.png,9,9,cell\na.png,40,20,cell\n", 6, 6),
        ("id;X;Y;class\n1;20;20;cell\n2;22;20;cell\n", None, 12),
    ],
)
def test_a_point_stands_for_a_square_as_wide_as_their_spacing(tmp_path, text, size, side):
    found = nextlook.check(tmp_path / "a.png", boxes=laid_out(tmp_path, ["a.png"], text), point_size=size)
    square = {"top": 20 - side // 2, "left": 20 - side // 2, "height": side, "width": side}
    assert found.boxes[0] == {"path": str(tmp_path / "a.png"), "label": "cell", **square}
    assert (len(found.boxes), found.classes) == (2, ["cell"])
    assert "'cell' has only 2 box(es)" in found.problems[0].reason


def test_a_point_may_lie_on_any_edge(tmp_path):
    boxes = laid_out(tmp_path, ["a.png"], "")
    width, height = Image.open(tmp_path / "a.png").size
    boxes.write_text(f"file,x,y\na.png,0,0\na.png,{width},{height}\n")
    found = nextlook.check(tmp_path / "a.png", boxes=boxes, point_size=8).boxes
    assert [(each["top"], each["height"]) for each in found] == [(0, 4), (height - 4, 4)]


def test_boxes_without_a_class_show_a_models_only_one(tmp_path):
    boxes = laid_out(tmp_path, ["a.png"], HEADER + "a.png,,1,1,9,9\n")
    for task, classes, settings in (
        ("labels", ["seal"], {}),
        ("label", ["sand", "seal"], {"empty_class": 0}),
    ):
        found = read_data(tmp_path / "a.png", labelling=Labelling.of(task, classes, settings, boxes))["all"]
        assert found[0].names == ["seal"]
