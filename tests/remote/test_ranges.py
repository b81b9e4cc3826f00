"""Scenes from a web server: what is fetched, what is cached, and how it fails."""

import os
import threading
import time
import traceback
from base64 import b64encode
from datetime import timedelta

import numpy as np
import pytest
import rasterio
import tifffile
import zarr
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image
from rasterio.shutil import copy as gdal_copy

from nextlook import Box
from nextlook.cache import LIMIT, cache_folder, cache_size, clear_cache
from nextlook.errors import FetchError
from nextlook.remote import pieces, requests
from nextlook.remote.urls import located
from nextlook.scenes.images import open_scene
from nextlook.scenes.views import rescaled

PIXELS = np.random.default_rng(0).integers(0, 256, (512, 640, 3), np.uint8)
READS = [(0, Box(100, 120, 64, 64)), (0, Box(400, 500, 30, 90)), (1, Box(0, 0, 64, 64)), (2, Box(9, 9, 9, 9))]
SIGNED = "?X-Amz-Signature=hush"
WORLD = "0.5\n0\n0\n-0.5\n500000.25\n4000000.25\n"


def slide(root, pixels=PIXELS):
    with tifffile.TiffWriter(root / "a.tif", ome=True) as tiff:
        size = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
        tiff.write(pixels, tile=(64, 64), subifds=1, metadata=size)
        tiff.write(pixels[::2, ::2], tile=(64, 64), subfiletype=1)
    return "a.tif"


def cog(root):
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(0.5, 0, 5e5, 0, -0.5, 4e6)}
    with rasterio.open(root / "b.tif", "w", "GTiff", 640, 512, 3, dtype="uint8", **place) as file:
        file.write(np.moveaxis(PIXELS, -1, 0))
        file.write_mask(PIXELS[..., 0] > 9)
    gdal_copy(root / "b.tif", root / "a.tif", driver="COG", blocksize=128, compress="deflate")
    return "a.tif"


def with_sidecars(root, name="a.tif"):
    if name == "a.tif":
        tifffile.imwrite(root / name, PIXELS, tile=(64, 64), metadata=None)
        tifffile.imwrite(root / "a.tif.ovr", PIXELS[::2, ::2], tile=(64, 64), metadata=None)
    else:
        Image.fromarray(PIXELS).save(root / name)
    tifffile.imwrite(root / f"{name}.msk", 255 * np.uint8(PIXELS[..., 0] > 9), tile=(64, 64), metadata=None)
    (root / "a.wld").write_text(WORLD)
    (root / "a.prj").write_text(rasterio.CRS.from_epsg(32633).to_wkt())
    return name


def png(root):
    return with_sidecars(root, "a.png")


def strips(root):
    tifffile.imwrite(root / "a b+é.tif", PIXELS, rowsperstrip=16)
    return "a b+é.tif"


def ome_zarr(root, version=2, name="a.zarr", **layout):
    scales = [{"axes": [{"name": each} for each in "cyx"], "datasets": [{"path": "0"}, {"path": "1"}]}]
    stated = {"multiscales": scales}
    group = zarr.create_group(
        root / name, zarr_format=version, attributes={"ome": stated} if layout else stated
    )
    for level in range(2):
        values = np.moveaxis(PIXELS[:: 1 << level, :: 1 << level], -1, 0).copy()
        values[:, :128, :128] = 0  # a chunk that is never written
        group.create_array(str(level), data=values, chunks=(3, 128, 128), **layout)
    return name


def sharded(root):
    return ome_zarr(root, 3, "unmarked", shards=(3, 256, 256))


def assert_same(scene, local):
    assert (scene.shape, scene.notes, scene.pixel_size) == (local.shape, local.notes, local.pixel_size)
    assert (scene.georeference, scene.tiling(1)) == (local.georeference, local.tiling(1))
    for pixels, read in zip(scene.read_many(READS), READS, strict=True):
        np.testing.assert_array_equal(pixels, local.read(*read))


