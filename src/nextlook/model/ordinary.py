"""Measures the training scenes, for the record by which a model holds a scene that is nothing like them.

It takes reads at random places, so it needs no weights, and the record suits any policy.
"""

from collections.abc import Iterator
from itertools import compress, islice
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from nextlook.core.interfaces import Sensor
from nextlook.core.ordinary import Limits, Ordinary
from nextlook.core.policies import random_candidates
from nextlook.core.scene import Scene
from nextlook.core.seeds import Seeds
from nextlook.model.config import ModelConfig, OwnCode
from nextlook.portable.grid import splitmix
from nextlook.portable.held import SUMS, Figures, Inspector

_BATCHES = 8  # of episodes
_MOST_EPISODES_A_SCENE = 32
_MOST_VALUES = 1 << 27  # that are read
_MOST_READS = 8  # of an episode
_RARE = 0.001  # the share of episodes that may lie outside a range, before its margin
_RARELY_BLANK = 0.003  # of episodes at random places, which are blank more often than a policy's
_FAR = 8  # deviations of the training pixels from any level, or times the highest peak
_GRAINIER = 0.2
_NEARLY_GREY = 0.3  # of the median colour. Among more scenes, a grey one would have shown, so it is less.
_FEW_SCENES = 100


def with_record(config: ModelConfig, own: OwnCode, scenes: Any) -> ModelConfig:
    """`scenes` are the training scenes: anything with a length, that gives a `Scene` for each place."""
    sensor, units = config.plain_sensor(own), config.preprocessing
    inspector, deviation = Inspector(units, None, config.types), max(units.deviation)
    tallies, values, needs_colour = [], 0, units.channels == 3
    for batch, seeds in _batches(sensor, scenes):
        reads = [*islice(random_reads(sensor, batch, seeds), min(config.stop.steps, _MOST_READS))]
        tallies.append(np.array([inspector.tally(each) for each in reads]))
        colourless = compress(batch, tallies[-1][..., -1].max(axis=0) <= inspector.rounding)
        needs_colour = needs_colour and not any(map(_is_grey, dict.fromkeys(colourless)))
        if (values := values + sum(each.size for each in reads)) > _MOST_VALUES:
            break
    sums, maxima = np.split(np.concatenate(tallies, axis=1), [SUMS], axis=-1)  # (reads, episodes, entries)
    so_far = np.concatenate([sums.cumsum(axis=0), np.maximum.accumulate(maxima)], axis=-1)
    by_reads = [Figures(*np.array([*map(inspector.figures, each)]).T) for each in so_far.tolist()]
    first, last = by_reads[0], by_reads[-1]
    ordinary = Ordinary(
        by_reads=tuple(_limits(each, inspector.rounding, deviation, len(scenes)) for each in by_reads),
        levels=(first.level.min() - _FAR * deviation, first.level.max() + _FAR * deviation),
        peak=_FAR * max(last.peak.max(), deviation),
        needs_colour=needs_colour,
    )
    return config.model_copy(update={"ordinary": ordinary})


def _batches(sensor: Sensor, scenes: Any) -> Iterator[tuple[list[Scene], Seeds]]:
    """Scenes that the space sees at one size, with seeds. Few scenes are used often, if their reads vary."""
    space, order = sensor.space, np.random.default_rng(0).permutation(len(scenes))
    firsts = space.candidates(np.zeros((1, 0, space.axes), np.int64), np.array([scenes[0].size])).shape[1]
    places = np.resize(
        order, min(_BATCHES * space.batch_size, len(order) * min(firsts, _MOST_EPISODES_A_SCENE))
    )
    for start in range(0, len(places), space.batch_size):
        some = places[start : start + space.batch_size].tolist()
        opened = {place: scenes[place] for place in set(some)}
        for rows in space.alike([opened[place].size for place in some]):
            yield [opened[some[row]] for row in rows], splitmix(start, rows)


@torch.no_grad()
def random_reads(sensor: Sensor, scenes: list[Scene], seeds: Seeds) -> Iterator[NDArray[np.float32]]:
    """The pixels (scenes, height, width, channels) of each read. An overview is the only one."""
    space, sizes = sensor.space, np.array([scene.size for scene in scenes])
    read, history = sensor._reader(scenes, sizes), np.zeros((len(scenes), 0, space.axes), np.int64)
    while True:
        positions = random_candidates(space, history, sizes, seeds)
        yield sensor.pixels_in(read(np.arange(len(scenes)), positions))
        if space.is_overview(positions).any():
            return
        history = np.concatenate([history, positions[:, None]], axis=1)


def _is_grey(scene: Scene) -> bool:
    pixels = (
        np.nan_to_num(np.asarray(sample, np.float32))
        if (sample := scene.sample()) is not None
        else np.zeros(1)
    )
    return bool(np.ptp(pixels) and not np.ptp(pixels, axis=-1).any())


def _limits(seen: Figures, rounding: float, deviation: float, scenes: int) -> Limits:
    """From the figures (episodes,) of ordinary scenes."""
    if not (has_content := seen.contrast > rounding).any():
        return Limits(blank=(seen.level.min() - deviation, seen.level.max() + deviation))
    flat, peaks = _far_below(seen.contrast[has_content]), seen.peak[has_content]
    blank = seen.level[seen.contrast <= max(flat, rounding)]
    is_common = len(blank) > _RARELY_BLANK * len(has_content)
    nearly_grey = _NEARLY_GREY * min(1, _FEW_SCENES / scenes) * np.median(seen.colour)
    return Limits(
        flat=flat,
        blank=(blank.min() - deviation, blank.max() + deviation) if is_common else None,
        noise=(np.quantile(seen.grain, 1 - _RARE) + _GRAINIER, 2 * np.quantile(seen.roughness, 1 - _RARE)),
        dim=_far_below(peaks),
        # No ordinary scene has another type, so this needs less margin. 12 bits in 16 give a sixteenth.
        dim_in_other_type=max(0, np.quantile(peaks, _RARE) / 2, np.median(peaks) / 8),
        colourful=bool(np.quantile(seen.colour, _RARE) > max(nearly_grey, rounding)),
    )


def _far_below(values: NDArray[np.float64]) -> float:
    """As many times below the lowest as that is below the median, and at least four times."""
    lowest, median = np.quantile(values, [_RARE, 0.5])
    return lowest * min(0.25, lowest / median) if lowest > 0 else 0.0
