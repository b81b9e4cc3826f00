import numpy as np
import pytest

from nextlook import Box
from nextlook.methods.layout import LayoutOptions, Survey
from nextlook.methods.zoom.baselines import Downscale
from nextlook.methods.zoom.settings import pyramid_for


@pytest.mark.parametrize(
    ("sizes", "box", "levels", "patch", "patches"),
    [
        ([(1500, 1500)], None, (3, 0), 48, 10),
        ([(3000, 4000)], None, (4, 1), 48, 48),
        ([(500, 500)], Box(0, 0, 20, 300), (2, 0), 32, 22),
        ([(20_000, 30_000)], Box(0, 0, 20, 20), (7, 4, 2, 0), 32, 48),
        ([(4000, 3000)], Box(0, 0, 200, 300), (4, 2), 64, 29),
        ([(300, 400)] * 3 + [(5000, 100)], None, (3, 0), 48, 10),
        ([(96, 96)], None, (2, 0), 48, 2),
    ],
)
def test_the_pyramid_follows_the_data_and_downscale_reads_as_much(sizes, box, levels, patch, patches):
    survey = Survey(sizes, [box] if box else [])
    pyramid, steps = pyramid_for(LayoutOptions(), survey)
    assert (pyramid.levels, pyramid.patch, steps - 1) == (levels, patch, patches)
    read = np.prod(pyramid.overview_shape(np.array(sizes[0]))) + patches * patch**2
    assert read <= np.prod(Downscale.layout(LayoutOptions(), survey)[0].canvas) < 1.05 * read


@pytest.mark.parametrize(
    ("side", "boxes", "levels", "object_levels", "surveyed"),
    [
        (1000, [60], (2, 0), (1,), 2),
        (2560, [90], (3, 1), (1,), 3),
        (1400, [30], (3, 1, 0), (0,), 3),
        (4000, [15, 100, 100, 250], (4, 3, 1), (0, 1, 2, 3), 3),
        (20_000, [28], (7, 4, 2, 0), (0,), 2),
    ],
)
def test_objects_of_every_size_have_a_level_and_show_in_a_map(side, boxes, levels, object_levels, surveyed):
    survey = Survey([(side, side)], [Box(0, 0, each, each) for each in boxes * 20], "none")
    pyramid, _ = pyramid_for(LayoutOptions(), survey)
    assert (pyramid.levels, pyramid.object_levels, levels[pyramid.surveyed]) == (
        levels,
        object_levels,
        surveyed,
    )
