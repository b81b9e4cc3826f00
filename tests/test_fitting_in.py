import io
import runpy
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score

import nextlook
from nextlook import NextlookWarning, UsageError, parts
from nextlook.sklearn import GlimpseClassifier

from toys import TINY, assert_same_trace, corner_images, same_weights, save_dino, train_tiny

EXAMPLES = Path(__file__).parents[1] / "examples"
OWN = runpy.run_path(EXAMPLES / "own_parts.py")
KeepApart, RoundAperture = OWN["KeepApart"], OWN["RoundAperture"]


@pytest.fixture(scope="module")
def gain(data):
    return train_tiny(data, method="gain", stride=2, epochs=8)


@pytest.mark.learns
def test_the_classifier_is_cross_validated(data):
    classifier = GlimpseClassifier(config=TINY["gain"], epochs=12)
    assert cross_val_score(classifier, *data, cv=2).min() > 0.9


@pytest.mark.learns
def test_the_classifier_keeps_its_labels_and_their_order(data):
    rows, labels = data[0].reshape(200, -1), np.where(data[1] == "dark", "10", "9")
    classifier = GlimpseClassifier(image_shape=(12, 16, 3), config=TINY["gain"], epochs=12, random_state=1)
    with pytest.raises(NotFittedError):
        classifier.predict(rows)
    for given in (labels, labels.astype(int), labels == "9"):
        fitted = clone(classifier).fit(rows, given)
        probabilities = fitted.predict_proba(rows)
        assert fitted.classes_.tolist() == sorted(set(given.tolist()))
        assert (fitted.classes_[probabilities.argmax(axis=1)] == given).mean() > 0.9
        assert fitted.predict(rows).dtype == given.dtype
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    np.testing.assert_allclose(fitted.predict_proba(rows[::-7]), probabilities[::-7], atol=1e-5)
    assert not len(fitted.model_._classifier.splits["test"])
    with pytest.raises(UsageError, match="image_shape"):
        GlimpseClassifier().fit(rows, labels)


def test_one_image_is_not_taken_for_many(data):
    with pytest.raises(UsageError, match="For one image"):
        GlimpseClassifier(config=TINY["gain"], epochs=1).fit(*data).predict(data[0][0])


@pytest.mark.learns
def test_the_classifier_takes_paths(photos):
    paths = sorted(photos.glob("*/*.png"))
    labels = [path.parent.name for path in paths]
    assert GlimpseClassifier(config=TINY["gain"], epochs=12).fit(paths, labels).score(paths, labels) > 0.9


@pytest.mark.learns
def test_a_users_policy_leads_everywhere_and_saving_keeps_the_trained_one(gain, data, tmp_path):
    led, image = gain.with_policy(KeepApart), data[0][0]
    trace = led.look(image, seed=0)
    assert (trace.score_unit, trace.boxes[0]) == ("pixels", gain.look(image, seed=0).boxes[0])
    assert trace.boxes == led.look(data[0][1], seed=0).boxes != gain.look(image, seed=0).boxes
    assert nextlook.evaluate(led, data).accuracy[-1] < nextlook.evaluate(gain, data).accuracy[-1]
    for name in ("why.png", "why.html"):
        assert_same_trace(nextlook.explain(led, image, out=tmp_path / name, seed=0)[0], trace)
    with pytest.warns(NextlookWarning, match="KeepApart is not saved"):
        nextlook.calibrate(led, corner_images(60, seed=1), coverage=0.9).save(tmp_path / "model")
    assert same_weights(nextlook.load(tmp_path / "model"), gain)
    assert nextlook.load(tmp_path / "model").look(image).lapsed == ["policy"]
    assert nextlook.load(tmp_path / "model", policy=KeepApart).look(image).guaranteed
    with pytest.raises(UsageError, match="subclass"):
        gain.with_policy(KeepApart(gain._classifier.space))


class Scripted(parts.Policy):
    def __init__(self, answer):
        super().__init__()
        self.answer = answer

    def choose(self, situation, observer, sensor):
        return parts.Choice(torch.tensor([self.answer] * len(situation.state)))


@pytest.mark.parametrize("answer", [[0, 13], [-1, 0], [1.0, 2.0], 3])
def test_a_bad_choice_never_reaches_the_sensor(gain, answer):
    with pytest.raises(UsageError, match="Scripted"):
        gain.with_policy(lambda _: Scripted(answer)).start(12, 16).next()


