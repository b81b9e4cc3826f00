"""How many scenes a calibrated model flags as unfamiliar: its test images, spoilt copies, and other data."""

import argparse
from collections.abc import Iterable

import numpy as np

import nextlook
from nextlook.analysis.cases import select
from nextlook.core.seeds import COMMAND_SEED
from nextlook.data.readers import read_data
from nextlook.model.classifier import Case, Classifier
from nextlook.model.model import classifier_of
from nextlook.scenes.images import open_scene
from nextlook.scenes.resample import resize

SPOILT = {
    "as they are": lambda scene, _: scene,
    "blank, at any grey": lambda scene, random: np.full_like(scene, random.integers(256)),
    "black": lambda scene, _: np.zeros_like(scene),
    "inverted": lambda scene, _: 255 - scene,
    "12 bits in 16": lambda scene, _: scene.astype(np.uint16) * 16,
}


def report(name: str, model: Classifier, scenes: Iterable[np.ndarray]) -> None:
    flags = [
        trace.unfamiliar
        for _, trace in model.episodes(Case(open_scene(each), 0, COMMAND_SEED) for each in scenes)
    ]
    print(f"{name}: {np.mean(flags):.1%} of {len(flags):,}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", help="8-bit images like those of calibration")
    parser.add_argument("others", nargs="*", help="data of other domains, which is resized to match")
    parser.add_argument("--limit", type=int, default=1000)
    given = parser.parse_args()
    model, random = classifier_of(nextlook.load(given.model)), np.random.default_rng(0)

    def scenes_of(data: str, split: str | None) -> list[np.ndarray]:
        chosen = select(model, read_data(data), split, given.limit, 0)
        return [chosen.examples[index].open().read() for index in chosen.indices]

    scenes = scenes_of(given.data, None)
    for name, spoil in SPOILT.items():
        report(name, model, (spoil(scene, random) for scene in scenes))
    for other in given.others:
        resized = (resize(scene, *scenes[0].shape[:2]) for scene in scenes_of(other, "all"))
        report(other, model, (scene.round().astype(np.uint8) for scene in resized))


if __name__ == "__main__":
    main()
