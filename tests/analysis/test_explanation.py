import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

import nextlook
from nextlook import UsageError
from nextlook.plots import panels
from nextlook.scenes.images import open_scene

from toys import assert_same_trace, corner_images, train_tiny


@pytest.fixture
def explained(model, data):
    scene = data[0][0].repeat(2, axis=0).repeat(3, axis=1)
    return panels.Explained(
        "scene", model.look(scene, seed=0), panels.picture_of(open_scene(scene)), model._classifier.space, 255
    )


def drawn(panel, explained, step):
    axes = Figure().add_subplot()
    panel(axes, explained, step)
    return axes


def test_a_step_shows_just_the_glimpses_so_far(explained):
    shown = drawn(panels.draw_seen, explained, 1).images[0].get_array()
    seen = np.zeros(explained.trace.size, dtype=bool)
    for box in explained.trace.boxes[:2]:
        seen[box.slices] = True
    np.testing.assert_array_equal((shown == explained.picture).all(axis=-1), seen)


@pytest.mark.parametrize("config", [{"sensor": "retina"}, {"fixations": [(0, 0), (4, 4), (0, 12)]}])
@pytest.mark.slow
def test_an_rbm_gets_a_frame_for_each_step_and_none_for_the_centre(data, tmp_path, config):
    model = train_tiny(data, config, "rbm")
    for name in ("why.png", "why.gif"):
        nextlook.explain(model, data[0][0], out=tmp_path / name)
    assert Image.open(tmp_path / "why.gif").n_frames == 3


def test_a_wider_scale_is_shown_no_sharper_than_it_was_seen(data):
    model, scene = train_tiny(data, method="gain", scales=2, epochs=1), data[0][0]
    traces = (model.look(scene, seed=seed) for seed in range(99))
    trace = next(trace for trace in traces if trace.boxes[0] == (2, 2, 8, 8))
    picture = panels.picture_of(open_scene(scene))
    explained = panels.Explained("scene", trace, picture, model._classifier.space, 255)
    shown = drawn(panels.draw_seen, explained, 0).images[0].get_array()
    np.testing.assert_array_equal(shown[4:8, 4:8], picture[4:8, 4:8])
    np.testing.assert_allclose(shown[2:4, 2:4], np.tile(picture[2:4, 2:4].mean((0, 1)), (2, 2, 1)), atol=1e-5)


def test_the_box_is_drawn_on_the_peak_of_a_map_in_nats(explained):
    axes = drawn(panels.draw_scores, explained, 2)
    values, corners = axes.collections[0].get_array(), axes.collections[0].get_coordinates()
    row, column = np.unravel_index(values.argmax(), values.shape)
    np.testing.assert_allclose(
        axes.patches[0].get_center(), corners[row : row + 2, column : column + 2].mean((0, 1))
    )
    assert axes.child_axes[0].get_xticklabels()[-1].get_text() == f"{values.max():.2g} nats"


def test_each_bar_is_its_own_classs_probability(explained):
    axes, trace = drawn(panels.draw_belief, explained, 1), explained.trace
    bars = {text.get_text(): bar.get_width() for text, bar in zip(axes.texts[::2], axes.patches, strict=True)}
    assert bars == dict(zip(trace.classes, trace.probabilities[1], strict=True))


@pytest.mark.slow
def test_a_gif_has_a_frame_for_each_step_of_each_image(pixel_model, data, tmp_path):
    traces = nextlook.explain(pixel_model, *data[0][:2], out=tmp_path / "new" / "a.GIF", seed=3)
    assert_same_trace(traces[1], pixel_model.look(data[0][1], seed=3))
    with Image.open(tmp_path / "new" / "a.GIF") as gif:
        assert (gif.format, gif.n_frames) == ("GIF", 6)


def test_completions_add_a_row_to_the_sheet(model, pixel_model, data, tmp_path):
    heights = []
    for trained in (model, pixel_model):
        nextlook.explain(trained, data[0][0], out=tmp_path / "a.png")
        with Image.open(tmp_path / "a.png") as sheet:
            heights.append(sheet.height)
    assert heights[1] > 1.25 * heights[0]


@pytest.mark.slow
def test_five_channels_one_row_of_positions_and_names_that_look_like_tex(tmp_path):
    images, _ = corner_images(140, 4, 16, 5)
    model = train_tiny((images, [r"$\broken{$", "a_b^c"] * 70), method="expac-pixels")
    nextlook.explain(model, images[0], images[1].repeat(200, axis=0), out=tmp_path / "a.png", stop_at=0.5)
    with Image.open(tmp_path / "a.png") as sheet:
        assert np.asarray(sheet).std() > 10


def test_an_input_is_never_overwritten(model, data, tmp_path):
    Image.fromarray(data[0][0]).save(tmp_path / "a.png")
    before = (tmp_path / "a.png").read_bytes()
    with pytest.raises(UsageError, match="one of the images"):
        nextlook.explain(model, tmp_path / "a.png", out=tmp_path / "." / "a.png")
    assert (tmp_path / "a.png").read_bytes() == before


@pytest.mark.parametrize(
    ("count", "name", "message"), [(1, "a.jpg", "ends in"), (0, "a.png", "nothing"), (99, "a.png", "fewer")]
)
def test_a_bad_request_is_refused(model, data, tmp_path, count, name, message):
    with pytest.raises(UsageError, match=message):
        nextlook.explain(model, *data[0][:count], out=tmp_path / name)
