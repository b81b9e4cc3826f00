"""Do the promises hold? Calibrate and test on many random splits of a model's calibration and test images."""

import argparse

import numpy as np

import nextlook
from nextlook.analysis.calibration import Beliefs, Promises, fit_values
from nextlook.analysis.calibration_data import share_out
from nextlook.analysis.cases import select
from nextlook.analysis.guarantees import stopping_steps
from nextlook.core.calibration import in_label_set, tempered
from nextlook.data.dataset import Splits
from nextlook.data.readers import read_data
from nextlook.model.model import classifier_of


def play(model: nextlook.Model, splits: Splits, *parts: str) -> Beliefs:
    plain, probabilities, labels = classifier_of(model).with_calibration(None), [], []
    for part in parts:
        for case, trace in plain.episodes(select(plain, splits, part, None, 0).cases(plain, True)):
            probabilities.append(trace.probabilities)
            labels.append(case.label)
    return Beliefs(np.array(probabilities), np.array(labels))


def outcome(validation: Beliefs, calibration: Beliefs, test: Beliefs, promises: Promises) -> list[float]:
    """On the test images: the loss, the accuracy, the glimpses, the coverage and the sets' size."""
    rows = (np.arange(len(played.labels)) for played in (validation, calibration))
    _, for_rule, for_sets = share_out(*rows, **vars(promises))
    fitted = fit_values(validation, calibration[for_rule], calibration[for_sets], promises)
    beliefs, images = tempered(test.probabilities, fitted["temperatures"]), np.arange(len(test.labels))
    stops = stopping_steps(beliefs.max(axis=-1), fitted["thresholds"] and np.float32(fitted["thresholds"]))
    is_right = beliefs.argmax(axis=-1) == test.labels[:, None]
    accuracy = is_right[images, stops].mean()
    sets = in_label_set(beliefs[images, stops], 1 if promises.coverage is None else fitted["set_floor"])
    covered = sets[images, test.labels].mean()
    return [is_right[:, -1].mean() - accuracy, accuracy, stops.mean() + 1, covered, sets.sum(axis=1).mean()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", help="what the model was trained on")
    parser.add_argument("--max-loss", type=float, default=0.01)
    parser.add_argument("--confidence", type=float, default=0.95)
    parser.add_argument("--coverage", type=float)
    parser.add_argument("--splits", type=int, default=200)
    parser.add_argument("--images", type=int, default=2000, help="to calibrate on; the others test")
    given = parser.parse_args()
    model, splits = nextlook.load(given.model), read_data(given.data)
    promises = Promises(given.max_loss, given.confidence, given.coverage)
    validation, pool = play(model, splits, "validation"), play(model, splits, "calibration", "test")
    random, outcomes = np.random.default_rng(0), []
    for _ in range(given.splits):
        calibration, test = np.split(random.permutation(len(pool.labels)), [given.images])
        outcomes.append(outcome(validation, pool[calibration], pool[test], promises))
    loss, accuracy, glimpses, coverage, size = np.array(outcomes).T
    print(f"{given.splits} splits into {len(calibration):,} calibration and {len(test):,} test images")
    print(f"Accuracy {accuracy.mean():.2%}, which loses {100 * loss.mean():.2f} points")
    print(f"Splits that lose more than allowed: {(loss > given.max_loss).mean():.1%}")
    print(f"Glimpses {glimpses.mean():.2f}, which saves {1 - glimpses.mean() / model.steps:.1%}")
    if given.coverage:
        error = coverage.std(ddof=1) / given.splits**0.5
        print(f"Coverage {coverage.mean():.2%} ± {error:.2%} (standard error), with {size.mean():.2f} labels")


if __name__ == "__main__":
    main()
