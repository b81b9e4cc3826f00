"""Image files as people really save them."""

import struct
import sys
import zlib

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageOps

from nextlook.data.listing import image_files
from nextlook.errors import UnreadableImageError
from nextlook.scenes import tiff
from nextlook.scenes.images import open_scene

from toys import read_image

COLOUR = np.random.default_rng(0).integers(0, 256, (6, 10, 3), dtype=np.uint8)
DEEP = np.random.default_rng(0).integers(0, 65536, (6, 10, 7), dtype=np.uint16)


@pytest.fixture
def without_codecs(monkeypatch):
    monkeypatch.setattr(tiff, "_has_codecs", lambda: False)


@pytest.mark.parametrize("suffix", ["png", "tif", "jpg"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_turned_photo_is_read_upright(tmp_path, orientation, suffix):
    path, exif = tmp_path / f"a.{suffix}", Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(COLOUR).save(path, exif=exif)
    with path.open("rb") as file:
        expected = ImageOps.exif_transpose(Image.open(file))
    assert expected.size == ((6, 10) if orientation > 4 else (10, 6))
    np.testing.assert_array_equal(read_image(path), expected)


def test_damaged_exif_spoils_nothing(tmp_path):
    Image.fromarray(COLOUR).save(tmp_path / "a.png", exif=b"Exif\0\0junk")
    np.testing.assert_array_equal(read_image(tmp_path / "a.png"), COLOUR)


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


def test_a_deep_tiff_drops_its_alpha_but_not_the_fourth_band_of_an_array(tmp_path):
    opaque = np.dstack([DEEP[..., :3], np.full((6, 10), 65535, np.uint16)])
    for pixels, options, bands in (
        (DEEP[..., :4], {"photometric": "rgb", "metadata": None}, 3),
        (DEEP[..., :4], {"photometric": "minisblack", "extrasamples": [0, 0, 2]}, 3),
        (opaque, {"photometric": "rgb"}, 3),
        (DEEP[..., :4], {"photometric": "rgb"}, 4),
    ):
        tifffile.imwrite(tmp_path / "a.tif", pixels, **options)
        np.testing.assert_array_equal(read_image(tmp_path / "a.tif"), DEEP[..., :bands])


def test_a_thumbnail_is_not_taken_for_the_picture(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(COLOUR[:2, :5], subfiletype=1, metadata=None)
        file.write(COLOUR, metadata=None)
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif"), COLOUR)


def test_each_file_of_an_ome_set_gives_its_own_picture(tmp_path):
    images = "".join(
        f'<Image ID="Image:{at}"><Pixels ID="Pixels:{at}" DimensionOrder="XYCZT" Type="uint16" SizeX="10" '
        f'SizeY="6" SizeC="1" SizeZ="1" SizeT="1"><TiffData IFD="0" PlaneCount="1">'
        f'<UUID FileName="{at}.ome.tif">urn:uuid:{at}</UUID></TiffData></Pixels></Image>'
        for at in range(2)
    )
    for at in range(2):
        xml = f'<?xml version="1.0"?><OME UUID="urn:uuid:{at}">{images}</OME>'
        tifffile.imwrite(tmp_path / f"{at}.ome.tif", DEEP[..., at], description=xml, metadata=None)
    for at in range(2):
        np.testing.assert_array_equal(read_image(tmp_path / f"{at}.ome.tif")[..., 0], DEEP[..., at])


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


def test_a_file_is_read_by_its_content(tmp_path):
    for name in ("a.JPG", "b", "c.download"):
        Image.fromarray(COLOUR).save(tmp_path / name, "PNG")
    for name in ("d.dat", "raw.NEF"):
        Image.fromarray(COLOUR).save(tmp_path / name, "TIFF")
    files = list(image_files(tmp_path))
    np.testing.assert_array_equal(list(map(read_image, files)), [COLOUR] * 4)


@pytest.mark.parametrize("channels", [2, 3, 4])
def test_a_sixteen_bit_png_keeps_its_depth_in_any_colour(tmp_path, channels):
    pixels = DEEP[..., :channels].copy()
    if channels != 3:
        pixels[..., -1] = 65535
    imagecodecs.imwrite(tmp_path / "a.png", pixels)
    np.testing.assert_array_equal(read_image(tmp_path / "a.png"), pixels[..., : 1 if channels == 2 else 3])


@pytest.mark.parametrize("pixels", [DEEP[..., :2], DEEP[..., :4], DEEP[..., :4].astype(np.uint8)])
def test_transparency_is_laid_over_white(tmp_path, pixels):
    imagecodecs.imwrite(tmp_path / "a.png", pixels.copy())
    white = np.iinfo(pixels.dtype).max
    opacity = pixels[..., -1:] / white
    expected = pixels[..., :-1] * opacity + white * (1 - opacity)
    np.testing.assert_allclose(read_image(tmp_path / "a.png"), expected, rtol=0, atol=0.5)


@pytest.mark.parametrize("suffix", ["png", "tif", "pbm"])
def test_one_bit_is_black_and_white(tmp_path, suffix):
    Image.fromarray(COLOUR[..., 0] > 127).save(tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(read_image(tmp_path / f"a.{suffix}"), 255 * (COLOUR[..., :1] > 127))


def test_twelve_bits_fill_sixteen(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", DEEP[..., :3] >> 4, bitspersample=12)
    np.testing.assert_allclose(read_image(tmp_path / "a.tif"), DEEP[..., :3], rtol=0, atol=16)


@pytest.mark.parametrize(
    ("stored", "options", "expected"),
    [
        (DEEP[..., :5], {}, DEEP[..., :5]),
        (DEEP[:, :6], {}, DEEP[:, :6]),
        (DEEP, {"metadata": {"axes": "YXC"}}, DEEP),
        (np.moveaxis(DEEP, -1, 0), {"imagej": True, "truncate": True, "metadata": {"axes": "CYX"}}, DEEP),
        (np.moveaxis(DEEP[..., :5], -1, 0), {}, DEEP[..., :5]),
        (np.moveaxis(DEEP, -1, 0), {"ome": True, "metadata": {"axes": "CYX"}}, DEEP),
        (
            np.moveaxis(DEEP[..., :6], -1, 0).reshape(3, 2, 6, 10),
            {"imagej": True, "metadata": {"axes": "ZCYX"}},
            DEEP[..., :2],
        ),
        (np.moveaxis(DEEP, -1, 0), {"metadata": {"axes": "TYX"}}, DEEP[..., :1]),
        (DEEP[..., 0], {"photometric": "miniswhite", "byteorder": ">"}, 65535 - DEEP[..., :1]),
        (DEEP[..., 0].astype(np.int16), {"compression": "lzw"}, DEEP[..., :1].astype(np.int16)),
    ],
)
def test_a_tiff_of_science_gives_its_bands(tmp_path, stored, options, expected):
    tifffile.imwrite(tmp_path / "a.tif", stored, **options)
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif"), expected, strict=True)


@pytest.mark.usefixtures("without_codecs")
def test_a_tiff_needs_the_extra_only_where_pillow_would_lose_something(tmp_path):
    for pixels in (COLOUR, DEEP[..., :1]):
        tifffile.imwrite(tmp_path / "a.tif", pixels.squeeze(), compression="lzw", tile=(16, 16))
        np.testing.assert_array_equal(read_image(tmp_path / "a.tif"), pixels)
    for pixels in (DEEP[..., :3], DEEP):
        tifffile.imwrite(tmp_path / "a.tif", pixels, compression="lzw")
        with pytest.raises(UnreadableImageError, match="'tiff' extra"):
            read_image(tmp_path / "a.tif")


def test_heic_is_read_or_names_its_extra(tmp_path, monkeypatch):
    pillow_heif.from_pillow(Image.new("RGB", (32, 16), (200, 100, 50))).save(tmp_path / "a.heic")
    np.testing.assert_allclose(read_image(tmp_path / "a.heic"), np.full((16, 32, 3), (200, 100, 50)), atol=4)
    (tmp_path / "a.heic").write_bytes((tmp_path / "a.heic").read_bytes().replace(b"ftypheic", b"ftypmif1"))
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(UnreadableImageError, match="'heif' extra"):
        read_image(tmp_path / "a.heic")


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "gif", "bmp"])
def test_a_truncated_file_is_refused(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64, 3), dtype=np.uint8)).save(path)
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(UnreadableImageError):
        read_image(path)


def test_an_image_past_a_limit_is_refused_by_its_header(tmp_path):
    Image.fromarray(COLOUR).save(tmp_path / "a.png")
    content, header = (
        (tmp_path / "a.png").read_bytes(),
        b"IHDR" + struct.pack(">2I5B", 20_000, 20_000, 8, 2, 0, 0, 0),
    )
    (tmp_path / "a.png").write_bytes(
        content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]
    )
    tifffile.imwrite(tmp_path / "a.tif", shape=(20_000, 20_000), dtype=np.uint8)
    for source in (tmp_path / "a.png", tmp_path / "a.tif", np.zeros((2, 2, 1025))):
        with pytest.raises(UnreadableImageError, match="the limit is"):
            open_scene(source)
    assert Image.MAX_IMAGE_PIXELS is not None
