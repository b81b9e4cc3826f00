import json
import warnings

import numpy as np
import pytest
import tifffile
from PIL import Image

import nextlook
from nextlook import Box, NextlookWarning, UsageError
from nextlook.analysis.tallies import has_found
from nextlook.core.boxes import overlap
from nextlook.core.geometry import Geometry
from nextlook.methods.zoom.views import Marks
from nextlook.scenes.resample import block_means

from toys import PYRAMIDAL, TINY, assert_same_trace, run, spot_scenes, train_tiny, write_scenes

pytestmark = pytest.mark.filterwarnings("ignore::nextlook.NextlookWarning")

FRESH = spot_scenes(40, seed=1)
SCENE = FRESH[0][0]
CONFIG = {"levels": [2, 0], "steps": 5, "width": 24, "batch_size": 4, "places": 3, "distortion": 0.3}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("spots"), *spot_scenes(160))


@pytest.fixture(scope="module")
def zoom(files):
    return train_tiny(files[0], CONFIG, "zoom", boxes=files[1], epochs=3)


@pytest.mark.learns
def test_it_finds_the_spot_and_names_it_in_scenes_of_any_size(zoom, files, monkeypatch):
    # How sure so short a training gets is luck.
    monkeypatch.setattr(zoom._classifier.method.observer, "_stopping", (0.6, 1))
    own, random = (
        nextlook.evaluate(zoom, files[0], boxes=files[1], policy=each) for each in ("own", "random")
    )
    assert min(own.accuracy[-1], own.found) > 0.9 > 0.6 > random.found
    assert own.stopped.mean_glimpses < zoom.steps
    scenes, labels, boxes = spot_scenes(20, 224, 160, seed=2)
    traces = [zoom.look(scene, stop_early=False) for scene in scenes]
    assert np.mean([trace.label for trace in traces] == labels) >= 0.9
    assert (
        np.mean(
            [
                bool(each.evidence and overlap(each.evidence[0], box))
                for each, box in zip(traces, boxes, strict=True)
            ]
        )
        >= 0.9
    )


@pytest.mark.learns
def test_it_learns_from_labels_alone():
    model = train_tiny(spot_scenes(160)[:2], CONFIG | {"glimpse": 32, "batch_size": 8}, "zoom", epochs=10)
    assert nextlook.evaluate(model, FRESH[:2]).accuracy[-1] > 0.9


@pytest.mark.learns
@pytest.mark.parametrize("classes", [("across",) * 3 + ("none",), ("across",) + ("none",) * 3])
def test_the_pretrained_reader_learns_which_class_is_empty_and_then_needs_no_download(
    classes, tmp_path, monkeypatch, capsys
):
    scenes, labels, _ = spot_scenes(64, classes=classes)
    config = {"method": "zoom", "glimpse": 32, "steps": 5, "places": 3, "distortion": 0.3, "batch_size": 4}
    config |= {"learning_rate": 6e-4, "head_rate": 5}  # stripes are no photograph, so the trunk must move
    nextlook.train((scenes.astype(np.uint16) * 257, labels), config=config, epochs=3, out=tmp_path)
    assert "'none' seems to mean that there is nothing to find" in capsys.readouterr().err
    monkeypatch.setattr("nextlook.nn.resnet._downloaded", None)
    fresh = spot_scenes(20, seed=3, classes=("across", "none"))
    assert nextlook.evaluate(nextlook.load(tmp_path), (fresh[0].astype(np.uint16) * 257, fresh[1])).auc > 0.95


@pytest.mark.learns
def test_a_larger_empty_scene_is_no_more_suspect(tmp_path):
    files = write_scenes(tmp_path, *spot_scenes(96, classes=("across", "none")))
    model = train_tiny(files[0], CONFIG, "zoom", boxes=files[1], epochs=2)
    empty = spot_scenes(16, seed=4, classes=("none",))[0]
    mosaic = np.vstack([np.hstack(row) for row in empty.reshape(4, 4, *empty.shape[1:])])
    *tiles, whole = (model.look(scene, stop_early=False).probabilities[-1, 0] for scene in [*empty, mosaic])
    assert whole < min(0.5, np.median(tiles))


def test_ten_thousand_boxes_in_a_scene_train(tmp_path, monkeypatch):
    data, table = write_scenes(tmp_path, *spot_scenes(8))
    with table.open("a") as file:
        file.writelines(
            f"across/000.png,across,{x},{y},{x + 2},{y + 2}\n" for x in range(125) for y in range(80)
        )
    sizes, closeness = [], Marks.log_closeness
    monkeypatch.setattr(
        Marks, "log_closeness", lambda *given: sizes.append((near := closeness(*given)).numel()) or near
    )
    train_tiny({"train": data}, CONFIG, "zoom", boxes=table, epochs=1)
    assert 0 < max(sizes) < 10_000_000


def test_a_model_at_chance_says_what_would_help():
    with pytest.warns(NextlookWarning, match="no better than.*--epochs.*--boxes"):
        train_tiny((spot_scenes(160, classes=["none"])[0], np.arange(160) % 2), CONFIG, "zoom", epochs=1)


