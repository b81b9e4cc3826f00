"""Drive a simulated microscope stage, with and without a price on travel.

    python examples/microscope.py MODEL MNIST/t10k-images-idx3-ubyte.gz MNIST/t10k-labels-idx1-ubyte.gz

Each digit is a slide, and the model sees only what the stage is moved to.
"""

import argparse
import gzip
import math
from pathlib import Path

import numpy as np

import nextlook

MICRONS_A_PIXEL = 50


class Stage:
    """Stands in for the hardware, and keeps its own odometer."""

    def __init__(self, slide: np.ndarray) -> None:
        self._slide = slide
        self._place: tuple[float, float] | None = None
        self.microns = 0.0

    def read(self, box: nextlook.Box) -> np.ndarray:
        place = box.top + box.height / 2, box.left + box.width / 2
        self.microns += MICRONS_A_PIXEL * math.dist(self._place or place, place)
        self._place = place
        return self._slide[box.slices]


def scan(model: nextlook.Model, slides: np.ndarray, labels: np.ndarray, travel_cost: float) -> np.ndarray:
    """The accuracy, the mean travel in microns, and the mean number of reads."""
    outcomes = []
    for seed, (slide, label) in enumerate(zip(slides, labels, strict=True)):
        stage = Stage(slide)
        episode = model.start(*slide.shape[:2], seed=seed, travel_cost=travel_cost, stop_early=False)
        while not episode.done:
            box = episode.next()
            episode.observe(box, stage.read(box))
        trace = episode.trace
        outcomes.append((trace.label == str(label), stage.microns, trace.steps))
    return np.mean(outcomes, axis=0)


def read_idx(path: Path, header: int) -> np.ndarray:
    content = path.read_bytes()
    return np.frombuffer(
        gzip.decompress(content) if path.suffix == ".gz" else content, np.uint8, offset=header
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("model", "images", "labels"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--travel-cost", type=float, default=0.35, help="of one pixel, where a read costs 1")
    parser.add_argument("--limit", type=int, help="scan only this many slides")
    given = parser.parse_args()
    model = nextlook.load(given.model)
    slides = read_idx(given.images, 16).reshape(-1, 28, 28)[: given.limit]
    labels = read_idx(given.labels, 8)[: given.limit]
    for cost in (0, given.travel_cost):
        accuracy, microns, reads = scan(model, slides, labels, cost)
        print(f"Travel cost {cost:g}: {accuracy:.2%} right, {microns:,.0f} µm of travel, {reads:.1f} reads")
