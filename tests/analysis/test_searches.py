"""`eval` and `calibrate` on boxed scenes. Most searches are scripted, so that the right figures are known."""

import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import nextlook
from nextlook import Count, Finds, Found, NextlookWarning, UsageError
from nextlook.core import pyramid
from nextlook.model.finder import Finder
from nextlook.model.model import classifier_of, model_of

from toys import run, spot_scenes, train_tiny

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::nextlook.NextlookWarning")]


def written(root, count, seed):
    """Scenes with one object each, whose first pixel holds their number."""
    (scenes, _, boxes), rows = spot_scenes(count, seed=seed, classes=["down"]), []
    (root / "images").mkdir()
    for number, (scene, (top, left, _, _)) in enumerate(zip(scenes, boxes, strict=True)):
        scene[0, 0] = number
        Image.fromarray(scene[..., 0]).save(root / f"images/{number:02}.png")
        rows.append(f"{number:02}.png,spot,{left},{top},{left + 8},{top + 8}\n")
    (root / "boxes.csv").write_text("file,label,xmin,ymin,xmax,ymax\n" + "".join(rows))
    return root / "images", root / "boxes.csv"


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    return written(tmp_path_factory.mktemp("own"), 12, 0)


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    return written(tmp_path_factory.mktemp("fresh"), 32, 1)


@pytest.fixture(scope="module")
def finder(own):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Finder, "find", lambda *_: Finds())
        with pytest.warns(NextlookWarning, match="finds only 0%") as caught:
            model = train_tiny(own[0], method="zoom", boxes=own[1], epochs=1)
    assert not [each for each in caught if "chance" in str(each.message)]
    return model


@pytest.fixture(scope="module")
def labeller(finder):
    """As if its training scenes had differed in their labels."""
    classifier = classifier_of(finder)
    return model_of(
        replace(classifier, config=classifier.config.model_copy(update={"task": {"name": "labels"}}))
    )


def scripted(patch):
    """Every fourth scene's object is only suspected, and every eighth has a false find. Gives the calls."""
    calls = []

    def find(_, scene, seed, options, *, scan, max_reads, show):
        calls.append((scan, max_reads))
        pixels = scene.read()[..., 0]
        number, (top, left) = pixels[0, 0], np.argwhere(pixels == 250)[0].tolist()
        spot = Found(label="spot", probability=0.9, top=top, left=left - 2, height=8, width=8)
        objects = [spot] * bool(number % 4) + [
            spot.model_copy(update={"top": 88, "probability": 0.6})
        ] * bool(number % 8 == 1)
        doubtful = [spot.model_copy(update={"probability": 0.2})] * (not number % 4)
        count = Count(**dict.fromkeys(("found", "estimate", "low", "high"), len(objects)))
        facts = {"counts": {"spot": count}, "pixels_read": 0.125, "megapixels": 0.01}
        return Finds(objects=objects, doubtful=doubtful, **facts)

    patch.setattr(Finder, "find", find)
    return calls


def test_a_model_from_boxes_alone_is_scored_on_its_finds(finder, fresh, tmp_path, monkeypatch):
    calls, plot = scripted(monkeypatch), tmp_path / "finds.png"
    finder.save(tmp_path / "model")
    command = "eval", tmp_path / "model", fresh[0], "--boxes", fresh[1]
    result = json.loads(run(*command, "--json", "--max-reads", 9).stdout)
    assert result["ap50"] == result["centre_ap"] == pytest.approx((76 + 25 * 32 / 36) / 101)
    assert (result["accuracy"], result["pixels_read"], set(calls)) == ([], [0.125], {(False, 9)})
    found = result["detection"]
    assert (found["recall"], found["precision"], found["count_error"]) == (24 / 32, 24 / 28, -4 / 32)
    assert [(each["image"][-6:], each["probability"]) for each in found["misses"][:2]] == [
        ("00.png", 0.2),
        ("04.png", 0.2),
    ]
    assert [each["top"] for each in found["false_finds"]] == [88] * 4
    printed = run(*command, "--scan", "--plot", plot).stdout
    assert (calls[-1], "85.7%" in printed, "ccuracy" in printed) == ((True, None), True, False)
    assert Image.open(plot).height > 800


