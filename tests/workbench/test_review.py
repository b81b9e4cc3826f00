"""The queue, the counts and the figures."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nextlook
from nextlook.workbench.census import Census
from nextlook.workbench.figures import figures_of
from nextlook.workbench.marks import Mark
from nextlook.workbench.proposals import Proposals
from nextlook.workbench.review import usefulness, view_around
from nextlook.workbench.rounds import Round

from desks import TRUTH, add_saved_model


def proposals(boxes, chances, size=(4_000, 4_000)):
    order, boxes = np.argsort(-np.array(chances)), np.array(boxes, np.int64).reshape(-1, 4)
    chances = np.array(chances)[order]
    return Proposals(
        boxes[order], np.ones(len(order), np.int64), chances, int((chances > 0.5).sum()), size, None
    )


def test_the_queue_offers_each_find_once_and_none_that_is_held_out(searched):
    queue, scenes = searched.get("rounds/1/queue"), []
    assert searched.get("state")["classes"][0]["boxes"] == 0  # a proposal is no label
    while queue["items"]:
        verdict = {key: queue["items"][0][key] for key in ("scene", "index")} | {"verdict": "accept"}
        waiting, queue = queue["waiting"], searched.post("rounds/1/verdicts", verdict)
        assert (queue["waiting"] < waiting, queue["mark"]["origin"], queue["mark"]["round"]) == (
            True,
            "reviewed",
            1,
        )
        scenes.append(verdict["scene"])
    assert {*scenes} == {*scenes[:9]} == {searched.ids[name] for name in searched.free}
    assert "another tab" in searched.post("rounds/1/verdicts", verdict | {"verdict": "reject"}, 409)["error"]
    add_saved_model(searched.desk)
    assert searched.get("rounds/2/queue")["waiting"] == 0  # the verdicts hold for its finds too


def test_a_mark_settles_what_it_is_about_and_no_more():
    found = proposals([(100, 100, 40, 40), (110, 110, 6, 6), (300, 300, 40, 40)], [0.9, 0.8, 0.7])
    for fields, pending in [
        ({"kind": "rejected", "box": (98, 98, 44, 44)}, [False, True, True]),
        ({"kind": "object", "box": (98, 98, 44, 44), "label": 2}, [False, True, True]),
        ({"kind": "empty", "box": (0, 0, 200, 200)}, [False, False, True]),
        ({"kind": "done"}, [False] * 3),
        ({"kind": "label", "label": 1}, [True] * 3),
    ]:
        assert found.pending([Mark(scene=1, **fields)]).tolist() == pending


def test_doubt_is_useful_and_a_labelled_neighbourhood_is_not():
    found = proposals([(9, 9, 9, 9), (9, 99, 9, 9), (9, 199, 9, 9), (3_000, 9, 9, 9)], [0.999, 0.7, 0.1, 0.3])
    assert np.argsort(-usefulness(found, [])).tolist() == [1, 0, 2, 3]
    assert usefulness(found, [Mark(scene=1, kind="rejected", box=(500, 500, 9, 9))]).argmax() == 2


@given(
    st.tuples(*[st.integers(0, 50)] * 2, *[st.integers(1, 50)] * 2), st.integers(0, 99), st.integers(50, 300)
)
def test_a_view_holds_its_box_and_lies_in_the_scene(box, spare, side):
    size = box[0] + box[2] + spare, box[1] + box[3]
    view = np.array(view_around(nextlook.Box(*box), side + 1, size))
    assert (np.clip(view[:2], 0, box[:2]) == view[:2]).all()
    assert (np.clip(ends := view[:2] + view[2:], np.add(box[:2], box[2:]), size) == ends).all()


def survey(seed, side):
    """Objects in clusters. The model misses some, doubts some, and makes some up."""
    random = np.random.default_rng(seed)
    centres = random.uniform(100, side - 100, (side**2 // 250_000, 2))
    true = np.concatenate([each + random.uniform(-70, 70, (random.integers(1, 7), 2)) for each in centres])
    chances = random.choice([0.9, 0.3, 0], len(true), p=[0.8, 0.15, 0.05])
    false = random.uniform(20, side - 20, (len(true) // 2, 2))
    places = np.r_[true[chances > 0], false].round()
    chances = np.r_[chances[chances > 0], random.choice([0.7, 0.1], len(false), p=[0.4, 0.6])]
    return true.round(), proposals(np.c_[places - 15, np.full_like(places, 30)], chances, (side, side))


def counted(census, true, most):
    """A person's counts, in the squares that it asks for."""
    marks = []
    for _, box in census.in_order(most):
        count = int(((true >= box[:2]) & (true < np.add(box[:2], box[2:]))).all(axis=1).sum())
        marks.append(Mark(scene=1, kind="counted", box=box, label=1, count=count))
    return marks


