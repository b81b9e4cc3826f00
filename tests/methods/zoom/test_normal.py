"""Learning from good scenes alone, from the folders to the export."""

import csv
import json
import runpy
import shutil

import numpy as np
import pytest

import nextlook
from nextlook import Box, NextlookWarning, UsageError
from nextlook.core.boxes import overlap, widened
from nextlook.data.dataset import fingerprint
from nextlook.methods.zoom.normal.method import NormalZoom
from nextlook.model.model import classifier_of
from nextlook.scenes.images import open_scene

from toys import SAVED, assert_same_trace, plates, run, same_weights, write_folders, write_parts

SMALL = {"config": {"width": 16}, "epochs": 1, "progress": False}
TINY = {"config": {"width": 4}, "epochs": 1, "progress": False}
FEW = pytest.mark.filterwarnings("ignore:To promise")


def good(count, seed=0):
    return plates(count, seed=seed)[0], ["good"] * count


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    return write_parts(tmp_path_factory.mktemp("parts") / "plate")


@pytest.fixture(scope="module")
def folder(parts):
    (config := parts.parent / "config.toml").write_text("width = 16")
    result = run("train", parts, "--out", parts.parent / "model", "--epochs", 2, "--config", config)
    assert result.exit_code == 0, result.stderr
    assert "at most 5% of new good scenes" in result.stderr
    assert "Warning" not in result.stderr
    return parts.parent / "model"


@pytest.fixture(scope="module")
def inspector(folder):
    return nextlook.load(folder)


@pytest.mark.learns
def test_eval_tells_the_kinds_apart_and_whether_the_place_is_right(inspector, parts):
    assert (inspector.method, inspector.classes) == ("zoom", ["good", "anomaly"])
    result = nextlook.evaluate(inspector, parts)
    assert {name: each.images for name, each in result.per_kind.items()} == {"missing": 4, "scratch": 4}
    scratch = result.per_kind["scratch"]
    assert (scratch.recall, scratch.auc, result.stopped.guaranteed) == (1, 1, 1)
    assert scratch.on_defect >= 0.5


@FEW
@pytest.mark.learns
def test_the_pretrained_reader_finds_a_missing_part_even_after_it_was_shown_scratches(tmp_path):
    nextlook.train(good(8), out=tmp_path, epochs=2, progress=False)
    scenes = np.concatenate([plates(8)[0], plates(1, "scratch", 8)[0]])
    model = nextlook.train((scenes, ["good"] * 8 + ["bad"]), start_from=tmp_path, epochs=1, progress=False)
    scores = [
        [model.look(each).score for each in plates(2, kind, 9)[0]] for kind in (None, "scratch", "missing")
    ]
    assert np.min(scores[1:]) > max(0, *scores[0])


@pytest.mark.learns
def test_the_commands_give_the_score_the_places_and_the_pictures(folder, parts, tmp_path):
    scene, box = parts / "test/scratch/000.png", widened(plates(1, "scratch", 2)[1][0], 24)
    answer = json.loads(run("predict", folder, scene, "--json", "--csv", tmp_path / "a.csv").stdout)
    place = answer["places"][0]
    assert (answer["label"], answer["guaranteed"], answer["score"] > 0) == ("anomaly", True, True)
    assert overlap(Box(place["y"], place["x"], 1, 1), box)
    (row,) = csv.DictReader((tmp_path / "a.csv").read_text("utf-8-sig").splitlines())
    assert float(row["score"]) == pytest.approx(answer["score"], 1e-5)
    finds = json.loads(run("find", folder, scene, "--json", "--picture", tmp_path / "f.png").stdout)
    assert [(each["top"], each["left"]) for each in finds["objects"]] == [
        (each["top"], each["left"]) for each in answer["places"]
    ]
    assert finds["counts"] == {"anomaly": {"found": len(answer["places"])}}
    assert "in all" not in run("find", folder, scene).stdout.lower()
    assert "train with --method scan" in run("find", folder, scene, "--scan").stderr
    assert "Kind of defect" in run("eval", folder, parts).stdout
    for name in ("why.png", "why.html"):
        assert run("explain", folder, scene, "--out", tmp_path / name).exit_code == 0


@pytest.mark.parametrize("value", [0, 255])
def test_a_black_or_saturated_frame_is_never_good(inspector, value):
    frame = np.full((128, 160), value, np.uint8)
    answer = inspector.predict(frame)
    assert (answer.label, answer.score, answer.places, answer.guaranteed) == (None, None, [], False)
    assert "blank" in answer.held
    assert "blank" in inspector.find(frame).held


def test_the_threshold_lies_at_the_scores_that_the_held_out_scenes_get_as_files(inspector, parts):
    held_out = classifier_of(inspector).splits["validation"]
    scenes = [each for each in map(open_scene, parts.glob("train/*/*")) if fingerprint(each) in held_out]
    assert len(scenes) == 19
    assert -2e-3 < max(inspector.look(each).score for each in scenes) < 0


def test_a_live_episode_and_the_export_answer_as_look_does(inspector, tmp_path):
    nextlook.export(inspector, tmp_path)
    runner = runpy.run_path(tmp_path / "runner.py")["Runner"](tmp_path)
    for scene in (plates(1, "scratch", 5)[0][0], plates(1, seed=6, size=(150, 131))[0][0]):
        trace, episode, answer = (
            inspector.look(scene, seed=0),
            inspector.start(*scene.shape, seed=0),
            runner.look(scene),
        )
        while not episode.done:
            episode.observe(box := episode.next(), scene[box.slices])
        assert_same_trace(trace, episode.trace, 1e-5)
        assert (answer["label"], answer["boxes"]) == (trace.label, trace.boxes)
        assert (answer["score"], answer["guaranteed"]) == (
            pytest.approx(trace.score, abs=0.01),
            trace.guaranteed,
        )
        assert [[*each.values()][:6] for each in answer["places"]] == [[*each[:6]] for each in trace.places]
    assert runner.look(0 * scene)["score"] is None


