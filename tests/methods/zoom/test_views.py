import numpy as np
import pytest
import torch

from nextlook.core.preprocessing import Preprocessing
from nextlook.core.pyramid import Pyramid
from nextlook.methods.zoom.networks import Detector, Tone, in_tiles
from nextlook.methods.zoom.views import Marks, Views, compressed, find_symmetries
from nextlook.scenes.images import open_scene
from nextlook.sensors.pyramid import PyramidSensor
from nextlook.training.batches import CanvasBatch, SceneBatch

from toys import batch_of

RAMPS = np.indices((200, 240)).transpose(1, 2, 0) + 0.5  # each pixel holds its own place
UNITS = Preprocessing(white=None, mean=(0, 0), deviation=(1, 1))


def fields(mirrors=False):
    return {
        "sensor": PyramidSensor(Pyramid(levels=(2, 0), patch=16), UNITS),
        "labels": torch.zeros(1),
        "sizes": np.array([[200, 240]]),
        "generator": torch.Generator().manual_seed(0),
        "notes": {"symmetries": torch.full((1, 4), mirrors)},
    }


@pytest.mark.parametrize(("level", "mirrors"), [(0, False), (0, True), (2, True)])
def test_a_view_shows_the_places_that_it_claims(level, mirrors):
    batch = SceneBatch(scenes=[open_scene(RAMPS)], **fields(mirrors))
    places = torch.tensor([[[90.3, 120.6], [101.0, 99.5]] * 4])
    views = Views.at(batch, places, torch.full((1, 8, 1), level), 16, distortion=1, shrinks=level > 0)
    corners = views.spots(1).unflatten(2, (16, 16))
    claimed = (corners[:, :, 2:-3, 2:-3] + corners[:, :, 3:-2, 3:-2]) / 2
    torch.testing.assert_close(views.pixels[:, :, 2:-3, 2:-3], claimed, atol=1e-3, rtol=0)
    assert (views.warps.det() < 0).any() == mirrors


@pytest.mark.parametrize("level", [0, 1])
def test_a_canvas_gives_the_windows_that_a_scene_does(level):
    positions = torch.tensor([[[level, -3, 5], [level, 95, 115], [level, 400, 0]]])
    canvas = CanvasBatch(canvases=torch.from_numpy(RAMPS)[None].float(), **fields())
    scene = SceneBatch(scenes=[open_scene(RAMPS)], **fields())
    torch.testing.assert_close(canvas.windows(positions, (8, 9)), scene.windows(positions, (8, 9)))


def test_places_are_drawn_on_the_midlines_of_marks_that_have_worth():
    boxes = torch.tensor([[[0, 0, 8, 8], [10, 20, 4, 100], [50, 50, 8, 8.0]]])
    marks = Marks(boxes, torch.zeros(1, 3).long(), torch.tensor([[0, 1, 0.0]]))
    places = marks.drawn(SceneBatch(scenes=[], **fields()), 50)[0]
    assert (places[..., 0] == 12).all()
    assert 22 <= places[..., 1].min() < 40 < 100 < places[..., 1].max() <= 118
    assert marks.log_closeness(places, 2).amin(dim=1).tolist() == [[-30, 0, -30]]


def test_a_mirror_that_turns_one_class_into_another_is_not_used():
    features, classes = (
        torch.randn(4, 200, 16, generator=torch.Generator().manual_seed(0)),
        torch.arange(200) % 2,
    )
    features[..., 0] += (
        4 * (2 * classes - 1) * torch.tensor([1, 1, -1, 1])[:, None]
    )  # left arrows and right ones
    features[..., 1:4] += features[..., :1]
    assert find_symmetries(features, classes, 2).tolist() == [True, False, True]
    assert not find_symmetries(features[:, :1], classes[:1], 1).any()  # one patch shows nothing


@pytest.mark.parametrize("size", [(70, 200), (129, 64), (5, 3)])
def test_a_map_made_in_tiles_is_the_whole_pictures(size, monkeypatch):
    monkeypatch.setattr("nextlook.methods.zoom.networks._TILE", 64)
    torch.manual_seed(0)
    network, picture = Detector(fields()["sensor"], 4, 3, stages=2, zoom=2, cell=2), torch.randn(*size, 2)
    whole = network(picture[None])[0, : -(-size[0] // 2), : -(-size[1] // 2)]
    torch.testing.assert_close(in_tiles(network, picture, 2), whole, atol=1e-3, rtol=0)


@pytest.mark.parametrize(("mean", "deviation"), [(1, 10), (130, 80), (250, 3), (-40, 20)])
def test_the_tone_keeps_the_order_of_values_and_a_modest_range(mean, deviation):
    units = Preprocessing(white=None, mean=(mean,), deviation=(deviation,))
    tone = Tone(PyramidSensor(Pyramid(levels=(2, 0), patch=16), units))
    toned = tone((torch.arange(-100, 256.0)[:, None] - mean) / deviation).flatten()
    assert (toned.diff() > 0).all()
    assert toned.abs().max() < 15


def test_leads_must_agree_more_than_boxes_to_forbid_a_mirror():
    features = torch.zeros(2, 400, 1)
    features[1, :, 0] = torch.where(torch.arange(400) < 348, 1.0, -1.0)  # 87% change in one direction
    classes = torch.zeros(400, dtype=torch.long)
    assert find_symmetries(features, classes, 1).all()
    assert not find_symmetries(features, classes, 1, are_boxed=True).any()
    assert not find_symmetries(features.abs(), classes, 1).any()


@pytest.mark.parametrize(("white", "is_jpeg"), [(255, True), (65535, False)])
def test_some_photographs_views_lose_fine_colour_as_in_jpeg_tiles_and_nothing_moves(white, is_jpeg):
    units = Preprocessing(white=white, mean=(90, 100, 110), deviation=(40, 50, 60))
    sensor = PyramidSensor(Pyramid(levels=(2, 0), patch=16), units)
    pixels = torch.full((200, 2, 16, 16, 3), 100.0)
    pixels[:, 1] += 60
    pixels[..., ::2, 0] += 30  # stripes of red, a pixel wide
    views = sensor.normalise(pixels)
    after = sensor.restore(compressed(batch_of(sensor, views[:, 0], torch.zeros(200)), views))
    is_changed = (after - pixels).abs().amax(dim=(1, 2, 3, 4)) > 1
    assert is_changed.float().mean() == pytest.approx(0.4 * is_jpeg, abs=0.1 * is_jpeg)
    redness = (after[..., 0] - after[..., 1])[is_changed]
    assert (redness.diff(dim=-1).abs() < 10).all()
    torch.testing.assert_close(after.mean(dim=(2, 3)), pixels.mean(dim=(2, 3)), atol=3, rtol=0)