def test_shrinking_scenes_more_than_four_times_names_zoom():
    data = spot_scenes(120)[:2]
    with pytest.warns(NextlookWarning, match="shrinks these scenes 8.0 times.*zoom"):
        train_tiny(data, method="random", size=(12, 16), epochs=1)
    with warnings.catch_warnings(record=True, action="always") as caught:
        train_tiny(data, method="random", size=(24, 32), epochs=1)
    assert not [each for each in caught if "shrinks" in str(each.message)]


def test_a_trace_counts_what_was_read(zoom):
    trace = zoom.look(SCENE, stop_early=False)
    assert (trace.boxes[0], trace.area[-1]) == (Box(0, 0, 96, 128), 1)
    pixels = np.cumsum([24 * 32, *(box.height * box.width for box in trace.boxes[1:])])
    np.testing.assert_allclose(trace.pixels_read, pixels / (96 * 128))
    assert all(scores.max() >= 0 and scores.shape == (12 * 16,) for scores in trace.scores[1:])


def test_detail_finer_than_any_read_of_it_changes_nothing(zoom):
    scene = np.random.default_rng(0).integers(0, 256, (96, 128, 1), np.uint8)
    trace, shuffled = (
        zoom.look(scene, seed=0),
        scene.reshape(24, 4, 32, 4, 1)[:, ::-1].reshape(scene.shape).copy(),
    )
    for top, left, height, width in trace.boxes[1:]:  # whose corners are multiples of 4
        shuffled[top : top + height, left : left + width] = scene[top : top + height, left : left + width]
    assert (shuffled != scene).mean() > 0.5
    assert_same_trace(zoom.look(shuffled, seed=0), trace, tolerance=1e-5)


def test_a_live_episode_takes_each_box_at_its_shape_or_finer_and_resumes(zoom, tmp_path):
    calibrated = nextlook.calibrate(zoom, FRESH[:2], coverage=0.8)
    for spare in (0, 1, 2):
        episode = calibrated.start(96, 128, seed=0)
        assert episode.shape == (24, 32)
        episode.observe(episode.next(), block_means(SCENE / 255, 2 - spare))
        episode.save(tmp_path / "episode")
        episode = calibrated.resume(tmp_path / "episode")
        while not episode.done:
            assert episode.shape == episode.next()[2:]
            episode.observe(episode.next(), SCENE[episode.next().slices])
        assert_same_trace(episode.trace, calibrated.look(SCENE, seed=0), tolerance=1e-3)
        assert (episode.trace.guaranteed, episode.trace.steps) == (True, 5)
    with pytest.raises(UsageError, match="resample=True"):
        (episode := zoom.start(96, 128)).observe(episode.next(), block_means(SCENE / 255, 3))


@pytest.mark.parametrize("method", PYRAMIDAL)
def test_it_trains_in_bfloat16_to_nearly_the_same_beliefs(method):
    models = (
        train_tiny(FRESH[:2], method=method, epochs=1, precision=each) for each in ("float32", "bfloat16")
    )
    np.testing.assert_allclose(*(each.look(SCENE, seed=0).probabilities[-1] for each in models), atol=0.05)


def test_the_empty_class_may_be_any_but_a_boxed_one_and_a_model_hands_it_on(tmp_path):
    data, boxes = write_scenes(tmp_path, *spot_scenes(24, classes=("across", "down", "none")))
    train_tiny(data, {"empty_class": 2}, "zoom", epochs=1, out=tmp_path / "first")
    again = nextlook.train(data, start_from=tmp_path / "first", epochs=1, progress=False)
    boxed = train_tiny(data, method="zoom", boxes=boxes, epochs=1)
    assert again._classifier.method.tally.has_evidence.tolist() == [1, 1, 0]
    assert boxed._classifier.method.tally.has_evidence[:2].all()


def test_an_empty_class_that_does_not_exist_is_refused():
    with pytest.raises(nextlook.UsageError, match="'empty_class' must be"):
        train_tiny(FRESH[:2], {"empty_class": 2}, "zoom")


def test_a_forbidden_region_is_concealed_in_the_overview_and_touched_by_no_patch(zoom):
    region, changed = FRESH[2][0], SCENE.copy()
    changed[region.slices] = 255
    trace = zoom.look(SCENE, seed=0, forbidden=[region], stop_early=False)
    assert not any(overlap(box, region) for box in trace.boxes[1:])
    assert_same_trace(zoom.look(changed, seed=0, forbidden=[region], stop_early=False), trace)
    assert zoom.look(SCENE, forbidden=[Box(0, 0, 96, 128)], stop_early=False).stop_reason == "blocked"


