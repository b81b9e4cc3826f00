import numpy as np
import pytest
import torch

import nextlook
from nextlook import NextlookWarning, UsageError
from nextlook.data.readers import read_data
from nextlook.training.origin import Origin
from nextlook.training.prepare import prepare
from nextlook.training.request import resolve

from toys import corner_images, prepared, same_weights, spot_scenes, train_tiny, write_folders


@pytest.mark.slow
def test_the_calibration_part_can_be_left_to_training():
    many = corner_images(2_000, 4, 12)
    parts = [
        train_tiny(many, {"calibration": each}, "rbm", epochs=1)._classifier.splits for each in (True, False)
    ]
    assert [(len(each["train"]), len(each["calibration"])) for each in parts] == [(1_400, 100), (1_500, 0)]


def test_the_seed_decides_the_model_and_order_and_format_do_not(data, photos):
    before = torch.get_rng_state()
    first = train_tiny(data)
    assert torch.equal(torch.get_rng_state(), before)
    assert same_weights(train_tiny(photos), first)
    assert not same_weights(train_tiny(data, seed=1), first)


def test_test_images_choose_nothing(data):
    first, second = (train_tiny({"train": data, "test": corner_images(20, seed=seed)}) for seed in (1, 2))
    assert same_weights(first, second)
    assert first._classifier.config == second._classifier.config


@pytest.mark.parametrize("counts", [(1, 1), (2, 1), (40, 1), (3, 3)])
def test_tiny_data_trains_with_a_warning(counts):
    images, _ = corner_images(sum(counts))
    with pytest.warns(NextlookWarning) as warnings:
        model = train_tiny((images, np.repeat(["a", "b"], counts)))
    assert any("only one training image" in str(warning.message) for warning in warnings) == (1 in counts)
    assert np.isfinite(model.look(images[0]).probabilities).all()


def test_mixed_sizes_depths_and_a_broken_file_train(tmp_path):
    images, labels = corner_images(140)
    mixed = [*images[:100], *images[100:120, :, :, 0], *images[120:].repeat(3, axis=1)]
    mixed[100] = mixed[100].astype(np.uint16) * 257
    write_folders(tmp_path, mixed, labels)
    (tmp_path / "dark" / "broken.png").write_text("not a picture")
    with pytest.warns(NextlookWarning, match=r"Skipped 1 unreadable.*broken\.png"):
        config = train_tiny(tmp_path)._classifier.config
    assert (config.geometry["height"], config.geometry["width"], config.preprocessing.channels) == (12, 16, 3)
    assert np.array(config.preprocessing.mean) / config.preprocessing.white == pytest.approx(0.5, abs=0.02)


def test_one_class_is_refused(data):
    with pytest.raises(UsageError, match="at least two classes"):
        train_tiny((data[0], ["same"] * len(data[0])))


def test_a_pixel_size_stands_in_for_the_files_own_and_a_trained_model_keeps_its_scale(data, tmp_path):
    assert prepared(data, pixel_size="2mm", size=(6, 8), glimpse=2).config.pixel_size == pytest.approx(4e-3)
    scenes = spot_scenes(8)[:2]
    model = train_tiny(scenes, method="zoom", epochs=1, pixel_size="1um", out=tmp_path)
    assert model._classifier.config == nextlook.load(tmp_path)._classifier.config
    request = resolve({"pixel_size": 2e-6}, Origin.read(tmp_path))
    coarse = prepare(read_data(scenes, decoding=request.decoding), request)
    assert (coarse.config.pixel_size, coarse.train.canvases[0].size) == (pytest.approx(1e-6), (192, 256))
