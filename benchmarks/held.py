"""How many ordinary and spoilt scenes are held, by a record of 60 others. All are from the training split.

The record needs no weights, so nothing is trained. Small images get 7 glimpses at random, and large scenes
their overview.
"""

import argparse
import math
from itertools import islice

import numpy as np

from nextlook.core.geometry import Geometry
from nextlook.core.preprocessing import Preprocessing
from nextlook.core.pyramid import Pyramid
from nextlook.core.scene import Scene
from nextlook.data.dataset import UNSPLIT, evenly_spaced
from nextlook.data.readers import read_data
from nextlook.methods.base import Method
from nextlook.model.config import ModelConfig, OwnCode, StopConfig
from nextlook.model.ordinary import random_reads, with_record
from nextlook.portable.held import Inspector
from nextlook.portable.units import to_channels
from nextlook.scenes.images import open_scene

SPOILT = {
    "black": lambda pixels, _: np.zeros_like(pixels),
    "saturated": lambda pixels, _: np.full_like(pixels, 255),
    "flat": lambda pixels, random: np.full_like(pixels, random.integers(256)),
    "dark noise": lambda pixels, random: random.poisson(3, pixels.shape).astype(np.uint8),
    "noise": lambda pixels, random: random.integers(0, 256, pixels.shape, np.uint8),
    "one grey band": lambda pixels, _: pixels[..., :1],
    "three equal bands": lambda pixels, _: pixels[..., :1].repeat(3, axis=-1),
    "12 bits in 16": lambda pixels, _: pixels.astype(np.uint16) * 16,
}
OVERVIEW_SIDE = 192  # at most


class Overviews(Method):
    space_class = Pyramid


def as_read(pixels: np.ndarray) -> Scene:
    level = max(0, math.ceil(math.log2(max(pixels.shape[:2]) / OVERVIEW_SIDE)))
    return open_scene(np.round(open_scene(pixels).read(level)).astype(pixels.dtype))


def record_of(scenes: list[Scene], steps: int) -> ModelConfig:
    channels = max(scene.shape[2] for scene in scenes)
    values = np.concatenate([to_channels(scene.read(), channels).reshape(-1, channels) for scene in scenes])
    height, width = scenes[0].size
    if max(height, width) <= 64:
        space, method = Geometry(height=height, width=width, glimpse=8, stride=4), Method
    else:
        space, method, steps = Pyramid(levels=(0,), patch=16), Overviews, 1
    config = ModelConfig(
        method=method.__name__,
        own_method=True,
        classes=("a", "b"),
        geometry=space.model_dump(),
        preprocessing=Preprocessing(
            white=255, mean=values.mean(0).tolist(), deviation=values.std(0).tolist()
        ),
        stop=StopConfig(steps=steps),
        settings={},
        types=("uint8",),
    )
    return with_record(config, OwnCode(method), scenes)


def held(config: ModelConfig, scenes: list[Scene], random: np.random.Generator) -> list[str | None]:
    sensor = config.plain_sensor(OwnCode(Overviews if config.method == "Overviews" else Method))
    inspector, steps, reasons = (
        Inspector(config.preprocessing, config.ordinary, config.types),
        config.stop.steps,
        [],
    )
    for rows in sensor.space.alike([scene.size for scene in scenes]):
        some, seeds = [scenes[row] for row in rows], random.integers(2**62, size=len(rows), dtype=np.uint64)
        tallies = inspector.tally(np.hstack([*islice(random_reads(sensor, some, seeds), steps)]))
        for tally, scene in zip(tallies, some, strict=True):
            reasons.append(inspector.why_held(tally, steps, scene.dtype.name, scene.shape[2]))
    return reasons


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+", help="data sets of 8-bit images")
    parser.add_argument("--limit", type=int, default=400, help="images of each")
    parser.add_argument("--records", type=int, default=10)
    parser.add_argument("--scenes", type=int, default=60, help="of each record")
    parser.add_argument("--steps", type=int, default=7)
    given, random = parser.parse_args(), np.random.default_rng(0)
    for data in given.data:
        splits = read_data(data)
        examples = splits.get("train") or splits[UNSPLIT]
        examples = [examples[place] for place in evenly_spaced(len(examples), given.limit)]
        scenes = [as_read(example.open().read()) for example in examples]
        few = [example.open().read() for example in examples[: 20 if scenes[0].nbytes < 9999 else 3]]
        spoilt = {
            name: [as_read(spoil(pixels, random)) for pixels in few]
            for name, spoil in SPOILT.items()
            if "band" not in name or few[0].shape[2] == 3
        }
        reasons = {name: [] for name in ["ordinary", *spoilt]}
        for _ in range(given.records):
            order = [scenes[place] for place in random.permutation(len(scenes))]
            config = record_of(order[: given.scenes], given.steps)
            for name, some in {"ordinary": order[given.scenes :], **spoilt}.items():
                reasons[name] += held(config, some, random)
        ordinary = reasons.pop("ordinary")
        causes = sorted({reason[:24] for reason in ordinary if reason})
        print(f"{data}: ordinary {np.mean(list(map(bool, ordinary))):.2%} of {len(ordinary):,} {causes}")
        print(
            "  " + ", ".join(f"{name} {np.mean(list(map(bool, each))):.0%}" for name, each in reasons.items())
        )


if __name__ == "__main__":
    main()
