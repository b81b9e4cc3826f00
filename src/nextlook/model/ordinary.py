"""Measures the training scenes, for the record by which a model holds a scene that is nothing like them.

It takes reads at random places, so it needs no weights, and the record suits any policy.
"""

from collections.abc import Iterator
from itertools import islice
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
from nextlook.portable.held import GRAINY, SUMS, Figures, Inspector

_BATCHES = 8  # of episodes
_MOST_EPISODES_A_SCENE = 32
_MOST_VALUES = 1 << 27  # that are read
_MOST_READS = 8  # of an episode
_RARE = 0.001  # the share of episodes that may lie outside a range, before its margin
_FAR = 8  # deviations of the training pixels from any level, or times the highest peak
_NEARLY_GREY = 0.15  # of the median colour


def with_record(config: ModelConfig, own: OwnCode, scenes: Any) -> ModelConfig:
    """`scenes` are the training scenes: anything with a length, that gives a `Scene` for each place."""
    sensor, units = config.plain_sensor(own), config.preprocessing
    inspector, deviation = Inspector(units, None, config.types), max(units.deviation)
    tallies, values = [], 0
    for batch, seeds in _batches(sensor, scenes):
        reads = [*islice(_random_reads(sensor, batch, seeds), min(config.stop.steps, _MOST_READS))]
        tallies.append(np.stack([inspector.tally(each).T for each in reads]))
        if (values := values + sum(each.size for each in reads)) > _MOST_VALUES:
            break
    sums, maxima = np.split(np.concatenate(tallies, axis=1), [SUMS], axis=-1)  # (reads, episodes, entries)
    so_far = np.concatenate([sums.cumsum(axis=0), np.maximum.accumulate(maxima)], axis=-1)
    by_reads = [Figures(*np.array([*map(inspector.figures, each)]).T) for each in so_far.tolist()]
    first, last = by_reads[0], by_reads[-1]
    is_grey = (last.colour <= inspector.rounding) & (last.contrast > inspector.rounding)
    ordinary = Ordinary(
        by_reads=tuple(_limits(each, inspector.rounding, deviation) for each in by_reads),
        levels=(first.level.min() - _FAR * deviation, first.level.max() + _FAR * deviation),
        peak=_FAR * max(last.peak.max(), deviation),
        needs_colour=bool(units.channels == 3 and not is_grey.any()),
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
def _random_reads(sensor: Sensor, scenes: list[Scene], seeds: Seeds) -> Iterator[NDArray[np.float32]]:
    """The pixels (scenes, height, width, channels) of each read. An overview is the only one."""
    space, sizes = sensor.space, np.array([scene.size for scene in scenes])
    read, history = sensor._reader(scenes, sizes), np.zeros((len(scenes), 0, space.axes), np.int64)
    while True:
        positions = random_candidates(space, history, sizes, seeds)
        yield sensor.pixels_in(read(np.arange(len(scenes)), positions))
        if space.is_overview(positions).any():
            return
        history = np.concatenate([history, positions[:, None]], axis=1)


def _limits(seen: Figures, rounding: float, deviation: float) -> Limits:
    """From the figures (episodes,) of ordinary scenes."""
    if not (has_content := seen.contrast > rounding).any():
        return Limits(blank=(seen.level.min() - deviation, seen.level.max() + deviation))
    flat, peaks = _far_below(seen.contrast[has_content]), seen.peak[has_content]
    blank = seen.level[seen.contrast <= max(flat, rounding)]
    is_common = len(blank) > _RARE * len(has_content)
    return Limits(
        flat=flat,
        blank=(blank.min() - deviation, blank.max() + deviation) if is_common else None,
        noise=2 * np.quantile(seen.roughness * (seen.grain > 0.8 * GRAINY), 1 - _RARE),
        dim=_far_below(peaks),
        # No ordinary scene has another type, so this needs less margin. 12 bits in 16 give a sixteenth.
        dim_in_other_type=max(0, np.quantile(peaks, _RARE) / 2, np.median(peaks) / 8),
        colourful=bool(np.quantile(seen.colour, _RARE) > _NEARLY_GREY * np.median(seen.colour)),
    )


def _far_below(values: NDArray[np.float64]) -> float:
    """As many times below the lowest as that is below the median, and at least four times."""
    lowest, median = np.quantile(values, [_RARE, 0.5])
    return lowest * min(0.25, lowest / median) if lowest > 0 else 0.0
