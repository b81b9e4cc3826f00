import runpy

import numpy as np
import pytest
import torch

import nextlook
from nextlook import NextlookWarning, UsageError, parts

from toys import ROOT, assert_same_trace, corner_images, same_weights, save_dino, train_tiny

EXAMPLES = ROOT / "examples"
OWN = runpy.run_path(EXAMPLES / "own_parts.py")
KeepApart, RoundAperture = OWN["KeepApart"], OWN["RoundAperture"]


@pytest.fixture(scope="module")
def gain(data):
    return train_tiny(data, method="gain", stride=2, epochs=8)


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


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_model_with_a_price_on_travel_is_explained(gain, data, tmp_path):
    thrifty = nextlook.calibrate(gain, corner_images(40, seed=1), travel_cost=1)
    nextlook.explain(thrifty, data[0][0], out=tmp_path / "why.html")
    assert "Score per cost" in (tmp_path / "why.html").read_text()
