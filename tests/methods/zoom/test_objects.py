import numpy as np
import pytest
import torch

from nextlook.core.preprocessing import Preprocessing
from nextlook.core.pyramid import Pyramid
from nextlook.methods.zoom import objects
from nextlook.portable.sightings import Hunter
from nextlook.scenes.images import open_scene
from nextlook.sensors.pyramid import PyramidSensor
from nextlook.training.batches import SceneBatch


def bright_spots(cell, seen):
    """A network that finds an object of 4 cells at each bright one."""

    def outputs(pixels):
        seen.append(pixels[..., 0].size)
        found = np.zeros((*pixels[:, ::cell, ::cell].shape[:3], 5), np.float32)
        found[..., 0] = np.where(pixels[:, ::cell, ::cell, 0] > 0.5, 5, -20)
        return found

    return outputs


@pytest.mark.parametrize("corner", [(64, 32), (1504, 1952), (992, 704)])
def test_the_last_fit_searches_only_a_part_of_a_huge_scene(corner, monkeypatch):
    monkeypatch.setattr(objects, "_MOST_SURVEYED", 64)
    pixels, surveyed = np.zeros((1600, 2000, 1), np.float32), []
    pixels[corner[0] : corner[0] + 4, corner[1] : corner[1] + 4] = 1
    sensor = PyramidSensor(
        Pyramid(levels=(2, 0), patch=32), Preprocessing(white=None, mean=(0,), deviation=(1,))
    )
    batch = SceneBatch(
        scenes=[open_scene(pixels)],
        sensor=sensor,
        labels=torch.zeros(1),
        sizes=np.array([[1600, 2000]]),
        generator=torch.Generator(),
    )
    weights = objects.ObjectWeights(1)
    numbers = 0, weights.promise.numpy(), weights.trust.numpy()
    hunter = Hunter(2, (0,), 64, *numbers, bright_spots(4, surveyed), bright_spots(8, []))
    guesses, found = objects._searched(hunter, batch, np.array([[*corner, 4, 4, 0]], np.float32))
    assert sum(surveyed) == 64**2
    assert guesses[:, :2].tolist() == found.boxes[:, :2].tolist() == [list(corner)]