def test_costs_and_failed_reads_steer_it(zoom):
    free, dear = (zoom.look(SCENE, travel_cost=cost, stop_early=False) for cost in (0, 1))
    assert dear.score_unit == "nats per cost"
    assert (dear.cost, free.cost) == (pytest.approx(5 + dear.travel), 5)
    episode = zoom.start(96, 128, stop_early=False)
    episode.observe(episode.next(), SCENE)
    episode.fail(failed := episode.next())
    assert episode.next() != failed
    assert zoom.look(SCENE, min_gain=100).steps == 1


def test_an_audit_credits_a_coarse_read_with_the_reads_under_it(files):
    model = train_tiny(files[0], CONFIG | {"levels": [3, 1, 0], "steps": 7}, "zoom", boxes=files[1], epochs=1)
    options = nextlook.EpisodeOptions(stop_early=False)
    result, total = nextlook.audit(model, FRESH[:2], options=options).chosen, 0
    for trace in (model.look(scene, options=options) for scene in FRESH[0]):
        beliefs = trace.probabilities.astype(np.float64)
        gains = (beliefs[1:] * np.diff(np.log(beliefs), axis=0)).sum(axis=1)
        total += gains @ np.where(trace.positions[1:, 0] == 0, 2, 1)  # once more in its parent
    assert result.overall.kl * result.overall.glimpses == pytest.approx(total, rel=1e-3)
    assert sum(each.glimpses for each in result.fifths) == result.overall.glimpses == 40 * 6


def test_found_means_centred_in_a_box_or_covering_half_of_it(model):
    trace = model.with_policy(lambda _: nextlook.parts.FixedPolicy([(0, 0), (0, 4), (0, 8)])).look(
        np.zeros((120, 160))
    )
    space = Geometry(height=12, width=16, glimpse=4, stride=4)
    for box, is_found in (((15, 15, 100, 100), True), ((35, 0, 10, 10), True), ((36, 0, 10, 10), False)):
        assert has_found(trace, [Box(*box)], space) == is_found


def test_tiled_files_train_from_disk_and_their_tiles_are_counted(tmp_path, monkeypatch):
    monkeypatch.setattr("nextlook.data.stored._LARGEST_COPIED", 1_000)
    scenes, labels, _ = spot_scenes(24, channels=4)
    for index, (scene, label) in enumerate(zip(scenes.astype(np.uint16) * 257, labels, strict=True)):
        (tmp_path / label).mkdir(exist_ok=True)
        with tifffile.TiffWriter(tmp_path / label / f"{index}.tif") as file:
            layout = {"tile": (16, 16), "photometric": "minisblack", "planarconfig": "contig"}
            file.write(scene, subifds=1, **layout)
            file.write(block_means(scene, 2).round().astype(np.uint16), subfiletype=1, **layout)
    model = train_tiny(tmp_path, CONFIG, "zoom", epochs=1)
    result = nextlook.evaluate(model, tmp_path)
    assert 4 < result.tiles_fetched <= 4 + 4 * 4
    assert (result.images, result.bytes_fetched) == (4, result.tiles_fetched * 16 * 16 * 4 * 2)
    tiled, whole = (model.look(each, seed=0) for each in (tmp_path / "across" / "0.tif", scenes[0]))
    assert_same_trace(tiled, whole, tolerance=1e-3)


def test_a_scene_too_large_for_the_model_is_refused_quickly(zoom):
    with pytest.raises(UsageError, match="limit is 4,194,304"):
        zoom.start(100_000, 100_000)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"stride": 4}, "no --stride"), ({"steps": 1}, "--steps 2"), ({"glimpse": 20}, "multiple of 8")],
)
def test_what_a_pyramid_lacks_is_refused(options, message):
    with pytest.raises(UsageError, match=message):
        train_tiny(FRESH[:2], method="zoom", **options)


def test_the_commands_predict_explain_and_compare(zoom, files, tmp_path):
    zoom.save(model := tmp_path / "model")
    image = files[0] / "across" / "000.png"
    printed = json.loads(run("predict", model, image, "--json").stdout)
    assert printed["evidence"] == [box._asdict() for box in zoom.look(image).evidence]
    assert len(printed["pixels_read"]) == len(printed["boxes"])
    for name in ("why.png", "why.gif", "why.html"):
        assert run("explain", model, image, "--out", tmp_path / name).exit_code == 0
    assert Image.open(tmp_path / "why.png").width == 1320
    (config := tmp_path / "tiny.json").write_text(
        json.dumps({name: TINY[name] for name in ("zoom", "scan", "downscale")})
    )
    flags = (
        "--methods",
        "zoom,scan,downscale",
        "--boxes",
        files[1],
        "--config",
        config,
        "--epochs",
        1,
        "--limit",
        4,
    )
    assert run("compare", files[0], "--out", tmp_path / "out", *flags).exit_code == 0
    own, scan, downscale = json.loads((tmp_path / "out" / "results.json").read_text())["methods"]
    assert own["views"].keys() == {"train", "random", "fixed"}
    assert (scan["pixels_read"], scan["found"]) == ([1], 1)
    assert downscale["pixels_read"][-1] == pytest.approx(own["pixels_read"][-1], rel=0.1)