def test_the_interval_holds_the_true_count_and_narrows_to_it():
    holds, widths = [], []
    for seed in range(20):
        true, found = survey(seed, 6_000)
        census = Census({1: found}, [1], seed)
        ends = [census.summary(counted(census, true, most))["classes"][0]["true"] for most in (15, 90)]
        holds += [each["low"] <= len(true) <= each["high"] for each in ends]
        widths.append([(each["high"] - each["low"]) / len(true) for each in ends])
    assert np.mean(holds) >= 0.9
    assert np.mean(widths, axis=0)[1] < min(0.5, np.mean(widths, axis=0)[0] / 2)
    every = counted(census, true, None)
    assert census.summary(every[:3])["classes"][0] == {"label": 1, "found": found.counted, "true": None}
    assert census.summary(every[:3])["next"]["box"] == every[3].box
    assert {*census.summary(every)["classes"][0]["true"].values()} == {len(true)}


def test_the_figures_are_evals_on_what_is_held_out_and_done(searched, squares, tmp_path):
    assert searched.get("figures")["rounds"][0]["value"] is None
    searched.add(searched.free[0], "held")
    truth = {
        name: [*TRUTH[name][1:], (nextlook.Box(0, 0, 9, 9), "red")]
        for name in (*searched.held, searched.free[0])
    }
    rows = ["file,label,top,left,height,width"]
    for name, boxes in truth.items():
        (tmp_path / "held").mkdir(exist_ok=True)
        (tmp_path / "held" / name).write_bytes((squares / name).read_bytes())
        for box, label in boxes:
            searched.add(name, "object", box, label)
            rows.append(",".join(map(str, (name, label, *box))))
        searched.add(name, "done")
    searched.box_all(searched.free[1])
    (tmp_path / "boxes.csv").write_text("\n".join(rows))
    model = nextlook.load(searched.desk.project.model_folder(1))
    found = nextlook.evaluate(model, tmp_path / "held", boxes=tmp_path / "boxes.csv", split="all").detection
    (row,) = searched.get("figures")["rounds"]
    figures = [row[key] for key in ("value", "precision", "recall", "objects")]
    assert figures == pytest.approx([found.centre_ap, found.precision, found.recall, 8])
    assert 0 < row["value"] < 1


def test_in_a_mosaic_only_what_is_both_held_out_and_done_is_scored():
    boxes = [(10, left, 20, 20) for left in (10, 110, 210, 310)]
    marks = [Mark(scene=1, kind="object", box=box, label=1) for box in boxes[:2]]
    marks += [Mark(scene=1, kind=kind, box=(0, left, 99, 200)) for kind, left in (("done", 0), ("held", 100))]
    trained = Round(id=1, began="", goal="objects", minutes=1)
    (row,) = figures_of([trained], {1: marks}, lambda _: {1: proposals(boxes[1:], [0.9] * 3)})
    assert [row[key] for key in ("trials", "objects", "precision", "recall")] == [1, 1, 1, 1]


def test_a_change_is_told_from_luck():
    boxes = [(10, left, 20, 20) for left in range(10, 200, 50)]
    own = [Mark(scene=1, kind="object", box=box, label=1) for box in boxes]
    marks = {at: [*own, Mark(scene=1, kind="held"), Mark(scene=1, kind="done")] for at in range(8)}
    recalled = {1: [1] * 8, 2: [3] * 8, 3: [4, 4, 4, 4, 2, 2, 2, 3]}
    rounds = [Round(id=at, began="", goal="objects", minutes=1) for at in recalled]
    rows = figures_of(
        rounds,
        marks,
        lambda each: {at: proposals(boxes[:most], [0.9] * most) for at, most in enumerate(recalled[each.id])},
    )
    assert [each["recall"] for each in rows] == [0.25, 0.75, 25 / 32]
    assert rows[2]["change"]["low"] < 0 < min(rows[2]["change"]["high"], rows[1]["change"]["low"])
