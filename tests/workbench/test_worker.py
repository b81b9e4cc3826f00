"""What each round is taught, and what it never sees."""

import shutil
import sys

import numpy as np
import pytest
from PIL import Image

import nextlook
from nextlook import Box
from nextlook.data.formats.boxes import empty_class
from nextlook.workbench.marks import EVERYWHERE
from nextlook.workbench.rounds import trained_round
from nextlook.workbench.teaching import Syllabus

from desks import TRUTH, studio_on, work
from toys import ground

pytestmark = pytest.mark.filterwarnings("ignore::nextlook.NextlookWarning")


def lessons(api, after=None, earlier=None):
    desk = api.desk
    syllabus, proposed = Syllabus.of(desk.project, desk.library), after and desk.shelf.of(after)
    return syllabus.lessons(syllabus.goal(earlier), earlier, proposed or {}, 0)[0]


def by_name(splits):
    return {each.source.name: each for some in splits.values() for each in some}


def test_verdicts_teach_and_unreviewed_finds_are_neither_objects_nor_background(searched):
    first, second = (searched.ids[name] for name in searched.free[:2])
    given = [(first, 0, "accept"), (second, 0, "reject")]
    accepted, rejected = (
        searched.post("rounds/1/verdicts", dict(zip(("scene", "index", "verdict"), each, strict=True)))[
            "mark"
        ]
        for each in given
    )
    examples = by_name(lessons(searched, trained_round(searched.desk.project, 1)))
    one, other = (examples[name] for name in searched.free[:2])
    assert ([box for box, _ in one.boxes], one.done) == ([Box(*accepted["box"])], ())
    assert (other.boxes, other.done) == ((), (Box(*rejected["box"]),))
    finds = searched.get(f"rounds/1/scenes/{first}")["finds"]
    waiting = [each["box"] for each in finds if each["is_pending"] and each["probability"] > 0.5]
    assert [list(box) for box, _ in one.ignored] == waiting != []


def test_nothing_held_out_is_taught_nor_any_copy_of_it(squares, tmp_path):
    scenes = shutil.copytree(squares, tmp_path / "scenes")
    with studio_on(scenes, tmp_path / "project") as api:
        (held,), (partly, *_) = api.held, api.free
    shutil.copy(scenes / held, scenes / "copy.png")
    with studio_on(scenes, tmp_path / "project") as api:
        for name in (held, partly):
            api.box_all(name)
        api.add("copy.png", "object", [0, 0, 9, 9], "red")
        api.add(partly, "held", hidden := TRUTH[partly][0][0])
        examples = by_name(lessons(api))
    assert not {held, "copy.png"} & examples.keys()
    assert examples[partly].boxes == tuple(TRUTH[partly][1:])
    assert {box for box, _ in examples[partly].ignored} == {hidden}


