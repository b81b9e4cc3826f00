"""One rule decides whether a guarantee holds, at every entrance."""

import json
import runpy
import shutil
from dataclasses import replace

import numpy as np
import pytest

import nextlook
from nextlook.core.seeds import derive
from nextlook.data.splitting import GROUPS
from nextlook.model.model import model_of

from toys import run, uneven, write_folders

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::nextlook.NextlookWarning")]

MICRON, SEED = 1e-6, derive(0, 0)  # that of the first image in `eval`
IMAGE = uneven(2, 7)[0][1]


@pytest.fixture(scope="module")
def careful(trained):
    model = nextlook.calibrate(trained, uneven(200, 1), max_loss=0.2, coverage=0.8)._classifier
    lenient = model.calibration.familiarity.model_copy(update={"limit": 1e9})  # so that no chance decides
    return changed(model, {"familiarity": lenient}, pixel_size=MICRON, pixel_range=(MICRON, 2 * MICRON))


def changed(model, fitted=None, splits=None, **config):
    model = model.with_calibration(model.calibration.model_copy(update=fitted or {}))
    return replace(model, config=model.config.model_copy(update=config), splits=model.splits | (splits or {}))


@pytest.fixture(scope="module")
def exported(careful, tmp_path_factory):
    """Exports a variant with the graph of the first, since tracing is slow."""
    nextlook.export(model_of(careful), first := tmp_path_factory.mktemp("export"))

    def export(model, folder):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("nextlook.deploy.export.graph_of", lambda *_: (first / "step.onnx").read_bytes())
            nextlook.export(model, shutil.copytree(first, folder))
        return runpy.run_path(folder / "runner.py")["Runner"](folder)

    return export


def strict(model):
    return changed(model, {"familiarity": model.calibration.familiarity.model_copy(update={"limit": 0})})


def old(model, **splits):
    return changed(model, {"per": None}, splits)


SITUATIONS = {  # the model, the image, its pixel size; and what lapses, whether it is held, and guaranteed
    "usual": (changed, IMAGE, MICRON, [], False, True),
    "larger": (changed, IMAGE.repeat(2, 0), None, ["resolution"], False, False),
    "a known magnification": (changed, IMAGE, 2 * MICRON, ["resolution"], False, False),
    "a new magnification": (changed, IMAGE, 4 * MICRON, ["resolution"], True, False),
    "no range": (
        lambda model: changed(model, pixel_range=None),
        IMAGE,
        4 * MICRON,
        ["resolution"],
        False,
        False,
    ),
    "bfloat16": (
        lambda model: changed(model, {"precision": "bfloat16"}),
        IMAGE,
        None,
        ["precision"],
        False,
        False,
    ),
    "blank": (changed, 0 * IMAGE, None, [], True, False),
    "unfamiliar": (strict, IMAGE, None, [], False, False),
    "old": (old, IMAGE, None, [], False, True),
    "old, with groups": (
        lambda model: old(model, **{GROUPS: np.ones(1, int)}),
        IMAGE,
        None,
        ["groups"],
        False,
        False,
    ),
    "no promise": (
        lambda model: changed(model, {"max_loss": None, "coverage": None}),
        IMAGE,
        None,
        [],
        False,
        False,
    ),
}


@pytest.mark.parametrize("situation", SITUATIONS)
def test_every_entrance_agrees(careful, exported, situation, tmp_path):
    change, image, size, *expected = SITUATIONS[situation]
    (model := model_of(change(careful))).save(tmp_path / "model")
    episode = model.start(*image.shape[:2], seed=SEED, pixel_size=size)
    while not episode.done:
        episode.observe(box := episode.next(), image[box.slices])
    photos, flags = write_folders(tmp_path / "data", [image], ["dark"]), ["--pixel-size", size] * bool(size)
    answers = {
        "look": vars(model.look(image, seed=SEED, pixel_size=size)),
        "predict": vars(model.predict(image, seed=SEED, pixel_size=size)),
        "live": vars(episode.trace),
        "command": json.loads(
            run("predict", tmp_path / "model", photos, "--seed", SEED, "--json", *flags).stdout
        ),
        "export": exported(model, tmp_path / "export").look(image, SEED, size),
    }
    for entrance, answer in answers.items():
        assert [answer["lapsed"], bool(answer["held"]), answer["guaranteed"]] == expected, entrance
    stopped = nextlook.evaluate(model, (image[None], ["dark"]), pixel_size=size).stopped
    assert [stopped.held, stopped.guaranteed] == expected[1:]
