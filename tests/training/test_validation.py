import json
import re
import signal

import numpy as np
import pytest

import nextlook
from nextlook import NextlookWarning
from nextlook.analysis.doubts import Race
from nextlook.analysis.estimates import balanced_share, share
from nextlook.analysis.scoring import beats_chance, beside_commonest
from nextlook.parts import FixedPolicy, RandomPolicy
from nextlook.training.checkpoint import read_checkpoint

from toys import corner_images, prepared, spot_scenes, train_tiny, uneven, write_scenes


@pytest.mark.learns
def test_without_any_evidence_the_probability_is_the_frequency_and_a_constant_answer_is_told():
    blank = np.random.default_rng(0).integers(127, 129, (600, 12, 16, 3), dtype=np.uint8), uneven(600, 0)[1]
    with pytest.warns(NextlookWarning, match="no evidence.*always saying 'dark' gets 90.0%"):
        model = train_tiny(blank, {"weight_decay": 1, "validate_every": 99}, "random", epochs=2)
    beliefs = [model.look(image, seed=0).probabilities[-1, 1] for image in blank[0][:40]]
    assert 0.04 < np.mean(beliefs) < 0.2  # and 0.31 as it was trained
    with pytest.warns(NextlookWarning, match="no better than the commonest class"):
        nextlook.evaluate(model, blank)


def test_the_first_few_validation_images_hold_the_rare_class():
    for seed in range(3):
        labels = prepared(uneven(1500, 0, every=75), seed=seed, steps=3).validation.labels
        assert labels[:16].sum() == labels.sum() == 2


def test_validation_goes_by_balanced_accuracy(tmp_path):
    train_tiny(uneven(200, 0), method="gain", epochs=3, out=tmp_path)
    rows = map(json.loads, (tmp_path / "metrics.jsonl").read_text().splitlines())
    best = max(np.mean(row["validation_balanced_accuracy"]) for row in rows)
    state = read_checkpoint(tmp_path / "checkpoint.safetensors").state
    assert state.best_score[0] == pytest.approx(best)


@pytest.mark.parametrize(
    ("right", "counts", "is_told"),
    [
        ([95, 0], [95, 5], True),
        ([95, 5], [95, 5], False),
        ([90, 5], [95, 5], False),  # no more accurate, but it finds the rare class
        ([90, 1], [95, 5], True),
        ([50, 1], [50, 50], True),
        ([9] * 9, [80] * 9, True),
    ],
)
def test_a_model_must_clearly_beat_the_commonest_class(right, counts, is_told):
    assert bool(beside_commonest(np.array(right), np.array(counts), [*"abcdefghi"], "images")) == is_told


def test_the_doubt_agrees_with_the_printed_intervals_and_a_guess_seldom_escapes_it():
    random, escapes = np.random.default_rng(0), []
    for _ in range(300):
        counts = random.integers(1, 60, random.integers(2, 5))
        right, labels = (
            random.binomial(counts, random.random(len(counts)) ** 0.5),
            np.arange(len(counts)).repeat(counts),
        )
        hits, groups = (
            np.concatenate([np.arange(n) < k for n, k in zip(counts, right, strict=True)]),
            np.arange(len(labels)),
        )
        if share(hits, groups).interval[0] > counts.max() / counts.sum() or balanced_share(
            hits, labels, groups
        ).interval[0] > 1 / len(counts):
            assert beats_chance(right, counts)
        guesses = random.binomial(counts, random.dirichlet(np.ones(len(counts))), (10, len(counts)))
        escapes.append(any(beats_chance(each, counts, 10) for each in guesses))
    assert np.mean(escapes) < 0.05


def test_a_policy_is_not_doubted_where_nothing_is_left_to_gain(trained):
    race = Race(trained._classifier)
    for accuracy, is_told in ((1, False), (0.7, True)):
        race._rows = [(label, accuracy, accuracy) for label in ("dark", "light") * 20]
        assert bool(race.doubt) == is_told


@pytest.mark.learns
def test_a_policy_that_is_no_better_than_random_places_is_told(data, recwarn):
    class Idle(RandomPolicy):
        is_adaptive = True

    class Keen(FixedPolicy):
        is_adaptive = True

    trained, images = train_tiny(data, method="gain", epochs=12), corner_images(100, seed=4)
    recwarn.clear()
    nextlook.evaluate(trained.with_policy(lambda _: Keen([(0, 12), (0, 0), (4, 4)], None)), images)
    assert not [each for each in recwarn if "random places" in str(each.message)]
    with pytest.warns(NextlookWarning, match="no better than random places"):
        nextlook.evaluate(trained.with_policy(Idle), images)


def noise(count):
    return np.random.default_rng(0).integers(0, 256, (count, 12, 16), np.uint8), np.arange(count) % 2


@pytest.mark.parametrize("validation", [0, 1, 2, 6, 19])
def test_a_model_at_chance_is_told_however_few_images_validate_it(validation):
    images, labels = noise(24)
    splits = {
        "train": (corner_images(24)[0], labels),
        "validation": (images[:validation], labels[:validation]),
    }
    with pytest.warns(NextlookWarning, match="may be no better than chance.*raise --epochs"):
        train_tiny(splits if validation else noise(2), method="random", epochs=1)


def test_the_warning_outlives_a_resumed_run_whose_best_weights_came_before(tmp_path):
    still = {"learning_rate": 1e-30, "fixations": [(0, 0), (0, 4), (0, 8)], "controller_rate": 1e-30}
    with pytest.raises(KeyboardInterrupt):
        train_tiny(
            noise(200), still, "rbm", out=tmp_path, callbacks=[lambda _: signal.raise_signal(signal.SIGINT)]
        )
    with pytest.warns(NextlookWarning, match="Training found no evidence"):
        nextlook.train(noise(200), out=tmp_path, resume=True, progress=False)


@pytest.mark.parametrize(
    ("options", "flags"),
    [
        ({"method": "zoom"}, {"--minutes", "--boxes"}),
        ({"method": "zoom", "boxes": True, "epochs": 1}, {"--epochs"}),
        ({"method": "zoom", "boxes": True, "backbone": "none"}, {"--minutes", "--backbone"}),
        ({"method": "gain"}, {"--minutes", "--backbone"}),
        ({"method": "gain", "backbone": "none", "size": (24, 32)}, {"--minutes", "--method"}),
    ],
)
def test_the_advice_follows_from_the_flags_that_were_used(tmp_path, options, flags):
    folder, table = write_scenes(tmp_path, *spot_scenes(8))
    with pytest.warns(NextlookWarning) as caught:
        advice = prepared(folder, **options | {"boxes": table if "boxes" in options else None}).advice
    for_few = next(str(each.message) for each in caught if "There are only" in str(each.message))
    assert set(re.findall(r"--\w+", advice)) == flags
    assert set(re.findall(r"--\w+", for_few)) == flags - {"--minutes", "--epochs"}
