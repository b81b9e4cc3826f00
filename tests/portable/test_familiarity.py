import json

import numpy as np
import pytest
import torch
from PIL import Image

import nextlook
from nextlook.analysis.guarantees import fit_familiarity
from nextlook.core.preprocessing import Preprocessing
from nextlook.portable import familiarity
from nextlook.portable.familiarity import appearance, distances

from toys import SAVED, corner_images, run, spot_scenes, train_tiny

UNITS = Preprocessing(white=255, mean=(100,) * 3, deviation=(60,) * 3)
STRANGE = {
    "black": np.zeros_like,
    "white": lambda image: np.full_like(image, 255),
    "12 bits in 16": lambda image: image.astype(np.uint16) * 16,
    "noise": lambda image: np.random.default_rng(0).integers(0, 256, image.shape, np.uint8),
}


@pytest.fixture(scope="module", params=["gain", "zoom"])
def careful(request):
    make = corner_images if request.param == "gain" else lambda count, seed: spot_scenes(count, seed=seed)[:2]
    model = train_tiny(make(40, seed=0), method=request.param, epochs=1)
    return nextlook.calibrate(model, make(120, seed=1), coverage=0.9), make(40, seed=2)[0]


def test_the_counts_are_those_of_the_pixels():
    glimpses = 2 * torch.randn(2, 3, 4, 3, generator=torch.Generator().manual_seed(0))
    for counts, pixels in zip(
        appearance(glimpses, UNITS, torch).tolist(), glimpses.numpy().reshape(2, 12, 3), strict=True
    ):
        grey = pixels.mean(axis=1)
        measured = (
            abs(grey - np.roll(grey, -1)),
            grey,
            (60 * grey + 100) / 255,
            pixels[:, 0] - grey,
            pixels[:, 2] - grey,
        )
        marks = (
            familiarity._STEPS,
            familiarity._LEVELS,
            familiarity._EXPOSURES,
            familiarity._TINTS,
            familiarity._TINTS,
        )
        assert counts == [12] + [
            (each > mark).sum() for each, some in zip(measured, marks, strict=True) for mark in some
        ]


@pytest.mark.parametrize(("images", "expected"), [(39, 0.025), (500, 0.01)])
def test_familiar_scenes_are_flagged_as_seldom_as_it_says(images, expected):
    generator, flagged = torch.Generator().manual_seed(0), []

    def drawn(count):
        scales = torch.rand(count, 1, 1, generator=generator) + 0.5
        return appearance(scales * torch.randn(count, 30, 3, generator=generator), UNITS, torch).numpy()

    world = drawn(4000)
    for _ in range(30):
        fitted = fit_familiarity(drawn(images)[:, None], np.arange(images))
        flagged.append((distances(world, fitted) > fitted.limit).mean())
    assert fitted.false_alarms == expected
    assert 0.5 * expected < np.mean(flagged) < 1.4 * expected


@pytest.mark.parametrize("kind", STRANGE)
def test_a_strange_scene_is_unfamiliar_and_has_no_guarantee(careful, kind):
    trace = careful[0].look(STRANGE[kind](careful[1][0]), seed=0)
    assert (trace.unfamiliar, trace.guaranteed, trace.lapsed) == (True, False, [])


def test_usual_scenes_are_familiar_once_their_episode_has_ended(careful, tmp_path):
    model, scenes = careful
    model.save(tmp_path / "model")
    model = nextlook.load(tmp_path / "model")
    assert sum(model.look(scene, seed=0).guaranteed for scene in scenes) >= 36
    episode = model.start(*scenes[0].shape[:2], seed=0)
    episode.observe(box := episode.next(), scenes[0][box.slices])
    assert episode.trace.unfamiliar is None
    episode.save(tmp_path / "episode")
    episode = model.resume(tmp_path / "episode")
    while not episode.done:
        episode.observe(box := episode.next(), scenes[0][box.slices])
    np.testing.assert_array_equal(episode.trace.appearance, model.look(scenes[0], seed=0).appearance)


def test_predict_shows_it_and_an_earlier_releases_calibration_cannot_tell(careful, tmp_path):
    careful[0].save(tmp_path / "model")
    Image.fromarray(np.zeros_like(careful[1][0]).squeeze()).save(blank := tmp_path / "blank.png")
    assert json.loads(run("predict", tmp_path / "model", blank, "--json").stdout)["unfamiliar"] is True
    earlier = run("predict", SAVED / "deployed-v1", blank, "--json")
    assert json.loads(earlier.stdout)["unfamiliar"] is None
    assert "cannot tell an unfamiliar scene" in earlier.stderr


def test_the_limit_allows_for_new_groups():
    generator, flagged = torch.Generator().manual_seed(0), []

    def drawn(groups, each):
        tints = 0.3 * torch.randn(groups, 1, 3, generator=generator).repeat_interleave(each, 0)
        return appearance(
            tints + 0.1 * torch.randn(groups * each, 30, 3, generator=generator), UNITS, torch
        ).numpy()

    for _ in range(20):
        fitted = fit_familiarity(drawn(9, 40)[:, None], np.arange(360) // 40)
        flagged.append((distances(drawn(500, 1), fitted) > fitted.limit).mean())
    assert np.mean(flagged) < 1.5 * fitted.false_alarms == pytest.approx(0.15)
