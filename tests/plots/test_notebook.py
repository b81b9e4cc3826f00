import io

import pytest
from PIL import Image

from toys import train_tiny


@pytest.fixture(scope="module")
def gain(data):
    return train_tiny(data, method="gain", stride=2, epochs=8)


def test_a_trace_draws_itself(gain, data):
    pictures = [Image.open(io.BytesIO(gain.look(data[0][0], seed=seed)._repr_png_())) for seed in (0, 2)]
    assert pictures[0].size == (800, 340)
    assert pictures[0].tobytes() != pictures[1].tobytes()
