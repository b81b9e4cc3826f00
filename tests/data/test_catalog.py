"""Images are decoded once."""

import errno
import os
import shutil
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tifffile
from PIL import Image

import nextlook
from nextlook.cache import LIMIT, VARIABLE, cache_size, limit_for
from nextlook.core.boxes import Box
from nextlook.data.catalog import UNKNOWN, Catalog
from nextlook.data.dataset import Example, fingerprint
from nextlook.data.readers import read_data
from nextlook.data.stored import Form
from nextlook.progress import quietly
from nextlook.scenes.images import open_scene

from toys import corner_images, read_image, run, same_weights, train_tiny, write_folders

IMAGES, NAMES = corner_images(8)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv(VARIABLE, str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def root(tmp_path):
    return write_folders(tmp_path / "photos", IMAGES, NAMES)


@pytest.fixture
def decodes(monkeypatch):
    found, read = [], Example.open
    monkeypatch.setattr(
        Example,
        "open",
        lambda each, *rest, **how: found.append(each.source) or read(each, *rest, **how),
    )
    return found


def assert_current(root, show=quietly):
    examples = read_data(root)["all"]
    stored, facts = Catalog(examples).keep(Form((12, 16)), show=show)
    for place, example in enumerate(examples):
        np.testing.assert_array_equal(stored[place], read_image(example.source))
        assert facts.fingerprints[place] == fingerprint(open_scene(example.source))
    return stored


def test_a_second_run_decodes_nothing_and_learns_the_same(photos, data, decodes):
    before = sorted(photos.rglob("*"))
    first = train_tiny(photos, method="random", epochs=1)
    decodes.clear()
    assert same_weights(first, train_tiny(photos, method="random", epochs=1))
    assert not decodes
    assert nextlook.evaluate(first, photos).images == 30
    assert len(decodes) == 30
    assert sorted(photos.rglob("*")) == before
    assert same_weights(first, train_tiny(data, method="random", epochs=1))


def test_only_changed_and_new_files_are_decoded_again(root, decodes):
    earlier = assert_current(root)
    changed, added = root / "dark" / "000.png", root / "light" / "new.png"
    times = changed.stat()
    Image.fromarray(IMAGES[0][::-1]).save(changed)
    os.utime(changed, ns=(times.st_atime_ns, times.st_mtime_ns))
    shutil.move(root / "dark" / "002.png", added)
    decodes.clear()
    assert_current(root)
    assert decodes == [changed, added]
    np.testing.assert_array_equal(earlier[0], IMAGES[0])  # a run under way is not disturbed


@pytest.mark.parametrize("suffix", [".shelf", ".shelf-index"])
@pytest.mark.parametrize(
    "damage", [lambda content: content[:-9], lambda content: content + b"junk", lambda _: b""]
)
@pytest.mark.filterwarnings("ignore:The cache")
def test_a_damaged_cache_is_made_again(root, folder, suffix, damage):
    assert_current(root)
    for path in folder.glob(f"*{suffix}"):
        path.write_bytes(damage(path.read_bytes()))
    Image.fromarray(255 - IMAGES[0]).save(root / "dark" / "new.png")
    assert_current(root)


@pytest.mark.parametrize(("suffix", "place"), [(".shelf", 0), (".shelf", -1), (".shelf-index", 500)])
def test_one_changed_bit_is_named_and_mended(root, folder, decodes, suffix, place):
    assert_current(root)
    path = max(folder.glob("*.shelf"), key=lambda each: each.stat().st_size).with_suffix(suffix)
    content = bytearray(path.read_bytes())
    content[place] ^= 4
    path.write_bytes(content)
    with pytest.warns(nextlook.NextlookWarning, match=f"{path.stem}.shelf is damaged"):
        assert_current(root)
    decodes.clear()
    assert_current(root)
    assert not decodes


@pytest.mark.parametrize(("fault", "left"), [(KeyboardInterrupt, 3), (SystemExit, 8)])
def test_a_run_that_was_cut_short_leaves_a_sound_cache(root, decodes, fault, left):
    def stop_halfway(_, fraction):
        if fraction >= 0.5:
            raise fault

    with pytest.raises(fault):
        assert_current(root, stop_halfway)
    decodes.clear()
    assert_current(root)
    assert len(decodes) == left


def test_runs_at_once_share_one_decoding(root, decodes):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(assert_current, [root] * 3))
    assert len(decodes) == 8


