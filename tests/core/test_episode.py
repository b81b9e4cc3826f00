import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open

import nextlook
from nextlook import Box, UsageError
from nextlook.core.boxes import box_centres, overlap
from nextlook.core.geometry import Geometry
from nextlook.core.misreads import resampled
from nextlook.model.tensors import serialised
from nextlook.scenes.resample import resize

from toys import assert_same_trace, corner_images, train_tiny

METHODS = ["gain", "expac", "expac-pixels", "rbm", "ram", "random"]


@pytest.fixture(scope="module")
def models(data):
    """Each method's, trained when a test first asks for it."""

    class Models(dict):
        def __missing__(self, method):
            return self.setdefault(method, train_tiny(data, method=method, stride=2))

    return Models()


@pytest.fixture(scope="module")
def gain(models):
    return models["gain"]


@pytest.fixture(scope="module")
def image(data):
    return data[0][0]


def finish(episode, image):
    while not episode.done:
        box = episode.next()
        episode.observe(box, image[box.slices])
    return episode.trace


def test_each_choice_is_the_best_gain_per_cost(gain, image):
    large = image.repeat(3, 0).repeat(2, 1)
    for seed in range(5):
        free = gain.look(large, seed=seed)
        trace = gain.look(large, seed=seed, read_cost=2, travel_cost=0.5)
        centres = np.stack(np.meshgrid(*free.score_centres, indexing="ij"), axis=-1)
        worth = free.scores[1] / (2 + 0.5 * np.linalg.norm(centres - box_centres(free.boxes[0]), axis=-1))
        np.testing.assert_allclose(trace.scores[1], worth, rtol=1e-5)
        assert box_centres(trace.boxes[1]).tolist() == centres.reshape(-1, 2)[worth.argmax()].tolist()
        travel = sum(
            np.hypot(*(box_centres(trace.boxes[t + 1]) - box_centres(trace.boxes[t]))) for t in (0, 1)
        )
        assert (trace.travel, trace.cost) == pytest.approx((travel, 6 + 0.5 * travel))
        assert (trace.score_unit, free.cost) == ("nats per cost", 3)


@pytest.mark.parametrize("method", ["gain", "expac", "rbm"])
@pytest.mark.learns
def test_dear_travel_is_shorter(models, image, method):
    free, dear = (
        sum(models[method].look(image, seed=seed, travel_cost=cost).travel for seed in range(10))
        for cost in (0, 100)
    )
    assert dear < 0.8 * free


def test_it_stops_when_no_read_is_worth_its_cost(models, gain, image):
    best = float(gain.look(image, seed=0).scores[1].max())
    trace = gain.look(image, seed=0, read_cost=2, min_gain=0.51 * best)
    assert (trace.steps, trace.stop_reason, trace.undecided) == (1, "gain", False)
    assert gain.look(image, seed=0, read_cost=2, min_gain=0.49 * best).steps > 1
    with pytest.raises(UsageError, match="predicts its gain, and this does not"):
        models["ram"].look(image, min_gain=0.1)


@pytest.mark.parametrize("method", METHODS)
@given(st.builds(Box, *[st.integers(-2, 12)] * 2, *[st.integers(1, 7)] * 2), st.integers(0, 99))
@pytest.mark.slow
def test_no_read_touches_a_forbidden_region(models, image, method, region, seed):
    trace = models[method].look(image, seed=seed, forbidden=[region])
    assert not any(overlap(box, region) for box in trace.boxes)
    free = models[method].look(image, seed=seed)
    if not any(overlap(box, region) for box in free.boxes):
        assert trace.boxes == free.boxes


def test_it_is_blocked_once_nothing_allowed_is_left(models, gain, image):
    trace = gain.look(image, forbidden=[Box(4, 0, 8, 16), Box(0, 6, 4, 10)])
    assert (sorted(trace.boxes), trace.stop_reason) == ([Box(0, 0, 4, 4), Box(0, 2, 4, 4)], "blocked")
    assert trace.undecided
    with pytest.raises(UsageError, match="Every box"):
        gain.start(12, 16, forbidden=[Box(0, 0, 12, 16)])
    with pytest.raises(UsageError, match="gist"):
        models["gram"].start(12, 16, forbidden=[Box(0, 0, 1, 1)])


