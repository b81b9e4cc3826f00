"""Image files as people really save them."""

import numpy as np
import pytest
import tifffile
from PIL import Image

from nextlook.data.images import image_files, read_image
from nextlook.errors import UnreadableImageError

COLOUR = np.random.default_rng(0).integers(0, 256, (6, 10, 3), dtype=np.uint8)
DEEP = np.random.default_rng(0).integers(0, 65536, (6, 10, 7), dtype=np.uint16)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, 1), (8, 3)])
def test_a_turned_photo_is_read_upright(tmp_path, orientation, turns, suffix):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(np.rot90(COLOUR, turns)).save(tmp_path / f"a.{suffix}", exif=exif)
    np.testing.assert_array_equal(read_image(tmp_path / f"a.{suffix}"), COLOUR)


@pytest.mark.parametrize(("mode", "suffix"), [("RGBA", "png"), ("P", "gif"), ("CMYK", "tif"), ("RGB", "bmp")])
def test_colour_modes_read_as_their_picture(tmp_path, mode, suffix):
    Image.fromarray(COLOUR).convert(mode, palette=Image.Palette.ADAPTIVE).save(tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(read_image(tmp_path / f"a.{suffix}"), COLOUR)


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_sixteen_bit_grey_keeps_its_depth(tmp_path, suffix):
    Image.fromarray(DEEP[..., 0]).save(tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(read_image(tmp_path / f"a.{suffix}"), DEEP[..., :1])


@pytest.mark.parametrize("pixels", [DEEP, DEEP[..., :5].astype(np.uint8), DEEP[..., :2].astype(np.float32)])
@pytest.mark.parametrize("layout", ["contig", "separate"])
def test_a_tiff_keeps_all_of_its_bands(tmp_path, pixels, layout):
    stored = pixels if layout == "contig" else np.moveaxis(pixels, -1, 0)
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="minisblack", planarconfig=layout)
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif"), pixels)


@pytest.mark.parametrize(("photometric", "extras"), [("rgb", [2]), ("minisblack", [0, 0, 2])])
def test_a_deep_tiff_drops_only_its_alpha(tmp_path, photometric, extras):
    tifffile.imwrite(tmp_path / "a.tif", DEEP[..., :4], photometric=photometric, extrasamples=extras)
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif"), DEEP[..., :3])


def test_a_damaged_file_is_refused(tmp_path):
    Image.fromarray(COLOUR).save(tmp_path / "a.png")
    for content in (b"", b"<html>", b"II*\0junk", (tmp_path / "a.png").read_bytes()[:80]):
        (tmp_path / "b.png").write_bytes(content)
        with pytest.raises(UnreadableImageError):
            read_image(tmp_path / "b.png")


def test_a_folder_yields_its_images_and_no_clutter(tmp_path):
    for name in (
        "b.JPG",
        "deep/a.png",
        "notes.txt",
        "._b.JPG",
        "Thumbs.db",
        "__MACOSX/c.png",
        ".cache/d.png",
    ):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "deep" / "circle").symlink_to(tmp_path)
    assert list(image_files(tmp_path)) == [tmp_path / "b.JPG", tmp_path / "deep/a.png"]
