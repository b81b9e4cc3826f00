"""Images are decoded once."""

import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image

import nextlook
from nextlook.data import cache, parallel, store
from nextlook.data.dataset import Example, fingerprint
from nextlook.data.readers import read_data
from nextlook.progress import quietly
from nextlook.scenes.images import open_scene

from toys import corner_images, read_image, same_weights, train_tiny, write_folders

IMAGES, NAMES = corner_images(8)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv(store.VARIABLE, str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def root(tmp_path):
    return write_folders(tmp_path / "photos", IMAGES, NAMES)


@pytest.fixture
def decodes(monkeypatch):
    found, read = [], cache.Example.open
    monkeypatch.setattr(
        cache.Example,
        "open",
        lambda each, *rest, **how: found.append(each.source) or read(each, *rest, **how),
    )
    return found


def assert_current(root, show=quietly):
    examples = read_data(root)["all"]
    decoded = cache.ImageCache(examples).decoded((12, 16), show)
    for place, example in enumerate(examples):
        np.testing.assert_array_equal(decoded.canvases[place], read_image(example.source))
        assert decoded.fingerprints[place] == fingerprint(open_scene(example.source))
    return decoded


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
    np.testing.assert_array_equal(earlier.canvases[0], IMAGES[0])  # a run under way is not disturbed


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
    monkeypatch.setenv(store.VARIABLE, str(root / ".cache"))
    assert_current(root)
    assert not (root / ".cache").exists()


def test_what_is_stale_or_long_unused_is_removed(root, folder, monkeypatch):
    assert_current(root)
    monkeypatch.setattr(store, "_TOLERATED_WASTE", 0)
    for _ in range(3):
        assert_current(write_folders(root, IMAGES, NAMES))
    assert sum(path.stat().st_size for path in folder.glob("*.shelf")) <= 2 * IMAGES.nbytes
    (folder / "mine.shelf").touch()
    for path in folder.iterdir():
        os.utime(path, (0, 0))
    cache.ImageCache(read_data(root)["all"]).decoded((3, 4), quietly)
    assert sum(path.stat().st_size for path in folder.glob("*.shelf")) == 8 * 40
    assert (folder / "mine.shelf").exists()


def test_images_that_would_not_fit_the_disk_are_refused_undecoded(root, decodes):
    with pytest.raises(nextlook.UsageError, match="cache needs at least"):
        cache.ImageCache(read_data(root)["all"]).decoded((10**8, 10**8), quietly)
    assert not decodes


def test_mixed_types_and_channels_stack_on_one_scale():
    grey = IMAGES[0][..., :1]
    sources = [grey, grey.repeat(3, -1), grey.astype(np.uint16) * 257, grey / 255, IMAGES[1]]
    canvases = cache.ImageCache([Example(each, "a") for each in sources]).decoded((12, 16), quietly).canvases
    stacked = canvases.stacked(np.arange(5), 3, canvases.white).numpy()
    np.testing.assert_allclose(stacked / 257, [*[sources[1]] * 4, IMAGES[1]], rtol=1e-6)


def test_statistics_are_those_of_all_the_pixels(monkeypatch):
    monkeypatch.setattr("nextlook.data.canvases._STATISTICS_CHUNK", 1700)
    canvases = cache.ImageCache([Example(each, "a") for each in IMAGES]).decoded((12, 16), quietly).canvases
    fitted = canvases.preprocessing(3, 255)
    np.testing.assert_allclose(fitted.mean, IMAGES.mean(axis=(0, 1, 2)), rtol=1e-6)
    np.testing.assert_allclose(fitted.deviation, IMAGES.std(axis=(0, 1, 2)), rtol=1e-6)


def test_work_runs_side_by_side_and_returns_in_order(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    both = threading.Barrier(2, timeout=30)
    assert list(parallel.in_parallel(lambda item: (both.wait(), item)[1], range(10))) == list(range(10))