@pytest.mark.parametrize("method", METHODS)
def test_failed_reads_are_paid_for_and_not_repeated(models, image, method):
    episode, failed = models[method].start(12, 16, seed=0), []
    while not episode.done:
        episode.fail(box := episode.next())
        failed.append(box)
        episode.observe(box := episode.next(), image[box.slices])
        assert box not in failed
    trace = episode.trace
    assert (trace.failed, trace.route[::2], trace.route[1::2]) == (failed, failed, trace.boxes)
    assert (trace.steps, trace.cost) == (3, len(failed) + len(trace.boxes))


@pytest.mark.parametrize("method", [*METHODS, "gram"])
def test_a_dead_sensor_ends_the_episode(models, method):
    episode = models[method].start(12, 16, seed=0)
    for _ in range(36):
        if not episode.done:
            episode.fail(episode.next())
    assert episode.done
    with pytest.raises(UsageError, match="reads failed"):
        _ = episode.trace


@pytest.mark.parametrize("method", METHODS)
def test_another_box_counts_where_it_was_read(models, image, method):
    """Whatever was asked for, the same reads give the same beliefs."""
    boxes, beliefs = [Box(1, 3, 4, 4), Box(0, 12, 4, 4), Box(7, 5, 4, 4)], []
    for seed in (0, 1):
        episode = models[method].start(12, 16, seed=seed, first="random")
        for box in boxes:
            episode.next()
            episode.observe(box, image[box.slices])
        assert episode.trace.boxes == boxes
        assert episode.trace.positions.tolist() == [[1, 3], [0, 12], [7, 5]]
        beliefs.append(episode.trace.probabilities)
    np.testing.assert_allclose(*beliefs, atol=1e-6)


def test_a_fixed_order_goes_on_after_a_failed_read(data, image):
    model = train_tiny(data, {"fixations": [[0, 0], [8, 12], [0, 12]]}, method="rbm")
    episode = model.start(12, 16)
    episode.fail(episode.next())
    assert finish(episode, image).positions.tolist() == [[0, 4], [8, 12], [0, 12]]


def test_a_shifted_read_is_as_good_as_one_asked_for(gain, image):
    wanted = gain.look(image, seed=2)
    episode = gain.start(12, 16, seed=0)
    assert episode.next() != wanted.boxes[0]
    episode.observe(wanted.boxes[0], image[wanted.boxes[0].slices])
    np.testing.assert_allclose(episode.trace.probabilities[0], wanted.probabilities[0], atol=1e-6)


@pytest.mark.parametrize("options", [{}, {"scales": 2}, {"method": "gram"}])
def test_a_larger_box_or_finer_pixels_change_nothing(data, image, options):
    model = train_tiny(data, **{"method": "gain", **options})
    fine, expected = image.repeat(5, 0).repeat(5, 1), model.look(image, seed=0)
    larger, finer = model.start(12, 16, seed=0), model.start(12, 16, seed=0)
    while not finer.done:
        box = finer.next()
        finer.observe(box, fine[Box(*(5 * side for side in box)).slices])
        larger.next()
        larger.observe(Box(0, 0, 12, 16), image)
    assert_same_trace(finer.trace, expected, 1e-5)
    np.testing.assert_array_equal(larger.trace.probabilities, expected.probabilities)
    assert larger.trace.area[0] == 1


@given(st.integers(5, 40), st.integers(5, 40), st.integers(0, 4), st.integers(0, 6))
def test_any_box_is_resampled_as_training_resamples(height, width, top, left):
    geometry = Geometry(height=8, width=10, glimpse=4, stride=1)
    scene = np.random.default_rng(0).random((height, width, 2), np.float32)
    pixels = resampled(
        scene, Box(0, 0, height, width), geometry.pixel_edges(np.array([top, left]), (height, width))
    )
    np.testing.assert_allclose(pixels, resize(scene, 8, 10)[top : top + 4, left : left + 4], atol=1e-5)


def test_what_real_sensors_do_voids_the_guarantees(gain, image):
    episode = nextlook.calibrate(gain, corner_images(40, seed=1)).start(12, 16, seed=0)
    episode.fail(episode.next())
    episode.observe(episode.next(), np.zeros((8, 8, 3), np.uint8))
    episode.next()
    episode.observe(Box(1, 1, 4, 4), image[1:5, 1:5])
    assert finish(episode, image).lapsed == ["failed read", "resolution", "another box"]


