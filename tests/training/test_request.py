import math

import pytest
import torch

import nextlook
from nextlook import UsageError, parts
from nextlook.recipe import read_config
from nextlook.training.request import resolve

from toys import corner_images, prepared, same_weights, spot_scenes, train_tiny


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 13}, "13 steps are more than the 12 position"),
        ({"size": (200, 200), "stride": 1}, "the limit is 262,144"),
        ({"glimpse": 13}, "does not fit"),
        ({"epochs": 0}, "'epochs' cannot be 0"),
        ({"minutes": math.nan}, "'minutes' cannot be"),
        ({"minutes": 1, "epochs": 1}, "not both"),
        ({"method": "nope"}, "no method 'nope'"),
        ({"device": "nope"}, "device 'nope'"),
        ({"config": {"hiden": 3}}, "Did you mean 'hidden'"),
        ({"resume": True, "overwrite": True}, "leave out --overwrite"),
    ],
)
def test_a_bad_option_is_refused_before_training(data, tmp_path, options, message):
    with pytest.raises(UsageError, match=message):
        train_tiny(data, out=tmp_path / "run", **options)
    assert not list(tmp_path.glob("run/[!.]*"))


def chosen(usual, **options):
    return resolve(read_config(options)).for_scenes([usual] * 3 + [(8, 8), (9_000, 9_000)]).method_name


@pytest.mark.parametrize("backbone", [None, "none", "some/network"])
def test_large_scenes_get_zoom_and_small_images_gain(backbone):
    small, large = [(28, 28), (224, 224), (100, 500)], [(500, 500), (256, 1_600), (4_000, 3_000)]
    assert [chosen(size, backbone=backbone) for size in small + large] == ["gain"] * 3 + ["zoom"] * 3


@pytest.mark.parametrize(
    "options",
    [
        {"size": (64, 64)},
        {"stride": 4},
        {"scales": 1},
        {"sensor": "patch"},
        {"sensor": parts.PatchSensor},
        {"backbone": torch.nn.Flatten()},
        {"backbone": "some/network", "cached_positions": 9},
        {"policy_width": 8},
    ],
)
def test_what_only_gain_takes_chooses_it_at_any_size(options):
    assert chosen((2_000, 2_000), **options) == "gain"


def test_a_run_says_which_method_it_chose_and_keeps_it(data, tmp_path, capsys):
    nextlook.train(data, out=tmp_path, epochs=1, steps=2)
    assert "The method is gain, since the images are small, at about 12×16." in capsys.readouterr().err
    large = corner_images(8, 500, 500)
    assert "The method is zoom, since the images are large" in " ".join(prepared(large).summary)
    assert nextlook.train(large, start_from=tmp_path, epochs=1).method == "gain"
    assert "The method is" not in capsys.readouterr().err


def test_the_empty_class_is_named_and_wins_over_the_config():
    scenes = spot_scenes(12, classes=(3, 7))[:2]
    assert prepared(scenes, empty=7, empty_class=0).config.settings["empty_class"] == 1
    with pytest.raises(UsageError, match="Choose --empty from: 3, 7"):
        prepared(scenes, empty="ok")
    with pytest.raises(UsageError, match="'gain' treats all classes alike"):
        prepared(scenes, empty=7, method="gain")


@pytest.mark.parametrize("method", ["gain", "cnn"])
def test_no_backbone_is_as_good_as_none_given(data, method):
    assert same_weights(*(train_tiny(data, None, method, epochs=1, backbone=each) for each in (None, "none")))


@pytest.mark.parametrize("method", ["gain", "zoom"])
def test_a_resumed_run_may_repeat_what_it_had_left_to_the_data(tmp_path, method):
    options = {"out": tmp_path, "epochs": 1, "method": method, "backbone": "none", "progress": False}
    model = nextlook.train(few := corner_images(12, 24, 24), **options)
    glimpse = model._classifier.space.as_options()["glimpse"]
    assert same_weights(
        nextlook.train(few, **options, resume=True, glimpse=glimpse, steps=model.steps), model
    )
    with pytest.raises(UsageError, match=f"glimpse was {glimpse}, not 2"):
        nextlook.train(few, **options, resume=True, glimpse=2)