def test_a_guarantee_is_for_one_setting_of_a_users_policy(gain, data, tmp_path):
    led = gain.with_policy(lambda _: Scripted([0, 12]))
    nextlook.calibrate(led, corner_images(60, seed=1), coverage=0.9).save(tmp_path)
    for left, holds in ((12, True), (0, False)):
        model = nextlook.load(tmp_path, policy=lambda _, left=left: Scripted([0, left]))
        assert model.look(data[0][0]).guaranteed == holds
    with pytest.raises(UsageError, match="parts of your own"):
        nextlook.export(nextlook.load(tmp_path), tmp_path / "export")


def test_a_users_sensor_shares_no_cached_features(photos, tmp_path):
    options = {"method": "gain", "backbone": save_dino(tmp_path / "dino"), "epochs": 1}
    square, disc = train_tiny(photos, **options), train_tiny(photos, sensor=RoundAperture, **options)
    assert not torch.equal(square._classifier.agent.sensor.centre, disc._classifier.agent.sensor.centre)


def test_a_users_sensor_trains_and_must_be_passed_again(data, tmp_path):
    model = train_tiny(data, method="gain", sensor=RoundAperture, out=tmp_path)
    image, changed = data[0][0], data[0][0].copy()
    changed[::4, ::4] = 255  # the corner of every glimpse
    assert_same_trace(model.look(changed, seed=0), model.look(image, seed=0))
    assert_same_trace(
        nextlook.load(tmp_path, sensor=RoundAperture).look(image, seed=0), model.look(image, seed=0)
    )
    sensor, positions = model._classifier.agent.sensor, np.array([[4, 8]])
    cut = sensor.cut(sensor.normalise(torch.tensor(image)[None]), torch.tensor(positions)[None])[0]
    torch.testing.assert_close(sensor.sense([image[4:8, 8:12]], positions, np.array([[12, 16]])), cut)
    with pytest.raises(UsageError, match="sensor=RoundAperture"):
        nextlook.load(tmp_path)
    with pytest.raises(UsageError, match="began with RoundAperture"):
        train_tiny(data, method="gain", out=tmp_path, resume=True)
    with pytest.raises(UsageError, match="subclass"):
        train_tiny(data, sensor=int)
    with pytest.raises(UsageError, match="one square"):
        train_tiny(data, method="gain", sensor=RoundAperture, scales=2)


def test_the_microscopes_odometer_agrees_with_the_trace(gain, data):
    example, (images, labels) = runpy.run_path(EXAMPLES / "microscope.py"), data
    _, microns, reads = example["scan"](gain, images[:5], labels[:5], 0.5)
    travel = np.mean([gain.look(images[seed], seed=seed, travel_cost=0.5).travel for seed in range(5)])
    assert (microns, reads) == pytest.approx((example["MICRONS_A_PIXEL"] * travel, 3))


def test_a_model_with_a_price_on_travel_is_explained(gain, data, tmp_path):
    thrifty = nextlook.calibrate(gain, corner_images(40, seed=1), travel_cost=1)
    nextlook.explain(thrifty, data[0][0], out=tmp_path / "why.html")
    assert "Score per cost" in (tmp_path / "why.html").read_text()


def test_a_trace_draws_itself(gain, data):
    pictures = [Image.open(io.BytesIO(gain.look(data[0][0], seed=seed)._repr_png_())) for seed in (0, 2)]
    assert pictures[0].size == (800, 340)
    assert pictures[0].tobytes() != pictures[1].tobytes()


def test_a_hub_name_is_fetched_unless_it_could_be_a_folder(model, model_folder, tmp_path, monkeypatch):
    asked = []

    def download(name, allow_patterns):
        asked.append((name, allow_patterns))
        if name != "someone/digits":
            raise OSError("404 Not Found\nand more")
        return str(model_folder)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    for local in ("runs/typo", "./someone/digits", Path("someone/digits"), "digits"):
        with pytest.raises(UsageError, match="is not a model"):
            nextlook.load(local)
    assert same_weights(nextlook.load("someone/digits"), model)
    assert asked == [("someone/digits", ["config.json", "model.safetensors"])]
    with pytest.raises(UsageError, match=r"no folder someone/else.*404 Not Found$"):
        nextlook.load("someone/else")