def test_refused_calls_leave_the_episode_usable(gain, image):
    episode = gain.start(12, 16, seed=0)
    box = episode.next()
    for call, message in [
        (lambda: episode.observe(box, image[:4, :7]), "array is 4×7"),
        (lambda: episode.observe(box, image[:5, :5]), "array is 5×5"),
        (lambda: episode.observe(box, image[:1, :1]), "array is 1×1"),
        (lambda: episode.observe(Box(0, 0, 1, 1), image[:1, :1]), "less than a quarter"),
        (lambda: episode.observe(Box(-1, 0, 4, 4), image[:4, :4]), "outside"),
        (lambda: episode.observe((0, 0, 4.5, 4), image[:4, :4]), "four whole numbers"),
        (lambda: episode.observe(image[:4, :4], box), "four whole numbers"),
        (lambda: episode.fail(Box(1, 1, 4, 4)), "asked for"),
    ]:
        with pytest.raises(UsageError, match=message):
            call()
    assert_same_trace(finish(episode, image), gain.look(image, seed=0))
    stretched = gain.start(12, 16, seed=0)
    stretched.observe(box, image[box.slices].repeat(3, 1), resample=True)
    with pytest.raises(UsageError, match="Call `next` before each"):
        stretched.observe(box, image[box.slices])
    np.testing.assert_allclose(stretched.trace.probabilities[0], episode.trace.probabilities[0], atol=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"read_cost": 0},
        {"travel_cost": -1},
        {"travel_cost": float("nan")},
        {"min_gain": "1"},
        {"stop_at": "0.9"},
        {"steps": 0},
        {"steps": 4},
        {"forbidden": Box(0, 0, 1, 1)},
        {"forbidden": [(0, 0, 0, 1)]},
        {"forbidden": 3},
        {"stop_early": False, "stop_at": 0.9},
    ],
)
def test_bad_terms_are_refused(gain, options):
    with pytest.raises(UsageError):
        gain.start(12, 16, **options)


@pytest.mark.parametrize("method", [*METHODS, "gram"])
def test_an_episode_goes_on_from_its_file_at_any_point(models, image, method, tmp_path):
    models[method].save(tmp_path / "model")
    reloaded, path = nextlook.load(tmp_path / "model"), tmp_path / "episode"
    terms = {
        "travel_cost": np.float32(0.25),
        "steps": np.int64(3),
        "forbidden": [(11, 0, 1, 1)] * (method != "gram"),
    }
    steady, broken = (models[method].start(12, 16, seed=2**63, **terms) for _ in range(2))
    for turn in range(9):
        broken.save(path)
        broken = reloaded.resume(path)
        for episode in (steady, broken):
            if turn == 1:
                episode.fail(episode.next())
            elif not episode.done:
                box = episode.next()._replace(**({"top": 1, "left": 1} if turn == 2 else {}))
                episode.observe(box, image[box.slices])
    assert_same_trace(broken.trace, steady.trace)
    assert (broken.trace.route, broken.trace.cost) == (steady.trace.route, steady.trace.cost)


@pytest.mark.parametrize("entry", ['"size":\\[', '"position":\\[', '"box":\\['])
def test_an_episode_file_with_a_number_out_of_range_is_refused(gain, tmp_path, entry):
    episode, path = gain.start(12, 16, seed=0), tmp_path / "episode"
    episode.observe(box := episode.next(), corner_images(1)[0][0][box.slices])
    episode.save(path)
    with safe_open(path, "pt") as file:
        text, tensors = file.metadata()["nextlook episode"], safetensors.torch.load(path.read_bytes())
    for digits in ("9" * 30, "6553" if "position" in entry else "9" * 12):
        path.write_bytes(
            serialised(tensors, {"nextlook episode": re.sub(f"({entry})", rf"\g<1>{digits}", text)})
        )
        with pytest.raises(UsageError, match="is damaged"):
            gain.resume(path)


def test_foreign_damaged_and_newer_episode_files_are_refused(models, gain, tmp_path):
    episode, path = gain.start(12, 16), tmp_path / "episode"
    episode.save(path)
    with pytest.raises(UsageError, match="other weights"):
        models["ram"].resume(path)
    safetensors.torch.save_file({}, path, {"nextlook episode": '{"format_version": 99}'})
    with pytest.raises(UsageError, match="Upgrade"):
        gain.resume(path)
    path.write_text("my notes")
    for call in (gain.resume, episode.save):
        with pytest.raises(UsageError, match="episode"):
            call(path)
    assert path.read_text() == "my notes"


@pytest.mark.parametrize("method", ["gain", "expac", "rbm"])
@pytest.mark.slow
def test_threads_share_a_model(models, data, method):
    def play(seed):
        return finish(models[method].start(12, 16, seed=seed, travel_cost=seed % 2), data[0][seed])

    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(play, range(24)))
    for seed, trace in enumerate(together):
        assert_same_trace(trace, play(seed), 1e-6)
