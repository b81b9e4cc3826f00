import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nextlook.core.boxes import Box
from nextlook.data.packing import Compressed, Packed, Packer, compressed


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "f2", "f4", "u8", "g"])
@given(st.integers(1, 140), st.integers(1, 140), st.integers(1, 4), st.integers(0, 99))
def test_compression_loses_no_bit(dtype, height, width, channels, seed):
    draw = np.random.default_rng(seed).integers
    pixels = draw(0, 256, (height, width, channels * np.dtype(dtype).itemsize), np.uint8).view(dtype)
    top, left = draw((height, width)).tolist()
    boxes = [Box(0, 0, height, width), Box(top, left, *(1 + draw((height - top, width - left))).tolist())]
    level = Compressed(np.frombuffer(compressed(pixels), np.uint8), pixels.shape, pixels.dtype)
    for box, window in zip(boxes, level.read_many(boxes), strict=True):
        assert (window.shape[:2], window.dtype) == (box[2:], pixels.dtype)
        assert window.view(np.uint8).tobytes() == pixels[box.slices].view(np.uint8).tobytes()


@pytest.mark.parametrize(
    ("room", "whole", "plain"), [(1100, 10, 10), (850, 10, 5), (500, 10, 0), (300, 5, 0), (100, 0, 0)]
)
def test_scenes_are_plain_while_there_is_room_and_lose_their_fine_levels_last(room, whole, plain):
    scene, packer, counts = Packed([bytes(10), bytes(100)], [bytes(10), bytes(40)], 1), Packer(), []
    for to_come in reversed(range(10)):
        content, *each = packer.fitted(scene, room, to_come)
        room, counts = room - len(content), [*counts, each]
    assert room >= 0
    assert np.sum(np.equal(counts, 2), axis=0).tolist() == [whole, plain]
    assert min(count for count, _ in counts) >= 1
