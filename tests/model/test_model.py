"""`look`, live episodes and `evaluate`, as a user meets them."""

import numpy as np
import pytest
import torch
from PIL import Image

import nextlook
from nextlook import Box, NextlookWarning, UsageError
from nextlook.core.seeds import derive

from toys import assert_same_trace, corner_images


def test_every_form_of_an_image_gives_the_same_trace(model, data, tmp_path):
    image = data[0][0]
    Image.fromarray(image).save(tmp_path / "a.png")
    expected = model.look(image, seed=0)
    forms = [
        tmp_path / "a.png",
        str(tmp_path / "a.png"),
        Image.fromarray(image),
        Image.fromarray(image).convert("RGBA"),
        torch.from_numpy(image).permute(2, 0, 1),
        image / 255,
        image.astype(np.uint16) * 257,
        image.astype(">u2") * 257,
        image.astype(np.int64),
        np.asfortranarray(image),
    ]
    for form in forms:
        assert_same_trace(model.look(form, seed=0), expected, tolerance=1e-5)


def test_a_grey_image_suits_a_colour_model(model, data):
    grey = data[0][0, :, :, 0]
    assert_same_trace(model.look(grey, seed=0), model.look(np.dstack([grey] * 3), seed=0))


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.zeros((12, 16, 5), np.uint8), "5 channel"),
        (np.zeros((2, 12, 16, 3)), "shape"),
        (np.zeros((0, 16, 3)), "shape"),
        (np.full((12, 16, 3), np.nan), "NaN"),
        (np.full((12, 16, 3), 200.0), "from 0 to 1"),
        (None, "An image must be"),
        ("missing.png", "missing.png: There is no such file"),
    ],
)
def test_a_bad_image_is_refused(model, image, message):
    with pytest.raises(UsageError, match=message):
        model.look(image)


@pytest.mark.parametrize("options", [{"seed": -1}, {"seed": 1.5}, {"stop_at": 0}, {"stop_at": 90}])
def test_a_bad_option_is_refused(model, data, options):
    with pytest.raises(UsageError):
        model.look(data[0][0], **options)


def test_stopping_early_cuts_the_same_trace_short(model, data):
    whole = model.look(data[0][0], seed=0)
    early = model.look(data[0][0], seed=0, stop_at=float(whole.probabilities[0].max()))
    assert (early.boxes, early.stop_reason, early.cost) == (whole.boxes[:1], "confidence", 1)
    assert (whole.stop_reason, whole.cost) == ("budget", 3)


def test_only_the_pixel_model_has_completions_and_asking_changes_nothing(model, pixel_model, data):
    trace = pixel_model.look(data[0][0], seed=0, completions=2)
    assert [None if samples is None else samples.shape for samples in trace.completions] == [
        None,
        *[(2, 12, 16, 3)] * 2,
    ]
    assert 100 < trace.completions[1].mean() < 156  # in the images' own units
    assert_same_trace(trace, pixel_model.look(data[0][0], seed=0))
    assert model.look(data[0][0], completions=2).completions == [None] * 3


def test_an_episode_survives_refused_calls(model, data):
    image, episode = data[0][0], model.start(12, 16, seed=0)
    with pytest.raises(UsageError, match="no trace"):
        _ = episode.trace
    while not episode.done:
        box = episode.next()
        for wrong_box, pixels in [
            (Box(10, 1, 4, 4), image[box.slices]),
            (box, image),
            (box, np.full((4, 4, 3), np.nan)),
            (box, np.zeros((4, 4, 2), np.uint8)),
        ]:
            with pytest.raises(UsageError):
                episode.observe(wrong_box, pixels)
        episode.observe(box, image[box.slices])
    assert_same_trace(episode.trace, model.look(image, seed=0))
    with pytest.raises(UsageError, match="is over"):
        episode.next()


def test_an_episode_starts_on_a_scene_too_large_to_exist(model):
    box = model.start(3 * 10**8, 4 * 10**8, seed=0).next()
    assert (box.height, box.width) == (10**8, 10**8)


@pytest.mark.slow
def test_evaluation_equals_a_loop_over_look(model):
    images, labels = corner_images(30, seed=1)
    traces = [model.look(image, seed=derive(4, index)) for index, image in enumerate(images)]
    guesses = np.array(model.classes)[[trace.probabilities.argmax(axis=1) for trace in traces]]
    for batch_size in (1, 7, 10**9):
        result = nextlook.evaluate(model, (images, labels), seed=4, batch_size=batch_size)
        assert (result.images, result.split) == (30, "all")
        assert result.accuracy == pytest.approx((guesses == labels[:, None]).mean(axis=0))
        assert result.area == pytest.approx([1 / 12, 2 / 12, 3 / 12])


def test_random_glimpses_share_the_first_one_and_never_revisit(model):
    fresh = corner_images(100, seed=1)
    own, random = (nextlook.evaluate(model, fresh, policy=policy) for policy in ("own", "random"))
    assert own.accuracy[0] == random.accuracy[0]
    assert random.area == pytest.approx([1 / 12, 2 / 12, 3 / 12])


def test_its_own_data_is_scored_on_the_recorded_test_part_in_any_format(model, data, photos, recwarn):
    for source in (data, photos):
        result = nextlook.evaluate(model, source)
        assert (
            (result.split, result.images) == ("test", len(model._classifier.splits["test"])) == ("test", 30)
        )
    assert not recwarn.list


def test_overlap_with_the_training_images_is_warned_of(model, data):
    with pytest.warns(NextlookWarning, match="overlap"):
        assert nextlook.evaluate(model, (data[0][:50], data[1][:50])).images == 50


@pytest.mark.learns
def test_a_limit_spreads_over_data_sorted_by_class(model):
    light = corner_images(2, seed=1)[0][1:].repeat(20, axis=0)
    result = nextlook.evaluate(model, (light, ["dark"] * 10 + ["light"] * 10), limit=10)
    assert np.sum(result.confusion, axis=1).tolist() == [5, 5]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "nope"}, "no split 'nope'"),
        ({"policy": "nope"}, "no policy"),
        ({"limit": 0}, "at least 1"),
        ({"samples": 0}, "number of samples"),
        ({"policy": "random", "interpolate": True}, "'interpolate' is no option"),
    ],
)
def test_a_bad_evaluation_option_is_refused(model, data, options, message):
    with pytest.raises(UsageError, match=message):
        nextlook.evaluate(model, data, **options)


def test_an_unknown_class_is_refused(model, data):
    with pytest.raises(UsageError, match="model lacks: grey"):
        nextlook.evaluate(model, (data[0][:2], ["dark", "grey"]))


def test_every_public_name_imports():
    assert all(getattr(nextlook, name).__name__ == name for name in nextlook.__all__)