def test_training_goes_on_without_a_place_for_the_cache(root, folder, monkeypatch):
    folder.touch()
    with pytest.warns(nextlook.NextlookWarning, match="Nothing is cached"):
        assert_current(root)
    monkeypatch.setenv(VARIABLE, str(root / ".cache"))
    assert_current(root)
    assert not (root / ".cache").exists()


def test_what_is_stale_or_long_unused_is_removed(root, folder, monkeypatch):
    assert_current(root)
    monkeypatch.setenv(LIMIT, str(3.5 * IMAGES.nbytes / 1e9))
    for _ in range(3):
        assert_current(write_folders(root, IMAGES, NAMES))
    assert sum(path.stat().st_size for path in folder.glob("*.shelf")) <= 2 * IMAGES.nbytes
    (folder / "mine.shelf").touch()
    for path in folder.iterdir():
        os.utime(path, (0, 0))
    Catalog(read_data(root)["all"]).keep(Form((3, 4)))
    assert sum(path.stat().st_size for path in folder.glob("*.shelf")) == 8 * 40
    assert (folder / "mine.shelf").exists()


def test_mixed_types_and_channels_stack_on_one_scale():
    grey = IMAGES[0][..., :1]
    sources = [grey, grey.repeat(3, -1), grey.astype(np.uint16) * 257, grey / 255, IMAGES[1]]
    canvases = Catalog([Example(each, "a") for each in sources]).keep(Form((12, 16)))[0]
    stacked = canvases.stacked(np.arange(5), 3, canvases.white).numpy()
    np.testing.assert_allclose(stacked / 257, [*[sources[1]] * 4, IMAGES[1]], rtol=1e-6)


def test_statistics_are_those_of_all_the_pixels(monkeypatch):
    monkeypatch.setattr("nextlook.data.stored._STATISTICS_CHUNK", 1700)
    canvases = Catalog([Example(each, "a") for each in IMAGES]).keep(Form((12, 16)))[0]
    fitted = canvases.preprocessing(3, 255)
    np.testing.assert_allclose(fitted.mean, IMAGES.mean(axis=(0, 1, 2)), rtol=1e-6)
    np.testing.assert_allclose(fitted.deviation, IMAGES.std(axis=(0, 1, 2)), rtol=1e-6)


def test_the_cache_command_measures_and_clears_only_its_own_files(photos, tmp_path, monkeypatch):
    monkeypatch.setenv("NEXTLOOK_CACHE", str(tmp_path))
    (tmp_path / "mine.shelf").write_text("kept")
    train_tiny(photos, method="random", epochs=1)
    assert "0.1 MB in 2 store(s)" in run("cache").stdout
    assert "0.0 MB in 0 store(s)" in run("cache", "--clear").stdout
    assert (tmp_path / "mine.shelf").read_text() == "kept"


