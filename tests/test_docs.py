"""The manual's examples as printed, on tiny stand-ins and simulated hardware, with budgets cut short."""

import json
import re
import runpy
import shlex
import shutil
import sys
import tomllib
from importlib import import_module
from itertools import pairwise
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
    ROOT,
    corner_images,
    ground,
    plates,
    run,
    save_dino,
    spot_scenes,
    write_folders,
    write_parts,
    write_scenes,
)

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::nextlook.NextlookWarning")]

BLOCK = re.compile(r"^```(sh|python|toml)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
RECORDS = ("results.md", "speed.md", "papers.md")  # of measurements on published data, so only parsed
# Many pages start from these models. They are trained once, and a page that repeats the command gets a copy.
SHARED = (
    "photos/ --out runs/photos --minutes 10",
    "scenes/ --boxes boxes.csv --method zoom --out runs/scenes --minutes 10",
)
# By data: narrow networks in place of ResNet-18, and the epochs. `calibrate` needs aircraft to be found.
NARROW = {
    "scenes/": ({"width": 4, "glimpse": 16, "steps": 4, "places": 2}, 1),
    "airports/": ({"width": 8, "glimpse": 32, "steps": 4, "places": 2, "distortion": 0.5}, 8),
    "bottle/": ({"width": 4}, 1),
}


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """What the pages take a reader to have."""
    root = tmp_path_factory.mktemp("workspace")
    for name, count, seed in (("photos", 40, 0), ("more-photos", 240, 1)):
        images = corner_images(count, 16, 16, seed=seed)[0]
        write_folders(root / name, images, np.resize(["cat", "dog"], count))
    (root / "new").mkdir()
    Image.fromarray(images[0]).save(root / "new/a.jpg")
    shutil.copytree(root / "photos", root / "survey")
    rows = (f"{at:03}.png,{'ab'[at % 2]},{at // 4}\n" for at in range(40))
    (root / "survey/labels.csv").write_text("scan,grade,part\n" + "".join(rows))
    scenes, labels, boxes = spot_scenes(20, classes=("none", "across"))
    write_scenes(root, scenes, np.where(labels == "none", labels, "crack"), boxes)
    Image.fromarray(np.hstack(scenes[:2, ..., 0])).save(root / "mosaic.tif")
    Image.fromarray(np.pad(np.full((8, 8), 255, np.uint8), [(0, 88), (0, 120)])).save(root / "cloud.png")
    shutil.copytree(ROOT / "examples", root / "examples")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        for flags in SHARED:
            succeed("train", *flags.split())
    return root


def write_airbus(_):
    (images := Path("airbus/images")).mkdir(parents=True)
    rows = ["id,image_id,geometry,class"]
    for number in range(64):
        scene, boxes = ground(128, 2, number)
        Image.fromarray(scene).save(images / f"{number:02}.jpg", quality=95)
        for (y, x, side, _), _ in boxes:
            ring = [(x, y), (x + side, y), (x + side, y + side), (x, y + side), (x, y)]
            rows.append(f'{len(rows)},{number:02}.jpg,"{ring}",Airplane')
    Path("airbus/annotations.csv").write_text("\n".join(rows))


def write_bottles(_):
    write_parts(Path("bottle"), 6, 1)
    for part in map(Path, ("bottle/test", "bottle/ground_truth")):
        (part / "scratch").rename(part / "contamination")
        (part / "missing").rename(part / "broken_small")
    write_folders(shutil.copytree("bottle/train", Path("good-and-bad")), plates(1, "scratch")[0], ["scratch"])


def write_digits(monkeypatch):
    monkeypatch.setattr("nextlook.studies.comparison.report._EXPLORED", 2)
    digits = np.random.default_rng(0).integers(0, 256, (40, 16, 16), dtype=np.uint8)
    write_folders(Path("mnist/train"), digits[:30], np.resize(["0", "1"], 30))
    write_folders(Path("mnist/test"), digits[30:], np.resize(["0", "1"], 10))


def use_a_tiny_backbone(monkeypatch):
    save_dino(Path("dino"))
    pretrained = backbone.open_pretrained
    monkeypatch.setattr(backbone, "open_pretrained", lambda *_: pretrained("dino", None))


def simulate_a_microscope(monkeypatch):
    core, _ = simulated_core(np.zeros((400, 400), np.float32))
    monkeypatch.setattr(core, "loadSystemConfiguration", lambda _: None)
    monkeypatch.setattr("pymmcore_plus.CMMCorePlus", SimpleNamespace(instance=lambda: core))


STAND_INS = {
    "find.md": write_airbus,
    "good-parts.md": write_bottles,
    "compare.md": write_digits,
    "methods.md": use_a_tiny_backbone,
    "live.md": simulate_a_microscope,
}


def cut_budgets(monkeypatch, epochs):
    monkeypatch.setattr(Recipe, "budget", property(lambda _: (None, epochs)))


def succeed(name, *flags):
    with pytest.MonkeyPatch.context() as patch:
        config, epochs = NARROW.get(flags[0], (None, 1)) if name == "train" else (None, 1)
        cut_budgets(patch, epochs)
        if config:
            Path("narrow.json").write_text(json.dumps(config))
            flags = (*flags, "--config", "narrow.json")
        result = run(name, *flags)
    assert result.exit_code == 0, result.stderr
    outputs = [path for flag, path in pairwise(flags) if flag in ("--out", "--plot", "--csv", "--picture")]
    assert all(Path(path).exists() for path in outputs)


def needs_a_server(name, flags):
    """Or a long time. Each of these has tests of its own."""
    is_remote = "--workers" in flags or any("://" in flag for flag in flags)
    return is_remote or name in ("reproduce", "demo", "serve", "studio")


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
        case ["nextlook", name, *flags] if only_parse or needs_a_server(name, flags):
            parse([name, *flags])
        case ["nextlook", "train", *flags] if sorted(flags) in [sorted(each.split()) for each in SHARED]:
            parse(["train", *flags])
        case ["nextlook", name, *flags]:
            succeed(name, *flags)
        case ["dask", name, *flags]:
            import_module(f"distributed.cli.dask_{name}").main.make_context(name, flags)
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
            assert words[0] in ("git", "export"), f"Nothing follows {words}"


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.learns] * (page.name == "find.md"))
        for page in PAGES
        if BLOCK.search(page.read_text())
    ],
)
def test_a_pages_examples_run_as_printed(page, workspace, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(workspace, tmp_path / "reader"))
    monkeypatch.syspath_prepend(Path.cwd())
    cut_budgets(monkeypatch, 1)
    if page.name in STAND_INS:
        STAND_INS[page.name](monkeypatch)
    names = {"__name__": "__main__"}
    for language, block in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(compile(block, page.name, "exec"), names)
        elif language == "toml":
            assert tomllib.loads(block)
        else:
            for words in commands_in(block):
                follow(words, page.name in RECORDS, monkeypatch)


def links_of(page):
    return {page.parent / name for name in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text())}


def test_the_readme_links_to_every_page_and_to_nothing_that_is_missing():
    assert all(path.exists() for path in links_of(ROOT / "README.md"))
    assert {*ROOT.glob("docs/*.md")} <= links_of(ROOT / "README.md")


def test_every_picture_is_on_a_page():
    pictures = {path for path in ROOT.glob("docs/*") if path.suffix not in (".md", ".css")}
    assert pictures <= {path for page in PAGES for path in links_of(page)}


def test_the_code_names_only_pages_that_exist():
    files = [file for folder in ("src", "benchmarks", "examples") for file in (ROOT / folder).rglob("*.py")]
    named = {name for file in files for name in re.findall(r"docs/[\w-]+\.md", file.read_text())}
    assert named
    assert not [name for name in named if not (ROOT / name).exists()]