@pytest.mark.learns
def test_a_forbidden_region_is_no_anomaly_and_hides_what_is_in_it(inspector):
    (scene,), (box,) = plates(1, "scratch", 7)
    clean, hidden = plates(1, None, 7)[0][0], [widened(box, 3)]
    trace = inspector.look(scene, seed=0, forbidden=hidden)
    assert_same_trace(trace, inspector.look(clean, seed=0, forbidden=hidden))
    assert (trace.label, trace.lapsed) == ("good", ["forbidden regions"])


@FEW
def test_too_few_scenes_give_a_model_of_the_same_size_and_a_weaker_promise(tmp_path):
    with pytest.warns(NextlookWarning, match=r"1% false alarms takes 198 good scenes.* promise is 50%"):
        few = nextlook.train(good(4), out=tmp_path / "few", false_alarms=0.01, **TINY)
    assert classifier_of(few).calibration.false_alarms == 0.5
    nextlook.train(good(2), out=tmp_path / "two", **TINY)
    nextlook.train(good(30), out=tmp_path / "many", **TINY)
    sizes = [(tmp_path / name / "model.safetensors").stat().st_size for name in ("few", "two", "many")]
    assert max(sizes) - min(sizes) < 400  # the names of the scenes


@FEW
def test_groups_are_held_out_whole_and_counted_once(tmp_path):
    write_folders(tmp_path / "data", *good(36))
    rows = "".join(f"good/{at:03}.png,good,{at // 2}\n" for at in range(36))
    (tmp_path / "data/labels.csv").write_text("file,label,group\n" + rows)
    promise = classifier_of(nextlook.train(tmp_path / "data", **TINY)).calibration
    assert (promise.per, promise.images[2], promise.false_alarms) == ("group", 18, 0.1)


@pytest.mark.learns
def test_a_defect_among_the_good_scenes_is_listed_first(tmp_path):
    scenes = np.concatenate([plates(39)[0], plates(1, "scratch")[0]])
    write_folders(tmp_path / "data", scenes, ["ok"] * 40)
    (tmp_path / "config.toml").write_text("width = 16")
    flags = "--out", tmp_path / "model", "--epochs", 1, "--config", tmp_path / "config.toml"
    told = run("train", tmp_path / "data/ok", *flags).stderr
    assert "039.png" in told.split("look least so")[1].splitlines()[1]


@pytest.mark.learns
def test_defects_raise_the_scores_of_their_like(folder, inspector, parts, tmp_path):
    shutil.copytree(parts / "train", tmp_path / "more")
    write_folders(tmp_path / "more", plates(3, "scratch", 8)[0], ["scratch"] * 3)
    better = nextlook.train(tmp_path / "more", start_from=folder, epochs=1, progress=False)
    assert better.classes == inspector.classes
    assert (classifier_of(better).splits["validation"] == classifier_of(inspector).splits["validation"]).all()
    scratched = plates(4, "scratch", 9)[0]
    assert np.mean([better.look(each).score - inspector.look(each).score for each in scratched]) > 0.3
    with pytest.raises(UsageError, match="give the earlier good scenes again"):
        nextlook.train((scratched, ["scratch"] * 4), start_from=folder, **TINY | {"config": {}})


@FEW
def test_an_interrupted_run_promises_nothing_and_resumes_to_the_same_model(tmp_path, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(NormalZoom, "conclude", interrupted)
        with pytest.raises(KeyboardInterrupt):
            nextlook.train(good(6), out=tmp_path / "run", **TINY)
    assert not nextlook.load(tmp_path / "run").calibrated
    resumed = nextlook.train(good(6), out=tmp_path / "run", resume=True, **TINY)
    assert same_weights(resumed, nextlook.train(good(6), **TINY))
    assert nextlook.train(good(6), out=tmp_path / "run", resume=True, **TINY).calibrated


@FEW
@pytest.mark.learns
@pytest.mark.parametrize("method", ["scan", "downscale"])
def test_the_baselines_learn_what_is_normal_too(method):
    model = nextlook.train(good(8), method=method, **SMALL)
    assert model.look(plates(1, "scratch", 3)[0][0]).score > model.look(plates(1, None, 3)[0][0]).score


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (["nan"] * 4, {}, "Are they all good parts"),
        (["Defect"] * 4, {}, "Are they all good parts"),
        (["good"] * 4, {"method": "gain"}, "Only zoom learns from good scenes alone"),
        (["good", "bad"] * 2, {"false_alarms": 0.01}, "--false-alarms is for a model that learns from good"),
        (["good"] * 4, {"false_alarms": 5}, "false_alarms"),
    ],
)
def test_one_class_that_is_a_mistake_gets_no_model(labels, options, message):
    with pytest.raises(UsageError, match=message):
        nextlook.train((plates(4)[0], labels), epochs=1, progress=False, **options)


def test_good_scenes_under_another_name_are_not_scored_as_defects(inspector):
    with pytest.raises(UsageError, match="calls its good scenes 'good', so OK"):
        nextlook.evaluate(inspector, (plates(2)[0], ["OK", "scratch"]))


def test_a_saved_model_of_good_scenes_answers_as_it_did():
    record = json.loads((SAVED / "normal-v2/trace.json").read_text())
    trace = nextlook.load(SAVED / "normal-v2").look(plates(1, "scratch", 1)[0][0])
    assert [[*box] for box in trace.boxes] == record["boxes"]
    assert (trace.score, trace.guaranteed) == (pytest.approx(record["score"], abs=0.01), True)
