"""Labels last, and the user's data is left alone."""

import json
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress

import httpx2
import psutil
import pytest
from PIL import Image

import nextlook
from nextlook import UsageError
from nextlook.workbench.project import FILE, VERSION, Project

from desks import NAMES, studio_on
from toys import SAVED, run


def test_an_edit_is_whole_or_absent_and_a_stale_one_is_refused(fresh):
    name = fresh.free[0]
    box = fresh.add(name, "object", [1, 2, 30, 40], "ship")
    fresh.post("edits", {"changes": [{"before": box, "after": (moved := box | {"box": [5, 5, 30, 40]})}]})
    new = {"after": {"scene": box["scene"], "kind": "done"}}
    assert "another tab" in fresh.post("edits", {"changes": [new, {"before": box}]}, 409)["error"]
    assert fresh.marks(name) == [moved]
    assert "beyond the scene" in fresh.add(name, "object", [250, 0, 7, 7], "ship", 422)
    assert "not empty" in fresh.add(name, "empty", [0, 0, 99, 99], status=409)
    fresh.add(name, "label", label="ship")
    assert "another tab" in fresh.add(name, "label", label="port", status=409)


def test_a_class_is_one_name_and_stays_while_it_is_used(fresh):
    label = fresh.post("classes", {"name": " Oil  tank"})["id"]
    assert fresh.post("classes", {"name": "oil tank"})["id"] == label
    for name in ("a;b", " ", "x" * 81, "bell\a"):
        fresh.post("classes", {"name": name}, 422)
    box = fresh.add(NAMES[0], "object", [0, 0, 9, 9], "Oil tank")
    path = f"/api/classes/{label}"
    assert fresh.client.delete(path).status_code == 409
    renames = [fresh.client.put(path, json={"before": "Oil tank", "name": name}) for name in ("silo", "vat")]
    assert [each.status_code for each in renames] == [200, 409]
    assert fresh.get("state")["classes"] == [{"id": label, "name": "silo", "boxes": 1, "scenes": 0}]
    fresh.post("edits", {"changes": [{"before": box}]})
    assert fresh.client.delete(path).status_code == 200


def test_labels_follow_a_renamed_file_and_outlast_a_missing_one(squares, tmp_path):
    scenes, project = shutil.copytree(squares, tmp_path / "scenes"), tmp_path / "project"
    with studio_on(scenes, project) as api:
        (held,), (one, other, third, *_) = api.held, api.free
        marks = [api.add(name, "object", [1, 1, 9, 9], "ship") for name in (one, other, third)]
        with pytest.raises(UsageError, match="Another run"), studio_on(scenes, project):
            pass
    (scenes / one).rename(scenes / "renamed.png")
    (scenes / other).rename(tmp_path / other)
    Image.new("RGB", (256, 256)).save(scenes / third)
    with pytest.warns(nextlook.NextlookWarning, match=third), studio_on(scenes, project) as api:
        assert (api.marks("renamed.png"), api.held, other in api.ids) == (marks[:1], [held], False)
    (tmp_path / other).rename(scenes / other)
    with studio_on(scenes, project) as api:
        assert api.marks(other) == marks[1:2]


def test_a_project_of_any_release_opens(tmp_path):
    saved = shutil.copytree(SAVED / "studio-v1", tmp_path / "saved")
    with studio_on(saved / "scenes", saved / "project") as api:
        for path, then in json.loads((saved / "answers.json").read_text()).items():
            now = api.get(path)
            assert ({key: now[key] for key in then} if isinstance(then, dict) else now) == then, path
        assert "learned" in api.add("0.png", "held", status=409)
    assert (SAVED / f"studio-v{VERSION}").is_dir()


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("PRAGMA user_version = 99", "later release"),
        ("PRAGMA application_id = 1", "another program"),
        ("", "Restore"),
    ],
)
def test_another_file_is_refused_and_left_as_it_is(tmp_path, statement, words):
    Project(tmp_path).close()
    with closing(sqlite3.connect(tmp_path / FILE)) as database:
        database.execute(statement)
    if not statement:
        (tmp_path / FILE).write_bytes(b"not a database" * 99)
    before = (tmp_path / FILE).read_bytes()
    with pytest.raises(UsageError, match=words):
        Project(tmp_path)
    assert (tmp_path / FILE).read_bytes() == before


def test_mistakes_in_the_command_are_named(squares, first_round, tmp_path):
    (others := tmp_path / "others").mkdir()
    flags = "--port", 0, "--no-browser", "--project"
    assert "no images" in run("studio", others, *flags, tmp_path / "new").stderr
    Image.new("L", (8, 8)).save(others / "a.png")
    for words, arguments in {
        "or --demo": (),
        "nothing at": (tmp_path / "absent", *flags, tmp_path / "new"),
        "inside the data": (squares, *flags, squares / "labels"),
        "other scenes": (others, *flags, shutil.copytree(first_round, tmp_path / "copy")),
        "new name": (squares, *flags, first_round, "--export", others / "a.png"),
    }.items():
        result = run("studio", *arguments)
        assert (result.exit_code, words in result.stderr) == (2, True), result.stderr
    assert not (tmp_path / "new").exists()


@pytest.mark.slow
def test_a_kill_loses_no_edit_and_ends_the_training(squares, tmp_path):
    before = sorted(squares.rglob("*"))
    flags = "--project", tmp_path, "--port", "0", "--no-browser", "--backbone", "none"
    command = [sys.executable, "-m", "nextlook", "studio", squares, *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            link = next(line for line in process.stderr if "http://" in line).split()[-1]
            with httpx2.Client(base_url=f"{link}api", timeout=30, trust_env=False) as client:
                box = {"kind": "object", "box": [1, 1, 30, 30], "label": 1}
                client.post("classes", json={"name": "ship"})
                changes = [{"after": box | {"scene": scene}} for scene in (1, 2)]
                client.post("edits", json={"changes": changes}).raise_for_status()
                client.post("rounds", json={"minutes": 60}).raise_for_status()
            (worker,) = psutil.Process(process.pid).children()
        finally:
            process.kill()
    with suppress(psutil.NoSuchProcess):  # nothing may be there to reap it
        assert any(time.sleep(0.05) or worker.status() == psutil.STATUS_ZOMBIE for _ in range(600))
    with studio_on(squares, tmp_path) as api:
        state = api.get("state")
    assert (state["classes"][0]["boxes"], state["rounds"][0]["state"]) == (2, "cancelled")
    assert sorted(squares.rglob("*")) == before
