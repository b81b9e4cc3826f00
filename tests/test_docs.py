"""The manual's examples as printed, on tiny data and simulated hardware, with each budget one epoch."""

import re
import runpy
import shlex
import shutil
import sys
import tomllib
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import typer
from PIL import Image

from nextlook.cli.main import app
from nextlook.nn import backbone
from nextlook.recipe import Recipe

from simulated import simulated_core
from toys import (
    corner_images,
    plates,
    run,
    save_dino,
    spot_scenes,
    train_tiny,
    write_folders,
    write_parts,
    write_scenes,
)

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::nextlook.NextlookWarning")]

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(sh|python|toml)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if BLOCK.search(page.read_text())
]
# Their commands record measurements on published data sets, or need a server, and are only parsed.
RECORDS = ("remote.md", "results.md", "speed.md", "gain-ablations.md", "expac-claims.md")


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """What a reader has after the README."""
    root = tmp_path_factory.mktemp("workspace")
    for name, count, seed in (("photos", 120, 0), ("more-photos", 400, 1)):
        images = corner_images(count, 16, 16, seed=seed)[0]
        write_folders(root / name, images, np.resize(["cat", "dog"], count))
    (root / "new").mkdir()
    Image.fromarray(images[0]).save(root / "new/a.jpg")
    shutil.copytree(root / "photos", root / "survey")
    rows = (f"{at:03}.png,{'ab'[at % 2]},{at // 4}\n" for at in range(120))
    (root / "survey/labels.csv").write_text("scan,grade,part\n" + "".join(rows))
    scenes, labels, boxes = spot_scenes(200, classes=("none", "across"))
    labels = np.where(labels == "none", labels, "crack")
    write_scenes(root, scenes[:30], labels[:30], boxes[:30])
    write_folders(root / "more-scenes", scenes[30:, ..., 0], labels[30:])
    Image.fromarray(np.pad(np.full((8, 8), 255, np.uint8), [(0, 88), (0, 120)])).save(root / "cloud.png")
    shutil.copytree(write_parts(root / "parts", 6, 2) / "train", root / "parts-and-defects")
    write_folders(root / "parts-and-defects", plates(1, "scratch")[0], ["scratch"])
    digits = np.random.default_rng(0).integers(0, 256, (80, 28, 28), dtype=np.uint8)
    write_folders(root / "mnist/train", digits[:60], np.resize(["0", "1"], 60))
    write_folders(root / "mnist/test", digits[60:], np.resize(["0", "1"], 20))
    train_tiny(root / "photos", method="gain", out=root / "runs/photos")
    train_tiny(root / "scenes", method="zoom", boxes=root / "boxes.csv", out=root / "runs/scenes")
    shutil.copytree(ROOT / "examples", root / "examples")
    save_dino(root / "dino")
    return root


@pytest.fixture
def reader(workspace, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(workspace, tmp_path / "reader"))
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(Recipe, "budget", property(lambda _: (None, 1)))
    monkeypatch.setattr("nextlook.studies.comparison.report._EXPLORED", 2)
    pretrained = backbone.open_pretrained
    monkeypatch.setattr(backbone, "open_pretrained", lambda *_: pretrained("dino", None))
    core, _ = simulated_core(np.zeros((400, 400), np.float32))
    monkeypatch.setattr(core, "loadSystemConfiguration", lambda _: None)
    monkeypatch.setattr("pymmcore_plus.CMMCorePlus", SimpleNamespace(instance=lambda: core))


def commands_in(block):
    return filter(
        None, (shlex.split(line, comments=True) for line in block.replace("\\\n", " ").splitlines())
    )


def parse(words):
    command = typer.main.get_command(app).commands[words[0]]
    command.make_context(words[0], words[1:])


def follow(words, only_parse, monkeypatch):
    match words:
        case ["torchrun", *rest]:  # test_distributed.py starts the real one
            words = [word.replace("cuda", "cpu") for word in rest[rest.index("-m") + 1 :]]
            follow(words, only_parse, monkeypatch)
        case ["nextlook", name, *flags] if only_parse or name in ("reproduce", "demo", "serve", "studio"):
            parse([name, *flags])
        case ["nextlook", name, *flags] if {"--workers", "--scheduler"} & {
            *flags
        }:  # see batches/test_pool.py
            parse([name, *flags])
        case ["dask", name, *flags]:
            import_module(f"distributed.cli.dask_{name}").main.make_context(name, flags)
        case ["nextlook", name, *flags]:
            if name == "train":  # a page does not take for granted that another was followed
                shutil.rmtree(flags[flags.index("--out") + 1], ignore_errors=True)
            result = run(name, *flags)
            assert result.exit_code == 0, result.stderr
        case ["python", script, *flags] if only_parse:
            code = (ROOT / script).read_text()
            assert all(f'"{flag}"' in code for flag in flags if flag.startswith("--"))
        case ["python", script, *flags]:
            monkeypatch.setattr(sys, "argv", [script, *(flag.replace("50000", "64") for flag in flags)])
            runpy.run_path(script, run_name="__main__")
        case ["printf", text, ">", name]:
            Path(name).write_text(text.replace("\\n", "\n"))
        case ["make", target]:
            assert f"\n{target}:" in (ROOT / "Makefile").read_text()
        case ["pip", *rest]:
            extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
            assert {*",".join(re.findall(r"\[(.*?)\]", " ".join(rest))).split(",")} <= {"", *extras}
        case _:
            assert words[0] in ("source", "git", "export"), f"Nothing follows {words}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run_as_printed(page, reader, monkeypatch):
    names = {"__name__": "__main__"}
    for language, block in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(compile(block, page.name, "exec"), names)
        elif language == "toml":
            assert tomllib.loads(block)
        else:
            for words in commands_in(block):
                follow(words, page.name in RECORDS, monkeypatch)


def test_the_readme_links_to_every_page_and_to_nothing_that_is_missing():
    linked = {ROOT / name for name in re.findall(r"\]\(([^)#]+)", (ROOT / "README.md").read_text())}
    assert all(path.exists() for path in linked)
    assert {*ROOT.glob("docs/*.md")} - linked == {ROOT / "docs/index.md"}