@pytest.mark.parametrize("write", [slide, cog, with_sidecars, png, strips, ome_zarr, sharded])
def test_a_url_gives_its_local_copys_scene_and_no_byte_is_sent_twice(write, server):
    local = open_scene(server.root / (name := write(server.root)))
    assert bool(local.georeference) == (write in (cog, with_sidecars, png))
    assert_same(scene := open_scene(f"{server.url}/{name}"), local)
    assert scene.traffic.bytes == server.bytes_sent > 0
    assert not local.is_lazy or server.bytes_sent < 0.6 * 1.25 * PIXELS.nbytes
    np.testing.assert_array_equal(scene.read(), local.read())
    assert not server.sent_twice()
    server.sent.clear()
    pieces._shared.cache_clear()  # as in another process
    assert_same(again := open_scene(f"{server.url}/{name}"), local)
    assert again.traffic.bytes == server.bytes_sent == 0


@pytest.mark.parametrize("factor", [1, 0.5])
def test_just_the_tiles_of_the_reads_are_fetched_and_all_at_once(server, factor):
    scene = rescaled(open_scene(f"{server.url}/{slide(server.root)}"), factor)
    server.sent.clear()
    side, together = int(64 * factor), threading.Barrier(3, timeout=5)
    server.fault = lambda request: [None, None, None][together.wait()]
    scene.read_many((0, Box(row * side, side, side, 2 * side)) for row in (2, 4, 6))
    assert [each.length for each in server.sent] == [2 * 64 * 64 * 3] * 3


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=15)
@given(st.lists(st.lists(st.tuples(st.integers(0, 5000), st.integers(0, 700)), max_size=6), max_size=4))
def test_any_overlapping_ranges_come_right_and_once(server, rounds):
    clear_cache()
    (server.root / "a").write_bytes(content := np.random.default_rng().bytes(5000))
    pieces._shared.cache_clear()
    server.sent.clear()
    file = located(f"{server.url}/a").ranges()
    for spans in rounds:
        file.want((start, start + length) for start, length in spans)
    for start, length in (span for spans in rounds for span in spans):
        assert file.fetch(start, start + length) == content[start : start + length]
    assert not server.sent_twice()


@pytest.mark.parametrize("gigabytes", [0, 0.0005])
def test_the_cache_keeps_its_limit_and_still_nothing_is_sent_twice(server, monkeypatch, gigabytes):
    monkeypatch.setenv(LIMIT, str(gigabytes))
    for number in range(3):
        (server.root / slide(server.root)).rename(server.root / f"{number}.tif")
        scene = open_scene(f"{server.url}/{number}.tif")
        scene.read_many(READS)
        np.testing.assert_array_equal(scene.read(), PIXELS)
        assert 0.1 * gigabytes <= cache_size()[1] / 1e9 <= gigabytes
    assert not server.sent_twice()


@pytest.mark.parametrize("has_etags", [True, False])
def test_the_cache_never_gives_an_earlier_version(server, has_etags):
    server.has_etags = has_etags
    for pixels in (PIXELS, 255 - PIXELS):
        slide(server.root, pixels)
        os.utime(server.root / "a.tif", ns=(0, int(pixels[0, 0, 0])))  # within one second
        np.testing.assert_array_equal(open_scene(f"{server.url}/a.tif").read(), pixels)


@pytest.mark.parametrize(
    "damage", [lambda log: log[:-99], lambda log: log[:50_000] + bytes(9) + log[50_009:], bytes.upper]
)
def test_a_damaged_cache_only_costs_a_new_fetch(server, damage):
    open_scene(url := f"{server.url}/{slide(server.root)}").read()
    (log,) = cache_folder().iterdir()
    log.write_bytes(damage(log.read_bytes()))
    pieces._shared.cache_clear()
    np.testing.assert_array_equal(open_scene(url).read(), PIXELS)


