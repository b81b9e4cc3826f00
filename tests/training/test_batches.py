import numpy as np
import pytest
import torch

import nextlook
from nextlook.data.augment import turned
from nextlook.training.batches import PixelLessons

from toys import same_weights, spot_scenes, train_tiny, uneven


def test_an_epoch_repeats_a_rare_class_and_the_probabilities_undo_that(trained, monkeypatch):
    seen, make = [], PixelLessons.made
    monkeypatch.setattr(PixelLessons, "made", lambda *given: seen.append(make(*given)) or seen[-1])
    assert train_tiny(uneven(400, 0), method="gain", epochs=1)._classifier.config.repeats == (1, 4)
    assert torch.cat([batch.labels for batch in seen]).bincount().tolist() == [270, 4 * 30]
    trace = trained.look(uneven(1, 2)[0][0], seed=0)
    weights = np.exp(trace.log_beliefs[1:]) / [1, 4]
    np.testing.assert_allclose(trace.probabilities, weights / weights.sum(axis=1, keepdims=True), rtol=1e-4)
    assert not train_tiny(uneven(400, 0), {"balance": 0}, "gain", epochs=1)._classifier.config.repeats


@pytest.mark.parametrize(("width", "kinds"), [(6, 4), (9, 2)])
def test_turns_take_the_boxes_along(width, kinds):
    canvases, boxes = torch.zeros(40, 6, width, 1), torch.tensor([[[1.0, 0, 2, 3]]] * 40)
    canvases[:, 1:3, :3] = 1
    result = turned(canvases, torch.Generator().manual_seed(0), boxes)
    assert len(boxes.unique(dim=0)) == kinds
    for canvas, box in zip(result, boxes[:, 0].int().tolist(), strict=True):
        assert canvas[nextlook.Box(*box).slices].sum() == canvas.sum() == 6


@pytest.mark.parametrize("method", ["gain", "zoom"])
def test_turns_and_jitter_change_what_training_sees(method):
    data = spot_scenes(12, 64, 64, channels=3)[:2]
    models = [
        train_tiny(data, {"stride": 30} if method == "gain" else {}, method, **each)
        for each in ({"jitter": 0}, {"jitter": 0, "turn": True}, {"jitter": 0.3})
    ]
    assert not same_weights(models[0], models[1])
    assert not same_weights(models[0], models[2])
