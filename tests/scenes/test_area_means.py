import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from nextlook.portable.grid import area_weights
from nextlook.scenes.resample import resize


@example(60, 90, 20, 45)  # whole blocks
@given(st.integers(1, 90), st.integers(1, 150), st.integers(1, 100), st.integers(1, 80))
def test_resampling_in_bands_is_the_area_mean(height, width, rows, columns):
    pixels = np.random.default_rng(0).integers(0, 256, (height, width, 2), dtype=np.uint8)
    down, across = area_weights(0, rows, rows, height), area_weights(0, columns, columns, width)
    np.testing.assert_allclose(
        resize(pixels, rows, columns),
        np.einsum("ry,yxc,kx->rkc", down, pixels, across, optimize=True),
        atol=1e-2,
    )
