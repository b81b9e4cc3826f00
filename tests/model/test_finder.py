"""`Model.find` with a trained model: on arrays, files, a live sensor and its export."""

import csv
import importlib.util
import json
from dataclasses import replace

import numpy as np
import pytest
import tifffile
from PIL import Image

import nextlook
from nextlook import Box, UsageError
from nextlook.analysis.detection import Matched, detection_of
from nextlook.core.boxes import overlap
from nextlook.model.model import model_of
from nextlook.scenes.resample import block_means

from toys import SAVED, ground, spot_scenes, train_tiny, write_scenes

pytestmark = [pytest.mark.filterwarnings("ignore::nextlook.NextlookWarning"), pytest.mark.slow]


SCENE, BOXES = ground(768, 12, seed=1000)


@pytest.fixture(scope="module")
def finder(tmp_path_factory):
    """From boxes alone, with no table of labels."""
    (folder := tmp_path_factory.mktemp("squares") / "scenes").mkdir()
    with (folder.parent / "boxes.csv").open("w", newline="") as file:
        (rows := csv.writer(file)).writerow(("file", "label", "xmin", "ymin", "xmax", "ymax"))
        for number in range(100):
            scene, boxes = ground(192, number % 4, number)
            Image.fromarray(scene).save(folder / f"{number}.png")
            rows.writerows(
                (f"{number}.png", name, x, y, x + side, y + side) for (y, x, side, _), name in boxes
            )
    config = {"width": 8, "batch_size": 4, "places": 2, "distortion": 0.5, "glimpse": 32}
    return train_tiny(folder, config, "zoom", boxes=folder.parent / "boxes.csv", epochs=8)


@pytest.mark.learns
def test_it_finds_in_a_larger_scene_what_a_scan_does_from_fewer_pixels(finder):
    finds, scanned = (finder.find(SCENE, scan=scan) for scan in (False, True))
    found = detection_of([Matched.of(finds, BOXES)])
    assert min(found.centre_ap, found.recall, found.precision) > 0.8
    assert found.ap50 > 0.6
    assert finds.pixels_read < 0.5 < 1 < scanned.pixels_read
    assert all(each.low <= scanned.counts[name].found <= each.high for name, each in finds.counts.items())
    assert nextlook.Finds.model_validate_json(finds.model_dump_json()) == finds
    assert finder.predict(ground(192, 1, 1001)[0]).labels == [ground(192, 1, 1001)[1][0][1]]


def test_nothing_unseen_leaks(finder):
    finds, changed = finder.find(SCENE, max_reads=12), SCENE.copy()
    changed[::2, ::2] += 9  # and the mean of each block stays
    changed[1::2, ::2] -= 9
    for look in finds.reads[1:]:
        changed[look.box.slices] = SCENE[look.box.slices]
    assert (changed != SCENE).mean() > 0.3
    assert finder.find(changed, max_reads=12) == finds


def test_a_forbidden_region_changes_nothing_and_makes_the_count_partial(finder):
    region, changed = BOXES[0][0], SCENE.copy()
    changed[region.slices] = 255
    finds = finder.find(SCENE, forbidden=[region])
    assert finder.find(changed, forbidden=[region]) == finds
    assert not any(overlap(look.box, region) for look in finds.reads[1:])
    ((place, cause),) = finds.unread
    assert (overlap(place, region), cause) == (region.height * region.width, "forbidden")


