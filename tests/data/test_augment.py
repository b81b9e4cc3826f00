import numpy as np
import pytest
import torch

from nextlook.data.augment import augmented, jittered

from toys import corner_images

IMAGES, _ = corner_images(6)


@pytest.mark.parametrize("flip", [False, True])
def test_augmentation_gives_every_shift_and_nothing_else(flip):
    padded = np.pad(IMAGES[3], [(1, 1), (2, 2), (0, 0)], mode="edge")
    allowed = [padded[top : top + 12, left : left + 16] for top in range(3) for left in range(5)]
    allowed += [image[:, ::-1] for image in allowed] if flip else []
    generator = torch.Generator().manual_seed(0)
    results = augmented(torch.from_numpy(IMAGES[[3] * 500]), 0.1, flip, generator).numpy()
    assert {image.tobytes() for image in results} == {image.tobytes() for image in allowed}


def test_jitter_gives_each_image_one_contrast_and_each_channel_one_offset():
    image = torch.randn(5, 4, 3, generator=torch.Generator().manual_seed(0))
    results = jittered(image.repeat(300, 1, 1, 1), 0.25, torch.Generator().manual_seed(0))
    contrasts = results.std(dim=(1, 2))[:, :1] / image[..., 0].std()
    offsets = results - contrasts[..., None, None] * image
    assert offsets.std(dim=(1, 2)).max() < 1e-5
    assert [contrasts.min(), contrasts.max()] == pytest.approx([0.75, 1.25], abs=0.01)
    assert 0.3 < offsets.abs().max() <= 0.35