def test_a_rejected_find_far_from_any_box_of_a_mosaic_is_always_taught(tmp_path):
    Image.fromarray(ground(768, 9, 0)[0]).save(tmp_path / "mosaic.png")
    with (
        studio_on(tmp_path / "mosaic.png", tmp_path / "project") as api,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr("nextlook.data.areas._FEWEST_UNKNOWN", 1)
        api.add("mosaic.png", "object", [10, 10, 30, 30], "red")
        api.add("mosaic.png", "rejected", [700, 650, 20, 24])
        areas = lessons(api)["train"]
    done = [np.add(box[:2], each.source.box[:2]).tolist() for each in areas for box in each.done]
    assert (done, len(areas)) == ([[700, 650]], 4)


def test_the_labels_decide_what_is_learned(fresh):
    assert "nothing to learn" in fresh.post("rounds", {}, 422)["error"]
    for name in fresh.free[:4]:
        fresh.add(name, "label", label="good")
    assert (fresh.get("plan")["goal"], {each.label for each in lessons(fresh)["train"]}) == (
        "anomalies",
        {"good"},
    )
    fresh.add(fresh.free[4], "empty")
    assert (fresh.get("plan")["goal"], by_name(lessons(fresh))[fresh.free[4]].label) == ("labels", "nothing")
    fresh.add(fresh.free[5], "object", [0, 0, 20, 20], "good")
    examples = by_name(lessons(fresh))
    assert (fresh.get("plan")["goal"], examples[fresh.free[0]].label) == ("objects", "good;")
    assert examples[fresh.free[4]].done == (EVERYWHERE,)


def test_scenes_of_a_class_that_never_has_boxes_are_empty(fresh, monkeypatch):
    for name in fresh.free[:3]:
        fresh.add(name, "label", label="ok")
    for name in fresh.free[3:]:
        fresh.add(name, "object", [0, 0, 20, 20], "crack")
    assert by_name(lessons(fresh))[fresh.free[0]].label == "ok;"  # too few to tell
    monkeypatch.setattr("nextlook.workbench.teaching.empty_class", lambda some: empty_class(some * 3))
    example = by_name(lessons(fresh))[fresh.free[0]]
    assert (example.label, example.done) == ("", (EVERYWHERE,))


def test_a_part_is_good_once_all_its_finds_are_rejected(searched):
    first, (cleared, doubted, defective, *_) = trained_round(searched.desk.project, 1), searched.free
    for name, verdict, most in ((cleared, "reject", 99), (doubted, "reject", 1), (defective, "accept", 1)):
        finds = searched.get(f"rounds/1/scenes/{searched.ids[name]}")["finds"]
        for each in [each for each in finds if each["probability"] > 0.5][:most]:
            given = {"scene": searched.ids[name], "index": each["index"], "verdict": verdict}
            searched.client.post("/api/rounds/1/verdicts", json=given)
    good = searched.add(cleared, "object", [0, 0, 4, 4], "good")["label"]  # which is no defect
    earlier = first.model_copy(update={"goal": "anomalies", "classes": {"good": good, "anomaly": 8}})
    taught = {
        name: (each.label, len(each.boxes))
        for name, each in by_name(lessons(searched, first, earlier)).items()
    }
    assert taught == {cleared: ("good", 0), defective: ("anomaly", 1)}


@pytest.mark.slow
def test_a_round_goes_on_from_the_last_and_its_labels_can_never_be_held_out(fresh):
    *done, rejected = fresh.free[:6]
    for name in done:
        fresh.box_all(name)
    fresh.add(rejected, "rejected", [0, 0, 30, 30])
    fresh.desk.project.rows("UPDATE scenes SET content = 5 * id + (id != ?)", fresh.ids[done[0]])  # spares it
    work(fresh.desk)
    second = work(fresh.desk, after=1, afresh=False)
    taught = {"object": 20, "done": 5, "rejected": 1}
    assert (second.state, second.afresh, second.taught) == ("ready", False, taught)
    weights = nextlook.load(fresh.desk.project.model_folder(2))._classifier.method.objects
    assert weights.boxes.sum() == 2 * 16
    fitted = weights.promise.clone()
    weights.assume_partial()
    assert (fitted != weights.promise).any()
    fresh.post("edits", {"changes": [{"before": fresh.marks(rejected)[0]}]})
    assert "learned" in fresh.add(rejected, "held", status=409)
    fresh.add(rejected, "held", [40, 40, 99, 99])


@pytest.mark.slow
def test_a_model_of_labels_is_reviewed_scene_by_scene(fresh):
    for at, name in enumerate([*fresh.free[:6], *fresh.held]):
        fresh.add(name, "label", label="ab"[at % 2])
    assert work(fresh.desk).goal == "labels"
    (item,) = fresh.get("rounds/1/queue")["items"]
    assert (item["scene"], item["box"]) == (fresh.ids[fresh.free[6]], None)
    given = {"scene": item["scene"], "index": 0, "verdict": "accept", "label": 3 - item["label"]}
    answer = fresh.post("rounds/1/verdicts", given)
    assert (answer["mark"]["kind"], answer["mark"]["label"], answer["waiting"]) == (
        "label",
        given["label"],
        0,
    )
    said = fresh.get(f"rounds/1/scenes/{fresh.ids[fresh.held[0]]}")["whole"]["label"]
    assert fresh.get("figures")["rounds"][0]["value"] == (said == 1)


def test_a_failure_is_told_in_words(fresh, monkeypatch):
    fresh.box_all(fresh.free[0])
    monkeypatch.setattr("nextlook.workbench.jobs._WORKER", [sys.executable, "-c", "raise SystemExit(9)"])
    fresh.post("rounds", {})
    fresh.desk.jobs._process.wait()
    assert "without a word" in fresh.get("state")["rounds"][0]["notes"][0]
    monkeypatch.setattr(
        "nextlook.workbench.worker.train",
        lambda *_, **__: nextlook.load(fresh.desk.project.folder),
    )
    work(fresh.desk)
    last = fresh.get("state")["rounds"][1]
    assert (last["state"], "not a model" in last["notes"][0], "/" in last["notes"][0]) == (
        "failed",
        True,
        False,
    )
