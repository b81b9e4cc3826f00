"""The table of boxes."""

import numpy as np
import pytest
from PIL import Image

from nextlook import Box, NextlookWarning, UsageError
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
