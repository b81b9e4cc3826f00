"""`--resume`: what a stopped batch keeps, and what it never takes for an answer."""

import os
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import nextlook
from nextlook import UsageError
from nextlook.errors import Terminated

from toys import SAVED, run

MODEL = SAVED / "v2" / "gain"
PREDICT = "predict", MODEL, "new", "--csv", "out.csv"


@pytest.fixture
def asked(data, tmp_path, monkeypatch):
    """The names of the files that the model was given. It raises `asked.faults[name]`, once."""

    class Asked(list):
        faults = {}  # noqa: RUF012

    def predict(self, file, **how):
        names.append(file.stem)
        if file.stem in names.faults:
            raise names.faults.pop(file.stem)
        return usual(self, file, **how)

    names, usual = Asked(), nextlook.Model.predict
    monkeypatch.setattr(nextlook.Model, "predict", predict)
    monkeypatch.chdir(tmp_path)
    Path("new").mkdir()
    for name, image in zip("abcd", data[0], strict=False):
        Image.fromarray(image).save(f"new/{name}.bmp")
    return names


def stopped_at_c(asked, *flags):
    asked.faults["c"] = Terminated
    result = run(*PREDICT, *flags)
    assert (result.exit_code, "2 answer(s) are kept" in result.stderr) == (143, True)
    asked.clear()


def test_an_unfinished_table_replaces_nothing_and_resuming_does_only_the_rest(asked):
    whole, table = run(*PREDICT), Path("out.csv").read_bytes()
    stopped_at_c(asked)
    assert Path("out.csv").read_bytes() == table
    Path("out.csv").unlink()
    assert (run(*PREDICT, "--resume").stdout, asked) == (whole.stdout, ["c", "d"])
    assert (Path("out.csv").read_bytes(), sorted(os.listdir())) == (table, ["new", "out.csv"])  # noqa: PTH208


def test_a_mistyped_path_replaces_no_table(asked):
    run(*PREDICT)
    table, result = Path("out.csv").read_bytes(), run("predict", MODEL, "nwe", "--csv", "out.csv")
    assert (result.exit_code, "left as it was" in result.stderr, Path("out.csv").read_bytes()) == (
        1,
        True,
        table,
    )


def test_forgetting_to_resume_starts_anew_and_loses_nothing(asked):
    stopped_at_c(asked)
    asked.faults["a"] = KeyboardInterrupt
    assert "With --resume, it would keep 2" in run(*PREDICT).stderr
    assert (run(*PREDICT, "--resume").exit_code, asked) == (0, ["a", "c", "d"])


@pytest.mark.parametrize("change", ["pixels", "world file", "mask"])
def test_a_scene_is_done_again_if_anything_of_it_has_changed(asked, change):
    Path("masks").mkdir()
    for name in "abcd":
        Image.new("1", (16, 12)).save(f"masks/{name}.png")
    stopped_at_c(asked, "--forbid", "masks")
    if change == "pixels":  # with the same size and date
        before = Path("new/b.bmp").stat()
        shutil.copyfile("new/a.bmp", "new/b.bmp")
        os.utime("new/b.bmp", ns=(before.st_atime_ns, before.st_mtime_ns))
    elif change == "mask":
        Image.fromarray(np.tile(np.arange(16) > 12, (12, 1))).save("masks/b.png")
    else:
        Path("new/b.wld").write_text("1\n0\n0\n-1\n0\n0\n")
    assert (run(*PREDICT, "--forbid", "masks", "--resume").exit_code, asked) == (0, ["b", "c", "d"])


def test_answers_of_another_model_or_other_options_are_never_taken(asked):
    stopped_at_c(asked)
    other = nextlook.load(MODEL)
    next(other._classifier.method.parameters()).data += 1e-3
    other.save("other")
    options = ("--seed", 1), ("--steps", 1), ("--precision", "float32")  # which is not the default of `find`
    for command in (("predict", "other", *PREDICT[2:]), *(PREDICT + each for each in options)):
        result = run(*command, "--resume")
        assert (result.exit_code, "another model, other options" in result.stderr, asked) == (2, True, [])
    assert (run(*PREDICT, "--resume").exit_code, asked) == (0, ["c", "d"])


def test_bad_files_are_listed_and_only_they_are_tried_again(asked):
    Path("new/b.bmp").rename("b.bmp")
    Path("new/b.bmp").write_text("no image")
    asked.faults["c"] = MemoryError
    result = run(*PREDICT)
    assert (result.exit_code, len(Path("out.csv").read_text().splitlines())) == (1, 5)
    assert "2 of 4 scenes got no answer: new/b.bmp, new/c.bmp." in result.stderr
    Path("b.bmp").replace("new/b.bmp")
    assert (run(*PREDICT, "--resume").exit_code, asked[4:]) == (0, ["b", "c"])


def test_a_name_that_is_not_text_is_resumed_too(asked):
    Path("new/a.bmp").rename(os.fsdecode(b"new/\xff.bmp"))
    first, second = ([*nextlook.predict(nextlook.load(MODEL), "new", resume="journal")] for _ in range(2))
    assert (first, len(asked)) == (second, 4)


def test_a_journal_has_one_writer_and_is_never_a_file_of_the_users(asked):
    model = nextlook.load(MODEL)
    next(running := nextlook.predict(model, "new", resume="journal"))
    with pytest.raises(UsageError, match="Another run"):
        next(nextlook.predict(model, "new", resume="journal"))
    running.close()
    sqlite3.connect("mine.db").execute("CREATE TABLE mine (a)").connection.close()
    for file in map(Path, ("mine.db", "new/a.bmp")):
        before = file.read_bytes()
        with pytest.raises(nextlook.NextlookError, match="journal"):
            next(nextlook.predict(model, "new", resume=file))
        assert file.read_bytes() == before


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--resume", "Give --csv or --geojson"),
        ("--workers 0", "--workers must be"),
        ("--workers 2 --scheduler tcp://127.0.0.1:1", "just one"),
    ],
)
def test_a_mistaken_flag_is_refused_before_any_work(asked, flags, cause):
    result = run(*PREDICT[:3], *flags.split())
    assert (result.exit_code, cause in result.stderr, asked) == (2, True, [])
