"""Do the promises hold? Calibrate on many random samples of the images that had no say in a model.

Those images stand for the world: each sample is drawn from them with replacement, and judged on them all.
So a broken promise is the calibration's, and not the noise of a small test.
"""

import argparse

import numpy as np

import nextlook
from nextlook.analysis.calibration import fit_rules, play
from nextlook.analysis.calibration_data import find_pool, share_out
from nextlook.analysis.guarantees import Played, at
from nextlook.analysis.promises import Promises
from nextlook.data.readers import read_data
from nextlook.model.model import classifier_of
from nextlook.progress import quietly


def outcome(sample: Played, world: Played, promises: Promises, watched: int) -> dict[str, np.ndarray]:
    """Each figure for each run: with a seed for each image and, if it matters, with the commands' one."""
    _, for_rule, for_sets = share_out(np.arange(30), np.arange(len(sample)), promises)
    of_class = for_rule[sample.labels[for_rule] == watched]
    thresholds, recall, floor = fit_rules(sample[for_rule], sample[of_class], sample[for_sets], promises)
    stops, labels = world.stops(thresholds, recall), world.labels[:, None]
    named = world.named(stops, recall)
    accuracy = (named == labels).mean(axis=0)
    figures = {"accuracy": accuracy, "glimpses saved": 1 - (stops.mean(axis=0) + 1) / world.truth.shape[-1]}
    if promises.max_loss:
        figures["loss"] = (world.named(world.stops(None), recall) == labels).mean(axis=0) - accuracy
        figures["samples that lose too much"] = figures["loss"] > promises.max_loss
    if recall:
        figures["recall"] = (named[world.labels == watched] == watched).mean(axis=0)
        figures["samples that recall too few"] = figures["recall"] < recall.share
        figures["false alarms"] = (named[world.labels != watched] == watched).mean(axis=0)
    if floor is not None:
        in_set = at(world.truth, stops) >= at(world.sureness, stops).clip(max=floor)
        figures["coverage"] = (in_set & (named >= 0) | (named == labels)).mean(axis=0)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", help="what the model was trained on, with any other images")
    parser.add_argument("--max-loss", type=float)
    parser.add_argument("--confidence", type=float, default=0.95)
    parser.add_argument("--coverage", type=float)
    parser.add_argument("--recall", metavar="CLASS=FRACTION", default="")
    parser.add_argument("--splits", type=int, default=200)
    parser.add_argument("--images", type=int, nargs="+", default=[2000], help="in a sample")
    given = parser.parse_args()
    model, (name, _, share) = classifier_of(nextlook.load(given.model)), given.recall.rpartition("=")
    promises = Promises.of(
        given.max_loss, given.confidence, given.coverage, {name: float(share)} if name else None
    )
    pool = find_pool(model, read_data(given.data), "all", 0, promises.watched)
    record = play(model, pool, promises, nextlook.EpisodeOptions(), 0, quietly)
    world, random = record.played[record.for_temperatures :], np.random.default_rng(0)
    watched = model.classes.index(name) if name else -1
    for images in given.images:
        samples = (world[random.integers(len(world), size=images)] for _ in range(given.splits))
        outcomes = [outcome(sample, world, promises, watched) for sample in samples]
        print(
            f"{given.splits} samples of {images:,} from {len(world):,} images; any seed | the commands' seed"
        )
        for figure in outcomes[0]:
            means = np.mean([each[figure] for each in outcomes], axis=0)
            print(f"  {figure}: {' | '.join(f'{mean:.2%}' for mean in means)}")


if __name__ == "__main__":
    main()