def pictures(count, seed=0, dtype=np.uint8, channels=3, size=(150, 261)):
    """Smooth enough to compress to about a quarter."""
    steps = np.random.default_rng(seed).integers(0, 2, (count, *size, channels))
    return (steps.cumsum(axis=1) + np.arange(size[1])[:, None] // 4).astype(dtype)


def files_of(root, images):
    return read_data(write_folders(root, images, ["a"] * len(images)))["all"]


def limit_to(size, monkeypatch):
    monkeypatch.setenv(LIMIT, str(size / 1e9))


@pytest.mark.filterwarnings("ignore:The cache may take")
@pytest.mark.parametrize("share", [2, 0.7, 0.15, 0])
@pytest.mark.parametrize(("dtype", "channels"), [("u1", 3), ("u1", 1), ("u2", 5), ("i2", 1), ("f4", 2)])
def test_training_reads_what_inference_does_whatever_the_room(monkeypatch, share, dtype, channels):
    images, draw = pictures(3, dtype=dtype, channels=channels), np.random.default_rng(0).integers
    examples, form = [Example(each, "a") for each in images], Form(None, (3, 1))
    roomy = Catalog(examples).keep(form)[0]
    limit_to(share * images.nbytes / 4 + 3000 * bool(share), monkeypatch)
    stored = Catalog(examples).keep(form)[0]
    for place, image in enumerate(images):
        scene, reads = open_scene(image), []
        for level in draw(5, size=30).tolist():
            top, left = draw(size := scene.size_at(level)).tolist()
            reads.append((level, Box(top, left, *(1 + draw(np.subtract(size, (top, left)))).tolist())))
        for read, pixels in zip(reads, stored[place].read_many(reads), strict=True):
            np.testing.assert_allclose(pixels, scene.read(*read), atol=1e-4 if dtype == "f4" else 0.51)
            np.testing.assert_array_equal(pixels, roomy[place].read(*read), strict=True)
    assert stored.preprocessing(channels, 255) == roomy.preprocessing(channels, 255)


@pytest.mark.parametrize("form", [Form(None, (2, 0)), Form((150, 261))])
@pytest.mark.parametrize(
    ("share", "is_plain", "fits"), [(1.2, True, True), (0.6, False, True), (0.1, False, False)]
)
def test_the_cache_stays_within_its_limit(
    tmp_path, monkeypatch, decodes, recwarn, form, share, is_plain, fits
):
    examples = files_of(tmp_path / "large", images := pictures(6))
    limit_to(share * images.nbytes, monkeypatch)
    stored = Catalog(examples).keep(form)[0]
    assert 0 < cache_size()[1] <= share * images.nbytes
    assert (stored.rows["plain"] == len(form.levels)).all() == is_plain
    assert (stored.rows["plain"] == len(form.levels)).any() == fits
    assert any("decoded again" in str(each.message) for each in recwarn) != fits
    decodes.clear()
    np.testing.assert_array_equal([stored[place].read() for place in range(6)], images)
    assert bool(decodes) != fits
    if form.canvas:
        np.testing.assert_array_equal(stored.stacked(np.array([4, 0]), 3, 255), images[[4, 0]])
    limit_to(10 * images.nbytes, monkeypatch)
    stored = Catalog(examples).keep(form)[0]
    decodes.clear()
    np.testing.assert_array_equal([stored[place].read() for place in range(6)], images)
    assert not decodes


def test_the_limit_is_twice_the_largest_data_set_or_two_gigabytes(root, tmp_path, monkeypatch):
    assert_current(root)
    assert limit_for() == 2e9
    monkeypatch.setattr("nextlook.cache._LEAST_LIMIT", 0)
    large = files_of(tmp_path / "large", pictures(3))
    Catalog(large).fingerprints()
    assert_current(root)
    assert limit_for() == 2 * sum(each.source.stat().st_size for each in large)
    monkeypatch.setenv(LIMIT, "plenty")
    with pytest.raises(nextlook.UsageError, match="NEXTLOOK_CACHE_GB must be a number"):
        assert_current(root)


def test_the_least_recently_used_data_set_gives_way(tmp_path, folder, monkeypatch, decodes):
    sets = {name: files_of(tmp_path / name, pictures(2, seed)) for seed, name in enumerate("abc")}
    limit_to(limit := 2.5 * pictures(2).nbytes, monkeypatch)

    def is_decoded(name):
        for path in folder.glob("*.shelf"):  # a file system's clock can be coarse
            os.utime(path, (path.stat().st_mtime - 60,) * 2)
        decodes.clear()
        Catalog(sets[name]).keep(Form(None))
        assert cache_size()[1] <= limit
        return bool(decodes)

    assert [is_decoded(name) for name in "abacab"] == [True, True, False, True, False, True]


def test_only_what_is_asked_for_is_copied(tmp_path, folder, decodes):
    examples = files_of(tmp_path / "large", pictures(4, size=(128, 256)))
    _, facts = Catalog(examples).keep(Form(None, (4, 2)), [0, 2])
    assert sum(path.stat().st_size for path in folder.glob("*.shelf")) == 2 * 3 * (8 * 16 + 32 * 64)
    assert len(decodes) == 4
    assert facts.fingerprints.tolist() == [fingerprint(open_scene(each.source)) for each in examples]


@pytest.mark.parametrize("failing", ["fsync", "index"])
def test_a_full_disk_leaves_nothing_behind(root, folder, monkeypatch, failing):
    calls = []

    def fsync(_):
        calls.append(1)
        if len(calls) > (failing == "index"):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(nextlook.NextlookError, match="No space left"):
        assert_current(root)
    assert [path.name for path in folder.iterdir() if path.suffix != ".lock"] == []


def test_a_nearly_full_disk_lowers_the_limit(tmp_path, monkeypatch):
    examples = files_of(tmp_path / "large", images := pictures(4))
    usage = shutil.disk_usage(tmp_path)._replace(free=images.nbytes // 10)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.warns(nextlook.NextlookWarning, match="free some disk"):
        stored = Catalog(examples).keep(Form(None))[0]
    assert cache_size()[1] < usage.free
    np.testing.assert_array_equal(stored[3].read(), images[3])


@pytest.mark.filterwarnings("ignore:The cache may take")
@pytest.mark.parametrize("was_read", [False, True])
@pytest.mark.parametrize("tile", [(32, 32), None])
@pytest.mark.parametrize(
    "harm",
    [
        lambda path: path.unlink(),
        lambda path: os.truncate(path, 2000),
        lambda path: tifffile.imwrite(path, pictures(1, seed=5)[0], tile=(32, 32), description="another"),
    ],
)
def test_a_source_that_changes_during_training_is_named(tmp_path, monkeypatch, harm, tile, was_read):
    monkeypatch.setattr("nextlook.data.stored._LARGEST_COPIED", 1_000)
    (path := tmp_path / "scans" / "slide.tif").parent.mkdir()
    tifffile.imwrite(path, pictures(1)[0], tile=tile)
    scene = Catalog([Example(path, "a")]).keep(Form(None, (3,)))[0][0]
    if was_read:
        scene.read(0, Box(0, 0, 8, 8))
    harm(path)
    with pytest.raises(nextlook.NextlookError, match=r"slide\.tif (changed|vanished|can no longer be read)"):
        scene.read(0, Box(100, 200, 8, 8))


def test_scenes_and_their_boxes_are_brought_to_one_pixel_size(tmp_path):
    (root := tmp_path / "scans").mkdir()
    image, examples = pictures(1, size=(64, 96))[0], []
    for name, microns, pixels in (("fine", 1, image.repeat(2, 0).repeat(2, 1)), ("near", 2.2, image)):
        tifffile.imwrite(root / f"{name}.tif", pixels, resolution=(1e4 / microns,) * 2, resolutionunit=3)
        examples.append(Example(root / f"{name}.tif", "a", boxes=((Box(11, 20, 8, 10), "a"),)))
    scaled = Catalog(examples).at_pixel_size(2e-6)
    stored, facts = scaled.keep(Form(None))
    assert facts.sizes.tolist() == scaled.headers().sizes.tolist() == [[64, 96]] * 2
    np.testing.assert_array_equal([stored[0].read(), stored[1].read()], [image] * 2)
    assert [each.boxes[0][0] for each in scaled.examples] == [(5, 10, 5, 5), (11, 20, 8, 10)]
    assert facts.fingerprints.tolist() == [fingerprint(open_scene(each.source)) for each in examples]


def test_a_file_whose_pixels_turn_out_unfit_is_reported_though_it_was_surveyed(tmp_path):
    (path := tmp_path / "scans" / "a.tif").parent.mkdir()
    tifffile.imwrite(path, np.full((32, 32), np.inf, np.float32), tile=(16, 16))
    scenes = Catalog([Example(path, "a")])
    assert scenes.fingerprints()[0] != UNKNOWN
    _, facts = scenes.keep(Form(None))
    assert (facts.fingerprints[0], "infinity" in facts.problems[0].reason) == (UNKNOWN, True)


def test_training_takes_scenes_of_mixed_pixel_sizes_at_one(tmp_path, monkeypatch):
    for number, image in enumerate(pictures(12, size=(64, 96))):
        (folder := tmp_path / "scans" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        times = 2 if number < 4 else 1
        pixels, resolution = image.repeat(times, 0).repeat(times, 1), (5e3 * times,) * 2
        tifffile.imwrite(folder / f"{number}.tif", pixels, resolution=resolution, resolutionunit=3)
    sizes, keep = set(), Catalog.keep

    def spied(*given):
        stored, facts = keep(*given)
        sizes.update(scene.size for scene in map(stored.__getitem__, range(len(stored))))
        return stored, facts

    monkeypatch.setattr(Catalog, "keep", spied)
    with warnings.catch_warnings(action="ignore"):
        model = nextlook.train(tmp_path / "scans", method="scan", backbone="none", epochs=1, progress=False)
    assert (sizes, model._classifier.config.pixel_size) == ({(64, 96)}, pytest.approx(2e-6))