@pytest.mark.parametrize("fault", [429, 500, 503, "drop", "cut", "stall", "move"])
def test_passing_faults_are_retried_and_the_count_stays_right(server, monkeypatch, fault):
    monkeypatch.setattr(requests, "SILENCE", timedelta(seconds=0.2))
    faults = iter([fault, None, fault])
    server.fault = lambda request: next(faults, None)
    scene = open_scene(f"{server.url}/{slide(server.root)}{SIGNED}")
    np.testing.assert_array_equal(scene.read(), PIXELS)
    assert (scene.traffic.bytes, [*faults]) == (server.bytes_sent, [])


def refusal(url, read=lambda scene: None):
    with pytest.raises(FetchError) as caught:
        read(open_scene(url))
    assert "hush" not in "".join(traceback.format_exception(caught.value, limit=0))
    return str(caught.value)


@pytest.mark.parametrize("query", ["", SIGNED])
def test_each_lasting_fault_has_its_own_error(server, query):
    url = f"{server.url}/{slide(server.root)}{query}"
    (server.root / "empty.tif").touch()
    assert "no such file" in refusal(f"{server.url}/b.tif{query}")
    assert "no OME-Zarr" in refusal(f"{server.url}/b.zarr{query}")
    assert "is empty" in refusal(f"{server.url}/empty.tif{query}")
    server.has_ranges = False
    assert "does not send ranges" in refusal(url)
    server.has_ranges = True
    open_scene(url).read()  # what is cached must not outlast the link
    for fault, words in (
        (403, "may have expired"),
        (503, "keeps answering HTTP 503"),
        ("drop", "breaking off"),
    ):
        server.fault = lambda request, fault=fault: fault
        assert words in refusal(url)


def test_a_plain_image_needs_no_ranges_and_a_folder_is_refused(server):
    Image.fromarray(PIXELS).save(server.root / "a.png")
    server.has_ranges = False
    np.testing.assert_array_equal(open_scene(f"{server.url}/a.png{SIGNED}").read(), PIXELS)
    assert len(server.sent) == 1
    assert "cannot list" in refusal(f"{server.url}/scenes/")


@pytest.mark.parametrize("has_etags", [True, False])
@pytest.mark.parametrize(
    "change", [lambda file: os.utime(file, (9, 9)), os.unlink, lambda file: os.truncate(file, 9)]
)
def test_a_file_that_changes_midway_is_refused(server, change, has_etags):
    server.has_etags = has_etags
    url = f"{server.url}/{slide(server.root)}{SIGNED}"
    assert "changed on the server" in refusal(
        url, lambda scene: (change(server.root / "a.tif"), scene.read())
    )


def test_a_chunk_that_is_written_midway_is_refused(server):
    url = f"{server.url}/{ome_zarr(server.root)}"
    os.utime(server.root / "a.zarr/.zgroup", (9, 9))
    scene = open_scene(url)
    os.utime(server.root / "a.zarr/0/0.1.1", (time.time() + 1.5,) * 2)  # a date has whole seconds
    with pytest.raises(FetchError, match="changed on the server"):
        scene.read()


@pytest.mark.parametrize("name", ["a.tif.ovr", "a.prj"])
def test_a_sidecar_that_fails_is_not_passed_over(server, name):
    server.fault = lambda request: 503 if (request.name, request.command) == (name, "GET") else None
    assert "503" in refusal(f"{server.url}/{with_sidecars(server.root)}")


def test_a_password_and_a_query_reach_the_server_as_they_were_given(server):
    slide(server.root)
    (server.root / "x").mkdir()
    (server.root / "a.tif").rename(server.root / "x/a+.tif")
    path, login = "/x%2Fa%2B.tif?sig=a%2Fb+hush", f"Basic {b64encode(b'ann:hu/sh').decode()}"
    server.fault = lambda request: (
        None if (request.path, request.headers["Authorization"]) == (path, login) else 403
    )
    np.testing.assert_array_equal(
        open_scene(server.url.replace("//", "//ann:hu%2Fsh@") + path).read(), PIXELS
    )
    assert not any(b"hush" in each.read_bytes() for each in cache_folder().iterdir())
