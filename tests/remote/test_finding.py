"""`find` on a web server."""

import json
import os
from itertools import count

import numpy as np
import pytest
import tifffile

import nextlook
from nextlook.core.scene import Scene
from nextlook.portable.hunting import Hunt
from nextlook.scenes.resample import block_means
from nextlook.scenes.tiles import TiledScene

from toys import SAVED, run

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::nextlook.NextlookWarning")]


@pytest.fixture(scope="module")
def finder():
    return nextlook.load(SAVED / "finder-v2")


@pytest.fixture
def url(server):
    """Of red squares on a gentle slope."""
    scene = np.zeros((1024, 1280, 3), np.uint8) + np.uint8(90 + np.arange(1024) // 50)[:, None, None]
    for top, left in 64 * np.random.default_rng(0).integers(0, 16, (14, 2)):
        scene[top + 9 : top + 39, left + 9 : left + 39] = 230, 60, 60
    with tifffile.TiffWriter(server.root / "a.tif") as tiff:
        for level in range(4):
            tiff.write(
                np.uint8(block_means(scene, level)), tile=(64, 64), subfiletype=int(level > 0), metadata=None
            )
    return f"{server.url}/a.tif?sig=hush"


def answer(finds):
    return finds.model_dump(exclude={"path", "bytes_fetched"})


@pytest.mark.parametrize("terms", [{}, {"min_gain": 0.3}, {"max_reads": 9}])
def test_the_answer_is_the_local_copys_whatever_is_cached(finder, server, url, terms):
    local, cold = finder.find(server.root / "a.tif", **terms), finder.find(url, **terms)
    assert local.objects
    assert (answer(cold), cold.bytes_fetched) == (answer(local), server.bytes_sent)
    assert not server.sent_twice()
    warm = finder.find(url, **terms)
    assert (answer(warm), warm.bytes_fetched) == (answer(local), 1)  # which confirms the link


def test_fetching_ahead_takes_no_byte_more(finder, server, url, monkeypatch, tmp_path_factory):
    monkeypatch.setattr("nextlook.portable.hunting.BATCH", 4)
    ahead = finder.find(url).bytes_fetched
    monkeypatch.setenv("NEXTLOOK_CACHE", str(tmp_path_factory.mktemp("other")))
    os.utime(server.root / "a.tif", (9, 9))
    monkeypatch.setattr(Hunt, "upcoming", lambda hunt: ())
    monkeypatch.setattr(TiledScene, "prefetch", Scene.prefetch)
    assert ahead == finder.find(url).bytes_fetched < (server.root / "a.tif").stat().st_size / 2


@pytest.mark.parametrize("words", ["expired", "changed"])
def test_a_fault_midway_gives_one_error_and_no_partial_count(finder, server, url, words):
    batches = count()

    def spoil(*_):
        if next(batches) == 1:
            server.fault = lambda request: 403 if words == "expired" else os.utime(server.root / "a.tif")

    finds = finder.find(url, progress=spoil)
    assert (finds.path, words in finds.error, finds.counts) == (f"{server.url}/a.tif", True, {})


def test_the_command_goes_on_past_a_missing_scene_and_writes_no_secret(server, url, tmp_path_factory):
    out = tmp_path_factory.mktemp("out")
    flags = "--json", "--geojson", out, "--picture", out, "--csv", out / "a.csv", "--coco", out / "a.json"
    result = run("find", SAVED / "finder-v2", f"{server.url}/b.tif?sig=hush", url, *flags)
    missing, found = map(json.loads, result.stdout.splitlines())
    assert (result.exit_code, "no such file" in missing["error"], bool(found["objects"])) == (1, True, True)
    assert len([*out.rglob("a.tif.finds.*")]) == 2
    assert "hush" not in result.output
    assert not any(b"hush" in bytes(each) + each.read_bytes() for each in out.rglob("*") if each.is_file())
