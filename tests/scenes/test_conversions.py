"""Nothing is lost in silence: nodata, ranges, bands, pages, series and magnification."""

import json
import struct
import warnings

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import nextlook
from nextlook import NextlookWarning, UsageError
from nextlook.data.dataset import Example
from nextlook.scenes import conversions
from nextlook.scenes.conversions import Decoding
from nextlook.scenes.images import open_scene
from nextlook.scenes.resample import block_means, resize

from toys import corner_images, read_image, run, train_tiny

pytestmark = pytest.mark.filterwarnings(
    "error", "ignore:.*(is no better than|There are only|too few|overlap)"
)

DEEP = np.random.default_rng(0).integers(0, 65536, (32, 40, 5), dtype=np.uint16)
BYTES = DEEP.astype(np.uint8)


def opened(path, **decoding):
    scene = open_scene(path, Decoding(**decoding))
    return scene.read(), scene.notes


def write_tiffs(root, images, labels, **options):
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        (root / label).mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(root / label / f"{number:02}.tif", image, metadata=None, **options)
    return root


def nodata_tag(value):
    return [(42113, "s", 0, str(value), True)]


@given(st.integers(1, 3), st.floats(0, 1), st.integers(0, 99))
def test_shrinking_takes_the_mean_of_the_pixels_that_have_data(level, share, seed):
    random, side = np.random.default_rng(seed), 2**level
    pixels = np.where(random.random((8, 16, 2)) < share, np.nan, random.random((8, 16, 2))).astype(np.float32)
    with warnings.catch_warnings(action="ignore"):
        expected = np.nanmean(pixels.reshape(8 // side, side, -1, side, 2), axis=(1, 3))
    np.testing.assert_allclose(block_means(pixels, level), expected, atol=1e-5)
    np.testing.assert_allclose(resize(pixels, 8 // side, 16 // side), expected, atol=1e-4)


@pytest.mark.parametrize("method", ["gain", "zoom"])
@pytest.mark.parametrize(
    ("fill", "tag", "given"), [(-9999, True, None), (np.nan, False, None), (-7, False, -7)]
)
def test_nodata_stays_out_of_the_statistics_and_the_answer(tmp_path, method, fill, tag, given):
    images, labels = corner_images(16, 32, 48, 1)
    images = images[..., 0].astype(np.float32) / 255
    images[::2, 8:12, :4] = fill
    root = write_tiffs(tmp_path, images, labels, extratags=nodata_tag(fill) * tag)
    with pytest.warns(NextlookWarning, match="7 more image.s.: pixels without data"):
        model = train_tiny(root, method=method, nodata=given, epochs=1)
    units = model._classifier.config.preprocessing
    assert (units.white, units.mean[0]) == (1, pytest.approx(0.5, abs=0.01))
    assert units.deviation[0] < 0.1
    filled = np.where(images[0] >= 0, images[0], np.float32(units.mean[0]))
    with pytest.warns(NextlookWarning, match="without data"):
        trace = model.look(root / "dark" / "00.tif", seed=0)
    np.testing.assert_allclose(trace.probabilities, model.look(filled, seed=0).probabilities, atol=1e-5)


def test_a_read_without_data_is_no_evidence(model, data):
    image = np.full((12, 16, 3), np.nan, np.float32)
    image[-1, 0] = 0.5
    with pytest.warns(NextlookWarning, match="without data"):
        traces = [model.look(image, seed=seed) for seed in range(12)]
    assert not any(trace.evidence for trace in traces)


@pytest.mark.parametrize("tile", [None, (16, 16)])
@pytest.mark.parametrize(
    "fill", [np.int16(-9999), np.int16(-32768), np.float32(-3.4e38), np.float32(9.97e36)]
)
def test_an_untagged_fill_value_is_left_out(tmp_path, fill, tile):
    tifffile.imwrite(tmp_path / "a.tif", stored := np.array([[3, fill], [4, -5]], fill.dtype), tile=tile)
    pixels, notes = opened(tmp_path / "a.tif")
    np.testing.assert_array_equal(pixels[..., 0], [[3, np.nan], [4, -5]])
    assert notes == {conversions.FILL_VALUE}
    for decoding in ({"nodata": 7}, {"as_second_release": True}):
        np.testing.assert_array_equal(opened(tmp_path / "a.tif", **decoding)[0][..., 0], stored)


def test_the_end_of_a_range_that_is_in_use_is_no_fill_value():
    scene = open_scene(np.int16([[3, -32768], [-32000, 5]]))
    assert (scene.dtype, scene.notes) == (np.int16, set())


def test_in_a_colour_only_all_bands_at_nodata_are_missing_and_old_models_see_them_as_before(tmp_path):
    pixels = np.uint8([[[0, 0, 0], [255, 0, 0]]])
    tifffile.imwrite(tmp_path / "a.tif", pixels, extratags=nodata_tag(0))
    np.testing.assert_array_equal(opened(tmp_path / "a.tif")[0], [[[np.nan] * 3, [1, 0, 0]]])
    np.testing.assert_array_equal(opened(tmp_path / "a.tif", as_first_release=True)[0], pixels)


def test_values_far_from_trainings_are_held(model, data):
    image = data[0][0]
    for other in (image.astype(np.uint16) * 16, image.astype(np.uint16), image.astype(np.int16) * 16):
        for seed in (*range(20), 4226270709):  # whose glimpses meet only the background's grain
            assert "another bit depth" in model.look(other, seed=seed).held
    assert model.look(image.astype(np.uint16) * 257, seed=0).boxes == model.look(image, seed=0).boxes


def test_mixed_depths_are_refused(tmp_path):
    images, labels = corner_images(12)
    root = write_tiffs(
        tmp_path, [each.astype(np.uint16) * 4 if at < 4 else each for at, each in enumerate(images)], labels
    )
    assert "64 times darker" in nextlook.check(root).problems[0].reason
    with pytest.raises(UsageError, match="times darker"):
        train_tiny(root, method="random", epochs=1)


def test_a_dropped_band_is_announced_by_each_command_and_an_option_keeps_it(tmp_path):
    warnings.simplefilter("always")  # so that the commands print them
    root = write_tiffs(tmp_path / "data", *corner_images(12, channels=4), photometric="rgb")
    for attempt in ("first", "cached"):
        assert "--keep alpha" in run(
            "train", root, "--out", tmp_path / attempt, "--epochs", 1, "--steps", 2
        ).stderr.replace("\n", " ")
    for command in ("predict", "eval"):
        assert "--keep alpha" in run(command, tmp_path / "first", root).stderr
    model = train_tiny(root, method="random", keep="alpha", epochs=1)
    assert model._classifier.config.preprocessing.channels == 4
    assert model.look(root / "dark" / "00.tif").steps == 3


@pytest.mark.filterwarnings("default")
def test_a_white_drawing_on_transparency_stays_visible(tmp_path):
    Image.fromarray(np.dstack([np.full((32, 40, 3), 255, np.uint8), BYTES[..., 0]])).save(tmp_path / "a.png")
    pixels, notes = opened(tmp_path / "a.png")
    np.testing.assert_array_equal(pixels, BYTES[..., [0, 0, 0]])
    assert notes == {conversions.OVER_BLACK}


def test_imagejs_lookup_table_is_only_for_display(tmp_path):
    blue = np.outer([0, 0, 1], np.arange(256) * 257).astype(np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", BYTES[..., 0], imagej=True, colormap=blue)
    np.testing.assert_array_equal(opened(tmp_path / "a.tif")[0], BYTES[..., :1])
    np.testing.assert_array_equal(
        opened(tmp_path / "a.tif", keep="lut")[0], BYTES[..., :1] * np.uint8([0, 0, 1])
    )
    tifffile.imwrite(tmp_path / "b.tif", BYTES[..., 0], colormap=blue)
    assert opened(tmp_path / "b.tif")[1] == {conversions.LUT_APPLIED}
    np.testing.assert_array_equal(opened(tmp_path / "b.tif", keep="indices")[0], BYTES[..., :1])


@pytest.mark.parametrize("suffix", ["tif", "png"])
def test_pages_are_announced_or_kept_as_bands(tmp_path, suffix):
    first, *others = (Image.fromarray(BYTES[..., page]) for page in range(5))
    first.save(path := tmp_path / f"a.{suffix}", save_all=True, append_images=others)
    assert opened(path)[1] == {conversions.FIRST_ONLY}
    pixels, notes = opened(path, keep="pages")
    np.testing.assert_array_equal(pixels, BYTES)
    assert not notes


def test_of_tiled_series_the_largest_is_read_unless_another_is_asked_for(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(BYTES[:16, :8, :3], tile=(16, 16))
        file.write(BYTES[..., :3], tile=(16, 16))
    assert (opened(tmp_path / "a.tif")[0].shape, opened(tmp_path / "a.tif")[1]) == (
        (32, 40, 3),
        {conversions.ONE_SERIES},
    )
    assert opened(tmp_path / "a.tif", series=0)[0].shape == (16, 8, 3)


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (DEEP[None], DEEP),
        (np.moveaxis(DEEP[:, :32], -1, 0)[None], DEEP[:, :32]),
        (np.stack([DEEP, DEEP // 2]), DEEP),
    ],
)
def test_an_array_with_leading_axes_keeps_its_picture_and_bands(tmp_path, stored, expected):
    tifffile.imwrite(tmp_path / "a.tif", stored)
    pixels, notes = opened(tmp_path / "a.tif")
    np.testing.assert_array_equal(pixels, expected)
    assert notes == ({conversions.FIRST_ONLY} if len(stored) > 1 else set())


def write_mmstack(path, pixels, position):
    """Micro-Manager's header and index map, and one page."""
    summary = json.dumps(
        {"MicroManagerVersion": "2", "Prefix": "set", "Frames": 1, "Positions": 2, "Slices": 1, "Channels": 1}
    ).encode()
    note, start = b'{"Position": 0}\0', 40 + len(summary) + len(summary) % 2
    data = start + 2 + 12 * 9 + 4
    height, width = pixels.shape
    tags = [
        (256, 4, 1, width),
        (257, 4, 1, height),
        (258, 3, 1, 16),
        (259, 3, 1, 1),
        (262, 3, 1, 1),
        (273, 4, 1, data),
    ]
    tags += [(278, 4, 1, height), (279, 4, 1, pixels.nbytes), (51123, 2, len(note), data + pixels.nbytes)]
    index = data + pixels.nbytes + len(note)
    header = (
        b"II*\0" + struct.pack("<9I", start, 54773648, index, 0, 0, 0, 0, 2355492, len(summary)) + summary
    )
    page = struct.pack("<H", len(tags)) + b"".join(struct.pack("<HHII", *tag) for tag in tags) + bytes(4)
    path.write_bytes(
        header.ljust(start, b" ")
        + page
        + pixels.tobytes()
        + note
        + struct.pack("<7I", 3453623, 1, 0, 0, 0, position, start)
    )


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_each_position_of_a_micro_manager_set_gives_its_own_picture(tmp_path):
    paths = [tmp_path / f"set_MMStack_Pos{at}.ome.tif" for at in range(2)]
    for at, path in enumerate(paths):
        write_mmstack(path, DEEP[..., at], at)
    assert tifffile.imread(paths[1]).shape == (2, 32, 40)  # it gathers the siblings
    np.testing.assert_array_equal(np.dstack(list(map(read_image, paths))), DEEP[..., :2])


@pytest.mark.parametrize("bits", [10, 12, 16])
def test_deep_jpeg_2000_keeps_its_white(tmp_path, bits):
    stored = DEEP[..., :3] >> (16 - bits)
    stored[0, 0] = 2**bits - 1
    (tmp_path / "a.jp2").write_bytes(
        imagecodecs.jpeg2k_encode(stored, codecformat="jp2", bitspersample=bits, reversible=True)
    )
    np.testing.assert_allclose(read_image(tmp_path / "a.jp2"), stored * (65535 / (2**bits - 1)), atol=0.51)


def test_a_fourth_band_of_jpeg_2000_is_alpha_only_if_the_file_says_so(tmp_path):
    (tmp_path / "bands.j2k").write_bytes(
        imagecodecs.jpeg2k_encode(BYTES[..., :4], codecformat="j2k", reversible=True)
    )
    np.testing.assert_array_equal(read_image(tmp_path / "bands.j2k"), BYTES[..., :4])
    Image.fromarray(BYTES[..., :4]).save(tmp_path / "alpha.jp2")
    assert opened(tmp_path / "alpha.jp2")[1] == {conversions.OVER_WHITE}


def test_another_magnification_is_held(tmp_path):
    images, labels = corner_images(12)
    root = write_tiffs(
        tmp_path / "data", images, labels, resolution=(40_000, 40_000), resolutionunit="CENTIMETER"
    )
    model = train_tiny(root, method="random", epochs=1)
    assert model.look(root / "dark" / "00.tif").steps == 3
    tifffile.imwrite(tmp_path / "b.ome.tif", images[0], metadata={"PhysicalSizeX": 0.5})
    assert "at 0.5 µm a pixel, and learned at 0.25 µm" in model.look(tmp_path / "b.ome.tif").held


@pytest.mark.parametrize("method", ["gain", "zoom", "cnn"])
@pytest.mark.parametrize("size", [(1, 3000), (3000, 2)])
def test_very_thin_images_work(tmp_path, method, size):
    images = list(np.random.default_rng(0).integers(0, 256, (8, *size), dtype=np.uint8))
    with warnings.catch_warnings(action="ignore"):
        model = nextlook.train((images, ["a", "b"] * 4), method=method, epochs=1, progress=False)
    (trace,) = nextlook.explain(model, images[0], out=tmp_path / "why.html")
    assert np.isfinite(trace.probabilities).all()


@pytest.mark.parametrize(
    ("options", "size", "most"),
    [
        ({"method": "scan", "config": {"levels": [1, 0]}}, (9000, 9000), 0),
        ({"method": "expac-pixels", "size": (600, 600)}, (8, 8), 101),
    ],
)
def test_what_is_past_a_limit_is_refused_before_the_images_are_decoded(
    tmp_path, monkeypatch, options, size, most
):
    for number in range(150):
        (folder := tmp_path / "ab"[number % 2]).mkdir(exist_ok=True)
        tifffile.imwrite(folder / f"{number}.tif", shape=size if number == 149 else (8, 8), dtype=np.uint8)
    decoded, read = [], Example.open
    monkeypatch.setattr(Example, "open", lambda *given, **how: decoded.append(1) or read(*given, **how))
    with pytest.raises(UsageError, match="limit is"):
        nextlook.train(tmp_path, epochs=1, progress=False, **options)
    assert len(decoded) <= most
