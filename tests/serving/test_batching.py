from types import SimpleNamespace

import numpy as np
import pytest

import nextlook
from nextlook import EpisodeOptions, UsageError
from nextlook.model.classifier import Classifier
from nextlook.model.model import classifier_of
from nextlook.scenes.arrays import ArrayScene
from nextlook.serving.batching import Batcher

from toys import SAVED, corner_images

IMAGES, USUAL = corner_images(6)[0], EpisodeOptions()


def answered(model, jobs, batch_size=32):
    """As if they had all come while the thread was busy."""
    turns = []
    batcher = Batcher(classifier_of(model), batch_size, SimpleNamespace(submit=turns.append))
    answers = [batcher.submit(lambda image=image: image, seed, options) for image, seed, options in jobs]
    for turn in turns:
        turn()
    return answers


@pytest.fixture
def batches(monkeypatch):
    sizes, play = [], Classifier.play
    monkeypatch.setattr(Classifier, "play", lambda *given: sizes.append(len(given[1])) or play(*given))
    return sizes


@pytest.mark.parametrize("name", ["deployed-v2", "finder-v2", "v2/zoom", "v2/expac", "v2/ram", "v2/cnn"])
def test_company_changes_no_answer(name, batches):
    model, image = nextlook.load(SAVED / name), IMAGES[0]
    odd = [0 * image, image[..., 0], image.astype(np.uint16) * 16, image / 255, image.repeat(3, axis=0)]
    jobs = [(each, seed, USUAL) for seed, each in enumerate([*IMAGES, *odd])]
    jobs.append((image, 0, EpisodeOptions(steps=1)))
    for (image, seed, options), answer in zip(jobs, answered(model, jobs), strict=True):
        alone, together = model.predict(image, seed=seed, options=options), answer.result(0)
        rounded = {"probability", "probabilities"}
        assert together.model_dump(exclude=rounded) == alone.model_dump(exclude=rounded)
        assert together.probabilities == pytest.approx(alone.probabilities, abs=1e-5)
    assert batches == [11, 1]


def test_a_batch_is_bounded_in_number_and_in_bytes(batches):
    model, large = nextlook.load(SAVED / "deployed-v2"), np.zeros((1200, 1200, 3), np.uint8)
    answered(model, [(image, 0, USUAL) for image in (*IMAGES, large, large)], batch_size=4)
    assert batches == [4, 3, 1]


def test_a_fault_costs_only_its_own_answer():
    class Failing(ArrayScene):
        is_lazy = True

        def __getitem__(self, slices):
            raise UsageError("It broke.")

    jobs = [(image, 0, USUAL) for image in (IMAGES[0], Failing(IMAGES[1]), "missing.png", IMAGES[2])]
    first, failing, missing, last = answered(nextlook.load(SAVED / "deployed-v2"), jobs)
    assert None not in (first.result(0).label, last.result(0).label)
    assert "no such file" in missing.result(0).error
    assert str(failing.exception(0)) == "It broke."