def test_labels_are_scored_beside_finds_unless_the_scenes_are_too_large(labeller, fresh, monkeypatch):
    scripted(monkeypatch)
    result = nextlook.evaluate(labeller, fresh[0], boxes=fresh[1], limit=4)
    assert (len(result.accuracy), result.detection.scenes) == (labeller.steps, 4)
    monkeypatch.setattr(pyramid, "MAX_OVERVIEW_PIXELS", 16)
    large = nextlook.evaluate(labeller, fresh[0], boxes=fresh[1], limit=4)
    assert (large.accuracy, large.detection) == ([], result.detection)


def test_the_calibrated_counts_are_saved_and_reach_find(finder, fresh, tmp_path):
    finder.save(folder := tmp_path / "model")
    with pytest.MonkeyPatch.context() as patch:
        calls = scripted(patch)
        printed = run("calibrate", folder, fresh[0], "--boxes", fresh[1]).stdout
    assert (set(calls), "spot      28      4       8" in printed) == ({(True, None)}, True)
    with pytest.warns(NextlookWarning, match="calibrated on 2 of these"):
        found = nextlook.evaluate(nextlook.load(folder), fresh[0], boxes=fresh[1], limit=2).detection
    assert found.true_width > 0
    assert finder.find(fresh[0] / "00.png").counts["spot"].true_high is None


def test_the_calibrations_of_labels_and_of_counts_keep_each_other(labeller, fresh, monkeypatch):
    scripted(monkeypatch)
    images = [*sorted(fresh[0].iterdir())], ["spot"] * 32
    labels = nextlook.calibrate(labeller, images)
    both = nextlook.calibrate(labels, fresh[0], boxes=fresh[1])
    again = nextlook.calibrate(both, images, seed=1)
    labels, both, again = (classifier_of(each).config for each in (labels, both, again))
    assert (both.stop, again.miscounts) == (labels.stop, both.miscounts)
    assert both.miscounts["spot"].scenes == 32


@pytest.mark.parametrize("partial", [False, True])
def test_a_mosaic_calibrates_by_its_areas_unless_the_model_learned_from_it(partial, tmp_path, monkeypatch):
    for seed, name in enumerate(("own", "new")):
        scenes, _, boxes = spot_scenes(12, seed=seed, classes=["down"])
        Image.fromarray(np.hstack(scenes)[..., 0]).save(tmp_path / f"{name}.png")
        rows = [(128 * at + left, top) for at, (top, left, _, _) in enumerate(boxes)]
        for table, side in ((name, 8), (f"{name}-redrawn", 30)):
            lines = "".join(f"spot,{x},{y},{x + side},{y + 8}\n" for x, y in rows if x + side < 12 * 128)
            (tmp_path / f"{table}.csv").write_text("label,xmin,ymin,xmax,ymax\n" + lines)
    model = train_tiny(
        tmp_path / "own.png", method="zoom", boxes=tmp_path / "own.csv", epochs=1, partial=partial
    )

    def find(_, scene, *others, **how):
        spots = np.argwhere(scene.read()[..., 0] == 250)[:1].tolist()
        objects = [Found(label="spot", probability=0.9, top=y, left=x, height=4, width=4) for y, x in spots]
        return Finds(objects=objects, megapixels=0.01)

    monkeypatch.setattr(Finder, "find", find)
    calibrated = nextlook.calibrate(model, tmp_path / "new.png", boxes=tmp_path / "new.csv")
    missed = classifier_of(calibrated).config.miscounts["spot"].missed_per_hit
    assert missed.errors + missed.exposure == 12
    with pytest.raises(UsageError, match="at least 8 boxed"):
        nextlook.calibrate(model, tmp_path / "own.png", boxes=tmp_path / "own-redrawn.csv")


def test_what_cannot_be_measured_is_refused(finder, own, fresh, trained, tmp_path):
    for call, cause in (
        (lambda: nextlook.calibrate(finder, own[0], boxes=own[1]), "at least 8 boxed scenes"),
        (lambda: nextlook.calibrate(finder, fresh[0]), "Add --boxes"),
        (lambda: nextlook.calibrate(trained, fresh[0], boxes=fresh[1]), "cannot find"),
        (lambda: nextlook.evaluate(trained, fresh[0], boxes=fresh[1], scan=True), "cannot find"),
        (lambda: nextlook.evaluate(finder, fresh[0]), "needs --boxes"),
        (lambda: nextlook.evaluate(finder, fresh[0], boxes=fresh[1], mistakes=tmp_path / "a.csv"), "--plot"),
    ):
        with pytest.raises(UsageError, match=cause):
            call()