@pytest.mark.parametrize("is_shrunk", [False, True])
def test_a_live_episode_finds_the_same(finder, is_shrunk):
    episode = finder.start_finding(768, 768, max_reads=20)
    with pytest.raises(UsageError, match="resample=True"):
        episode.observe(episode.next(), SCENE[:7, :50])
    while not episode.done:
        pixels = SCENE[(box := episode.next()).slices]
        level = (box.height // episode.shape[0]).bit_length() - 1
        episode.observe(box, block_means(pixels / 255, level) if is_shrunk else pixels)
    finds = finder.find(SCENE, max_reads=20)
    np.testing.assert_allclose(
        *(sorted(one.box for one in each.objects) for each in (episode.finds, finds)), atol=1
    )
    assert episode.finds.reads[:10] == finds.reads[:10]  # later ones are near ties, which rounding settles


def test_a_failed_live_read_is_reported(finder):
    episode = finder.start_finding(768, 768, max_reads=4)
    episode.observe(episode.next(), SCENE)
    episode.fail(failed := episode.next())
    with pytest.raises(UsageError, match="not over"):
        episode.finds  # noqa: B018
    while not episode.done:
        episode.observe(episode.next(), SCENE[episode.next().slices])
    assert [box for box, _ in episode.finds.unread] == [failed]


@pytest.mark.learns
def test_a_damaged_tile_is_named_and_the_rest_is_searched(finder, tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", SCENE, tile=(128, 128), compression="zlib")
    whole = finder.find(path)
    with tifffile.TiffFile(path) as tiff, path.open("r+b") as file:
        file.seek(tiff.pages[0].dataoffsets[2 * 6 + 4])
        file.write(bytes(40))
    finds = finder.find(path)
    assert (whole.partial, finds.partial, 0 < whole.bytes_fetched <= path.stat().st_size) == (
        False,
        True,
        True,
    )
    ((place, _),) = finds.unread
    assert overlap(place, Box(256, 512, 128, 128)) == 128**2 > place.height * place.width / 4
    with tifffile.TiffFile(path) as tiff, path.open("r+b") as file:
        for offset in tiff.pages[0].dataoffsets:
            file.seek(offset)
            file.write(bytes(20))
    assert finder.find(path).error
    clear = [(box, name) for box, name in BOXES if not overlap(box, place)]
    damaged, whole = (detection_of([Matched.of(each, clear)]).recall for each in (finds, finder.find(SCENE)))
    assert damaged == whole > 0.5


@pytest.mark.learns
def test_a_scene_at_another_pixel_size_is_searched_at_the_models_and_told_in_its_own(finder, tmp_path):
    finder.save(tmp_path)
    config = (
        (tmp_path / "config.json")
        .read_text()
        .replace('"pixel_size": null,\n  "ordinary"', '"pixel_size": 1,\n  "ordinary"')
    )
    (tmp_path / "config.json").write_text(config)
    finds = nextlook.load(tmp_path).find(SCENE.repeat(3, axis=0).repeat(3, axis=1), pixel_size=1 / 3)
    own = [[3 * side for side in each.box] for each in finder.find(SCENE).objects]
    np.testing.assert_allclose([each.box for each in finds.objects], own, atol=4)


def test_a_blank_frame_is_held_and_gets_no_count(finder):
    finds = finder.find(np.zeros_like(SCENE))
    assert ("blank" in finds.held, finds.counts, finds.objects) == (True, {}, [])


def test_a_mosaic_that_is_mostly_black_is_searched_where_it_is_not(finder):
    scene = np.zeros((6_000, 4_500, 3), np.uint8)
    scene[3_072 : 3_072 + 768, 1_024 : 1_024 + 768] = SCENE
    finds = finder.find(scene, max_reads=30)
    assert (finds.held, finds.pixels_read < 0.02, finds.megapixels < 1) == (None, True, True)
    assert all(overlap(each.box, Box(3_072, 1_024, 768, 768)) for each in finds.objects)


def test_the_export_finds_and_labels_as_the_library_does(finder, tmp_path):
    sized = finder._classifier.config.model_copy(update={"pixel_size": 1})
    nextlook.export(finder := model_of(replace(finder._classifier, config=sized)), tmp_path)
    spec = importlib.util.spec_from_file_location("runner", tmp_path / "runner.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    runner, finds = module.Runner(tmp_path), finder.find(SCENE[:700, :333], seed=3)
    exported = runner.find(SCENE[:700, :333], seed=3)
    boxes = sorted(nextlook.Found(**each).box for each in exported["objects"])
    np.testing.assert_allclose(boxes, sorted(each.box for each in finds.objects), atol=1)
    assert exported["pixels_read"] == finds.pixels_read
    assert [each["high"] for each in exported["counts"].values()] == [
        each.high for each in finds.counts.values()
    ]
    gapped = np.where(np.arange(768)[:, None, None] < 256, np.nan, SCENE / 255)
    assert len(runner.find(gapped)["objects"]) == len(finder.find(gapped).objects)
    finer, terms = (
        SCENE[:400, :333].repeat(2, 0).repeat(2, 1),
        {"pixel_size": 0.5, "forbidden": [(0, 0, 99, 99)]},
    )
    exported, finds = runner.find(finer, **terms), finder.find(finer, **terms)
    boxes = sorted(nextlook.Found(**each).box for each in exported["objects"])
    np.testing.assert_allclose(boxes, sorted(each.box for each in finds.objects), atol=2)
    assert exported["pixels_read"] == finds.pixels_read
    assert runner.look(SCENE[:192, :192])["labels"] == finder.predict(SCENE[:192, :192]).labels


@pytest.mark.parametrize(
    ("folder", "cause"),
    [("v2/zoom", "labels alone"), ("v1/zoom", "earlier release"), ("v2/gain", "method is gain")],
)
def test_a_model_that_cannot_find_says_what_would_let_it(folder, cause):
    with pytest.raises(UsageError, match=f"{cause}.*--boxes"):
        (model := nextlook.load(SAVED / folder)).find(SCENE)
    assert model.findable == []


def test_a_saved_finder_finds_what_it_did():
    finds = nextlook.load(SAVED / "finder-v2").find(SCENE)
    saved = json.loads((SAVED / "finder-v2" / "finds.json").read_text())
    assert {name: each.found for name, each in finds.counts.items()} == saved["counts"]
    assert all(each.true_high >= each.found for each in finds.counts.values())
    np.testing.assert_allclose(sorted(each.box for each in finds.objects), saved["boxes"], atol=1)


def test_boxes_let_a_model_from_labels_find(tmp_path):
    scenes, boxes = write_scenes(tmp_path, *spot_scenes(12))
    train_tiny(scenes, method="zoom", epochs=1, out=tmp_path / "first")
    again = nextlook.train(scenes, start_from=tmp_path / "first", boxes=boxes, epochs=1, progress=False)
    assert again.findable == ["across", "down"]
    assert again.find(spot_scenes(1)[0][0]).counts.keys() == {"across", "down"}


def test_several_labels_teach_zoom_without_any_box():
    scenes = [ground(128, number % 3, number) for number in range(24)]
    labels = [";".join(sorted({name for _, name in boxes})) for _, boxes in scenes]
    model = train_tiny((np.array([scene for scene, _ in scenes]), labels), method="zoom", epochs=1)
    trace = model.look(scenes[0][0], stop_early=False)
    assert (model.classes, trace.probabilities.shape, model.findable) == (["blue", "red"], (4, 2), [])


@pytest.mark.parametrize("terms", [{"max_reads": 0}, {"max_reads": 2.5}, {"scan": True, "max_reads": 3}])
def test_terms_that_make_no_sense_are_refused(finder, terms):
    with pytest.raises(UsageError, match=r"max_reads|just one"):
        finder.find(SCENE, **terms)
