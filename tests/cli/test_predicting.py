"""`predict`'s table and stream, and the flags of an episode."""

import csv
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import nextlook
from nextlook.data import listing

from toys import HOSTILE_CLASSES, run, train_tiny


def test_the_table_has_a_row_for_each_image_and_names_stay_text(data, photos, tmp_path):
    model = train_tiny((data[0], HOSTILE_CLASSES * 100), method="gain", out=tmp_path / "model")
    (folder := tmp_path / "new").mkdir()
    good = shutil.copy(photos / "dark" / "000.png", folder / "b.png")
    (folder / "a.png").write_text("no image")
    assert run("predict", tmp_path / "model", folder, "--csv", tmp_path / "out.csv").exit_code == 1
    broken, row = csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines())
    trace = model.look(good, seed=0)
    assert (broken["label"], "not an image" in broken["error"]) == ("", True)
    assert (row["label"].lstrip("'"), row["reads"], row["guaranteed"]) == (trace.label, "3", "False")
    assert not row["label"].startswith("=")
    assert [float(row[f"p({name})"]) for name in model.classes] == pytest.approx(
        trace.probabilities[-1], abs=1e-6
    )
    assert json.loads(row["boxes"]) == list(map(list, trace.boxes))
    assert run("predict", tmp_path / "model", good, "--csv", tmp_path / "out.csv").exit_code == 0


def test_the_table_replaces_no_file_of_the_users(model_folder, photos, tmp_path):
    (tmp_path / "labels.csv").write_text("path,label\n")
    for out, cause in (
        (tmp_path / "labels.csv", "not a table of predictions"),
        (photos / "new.csv", "inside the images"),
    ):
        assert cause in run("predict", model_folder, photos, "--csv", out).stderr
    assert (tmp_path / "labels.csv").read_text() == "path,label\n"


def test_the_first_answer_comes_before_the_last_folder_is_listed(model_folder, photos, monkeypatch):
    events, names, look = [], listing._visible_names, nextlook.model.classifier.Classifier.look
    monkeypatch.setattr(listing, "_visible_names", lambda folder: events.append(folder.name) or names(folder))
    monkeypatch.setattr(
        "nextlook.model.classifier.Classifier.look", lambda *given: events.append("answer") or look(*given)
    )
    assert run("predict", model_folder, photos, "--steps", 1).exit_code == 0
    assert events.index("answer") < events.index("light")


@pytest.mark.parametrize("region", ["0,8,12,8", "mask", "folder"])
def test_the_flags_of_an_episode_reach_each_command(model, model_folder, photos, tmp_path, region):
    image = photos / "dark" / "000.png"
    Image.fromarray(np.tile(np.arange(16) >= 8, (12, 1))).save(tmp_path / "000_mask.png")
    forbid = {"mask": tmp_path / "000_mask.png", "folder": tmp_path}.get(region, region)
    flags = "--steps", 2, "--travel-cost", 0.5, "--read-cost", 2, "--min-gain", 0, "--forbid", forbid
    options = nextlook.EpisodeOptions(
        steps=2, travel_cost=0.5, read_cost=2, min_gain=0, forbidden=[(0, 8, 12, 8)]
    )
    trace = model.look(image, seed=0, options=options)
    assert json.loads(run("predict", model_folder, image, *flags, "--json").stdout)["boxes"] == [
        box._asdict() for box in trace.boxes
    ]
    if region != "folder":
        scored = json.loads(run("eval", model_folder, photos, *flags, "--json").stdout)
        assert scored["area"] == nextlook.evaluate(model, photos, options=options).area
    else:
        assert (
            trace.reasons[1]
            in run("explain", model_folder, image, *flags, "--out", tmp_path / "why.svg").stdout
        )
        assert b"<svg" in (tmp_path / "why.svg").read_bytes()


@pytest.mark.slow
def test_a_prediction_imports_only_what_it_needs(data, photos, tmp_path):
    train_tiny(data, method="gain", out=tmp_path)
    script = """
import sys
from nextlook.cli.main import app
app(sys.argv[1:], standalone_mode=False)
unwanted = {'scipy', 'matplotlib', 'zuko', 'tifffile', 'rich', 'torch._dynamo', 'dask'}
print(*sorted(unwanted & {*sys.modules}), '.')
"""
    printed = subprocess.check_output(
        [sys.executable, "-c", script, "predict", tmp_path, photos / "dark" / "000.png"], text=True
    )
    assert printed.splitlines()[-1] == "."


@pytest.mark.parametrize(("rival", "is_tied"), [((0, 1), False), ((0, 3), True)])
def test_a_near_tie_is_with_another_place_and_not_with_a_neighbour(data, rival, is_tied):
    trace = train_tiny(data, method="gain", stride=1).look(data[0][0], seed=0, steps=2)
    trace.scores[1][:] = 0.1
    trace.scores[1][0, 0], trace.scores[1][rival] = 1, 0.97
    assert (trace.near_ties, "near-tie" in trace.reasons[1]) == ([False, is_tied], is_tied)


@pytest.mark.parametrize(
    "flags", ["--steps 9", "--stop-at 95", "--min-gain -1", "--read-cost 0", "--limit 0", "--batch-size 0"]
)
def test_an_error_names_the_flag_that_was_typed(model_folder, photos, flags):
    assert run("eval", model_folder, photos, *flags.split()).stderr.startswith(f"Error: {flags.split()[0]} ")
