"""The drawn scenes of the demo of `find`."""

from itertools import combinations

import numpy as np

from nextlook.core.boxes import Box, overlap
from nextlook.data.drawn_ground import drawn_ground


def test_each_box_lies_in_the_scene_apart_from_the_others_and_holds_its_object():
    image, drawn = drawn_ground(1_152, 1, np.random.default_rng(0))
    is_white, boxes = np.array(image).min(axis=-1) >= 195, [box for box, _ in drawn]
    assert {label for _, label in drawn} == {"tank", "plane", "court"}
    assert all(overlap(box, Box(0, 0, 1_152, 1_152)) == box.height * box.width for box in boxes)
    assert not any(overlap(*pair) for pair in combinations(boxes, 2))
    assert min(is_white[box.slices].mean() for box in boxes) > 0.08
    assert sum(is_white[box.slices].sum() for box in boxes) > 0.995 * is_white.sum()
