"""The pass over the good scenes that fills the memories."""

import math
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from nextlook.methods.lessons import Allowance, Lessons
from nextlook.methods.zoom.normal.gallery import Gallery, mirrored
from nextlook.methods.zoom.normal.memory import contrast_power, coreset
from nextlook.methods.zoom.normal.surprise import CELL, LAYOUT, PATCH, PICTURE, Surprise
from nextlook.methods.zoom.views import best_apart, lattice, windows_around

_POOL = 12  # candidates for each entry of a memory
_FEWEST_VIEWS = 320  # so that scenes are seen at several shifts
_SHIFTS = 16  # the most of those
_TRIAL, _TRIED = 24, 4  # scenes that are remembered to try the mirrors, and those that are mirrored
_ALIKE = 2.0  # the log-odds by which a mirror may be more surprising than its scene
_WHITENED = 20_000  # features


def picture_of(lessons: Lessons, index: int) -> Tensor:
    """An episode's first read (1, height, width, channels)."""
    batch = lessons.batch([index])
    first = batch.sensor.space.candidates(np.zeros((1, 0, batch.sensor.space.axes), np.int64), batch.sizes)
    return batch.glimpses(torch.from_numpy(first[:, :1]).to(batch.labels.device))[0]


def key_of(picture: Tensor) -> int:
    """By which a model that goes on from this one knows the scenes that it has."""
    return zlib.crc32(picture.cpu().numpy().tobytes())


@dataclass
class _Pool:
    """Candidates for one memory."""

    quota: int  # for each view
    features: list[Tensor] = field(default_factory=list)
    owners: list[Tensor] = field(default_factory=list)

    def add(self, features: Tensor, key: int, generator: torch.Generator) -> None:
        """Most of a scene is often plain ground, so a place is likelier to be taken the less usual it is."""
        features = features.flatten(0, -2)
        weights = (features - features[::7].median(dim=0).values).square().sum(dim=1).cpu() + 1e-9
        taken = torch.multinomial(weights, min(self.quota, len(weights)), generator=generator)
        self.features.append(features[taken].half())
        self.owners.append(torch.full((len(taken),), key, device=features.device))


class Remembering:
    """A *view* is a good scene, perhaps a little shifted, and mirrored in a way that such scenes may be."""

    def __init__(
        self,
        surprise: Surprise,
        lessons: Lessons,
        allowance: Allowance,
        generator: torch.Generator,
        views: int,
    ) -> None:
        self._surprise, self._lessons, self._allowance = surprise, lessons, allowance
        self._generator, self._most_views = generator, views
        # What a model that this one goes on from has learned. It stays, and so do its descriptors.
        self._inherited = {
            kind: (memory.entries[memory.is_used], memory.owners[memory.is_used])
            for kind, memory in surprise.memories.items()
            if memory.is_used.any()
        }
        known = {key for _, owners in self._inherited.values() for key in owners.unique().tolist()}
        order = torch.randperm(len(lessons), generator=generator).tolist()
        good = [index for index in order if not lessons.labels[index]][:views]
        keys = {index: key_of(picture_of(lessons, index)) for index in good}
        self._keys = {index: key for index, key in keys.items() if key not in known}
        self.worst: dict[int, float] = {}  # by index, each scene's greatest surprise beside the others

    @property
    def is_first(self) -> bool:
        return not self._inherited

    def ways(self) -> Tensor:
        """Whether (8,) scenes that are mirrored in each way are as usual as those that are not."""
        trial, pool = [*self._keys.items()][:_TRIAL], self._pool(PICTURE, _TRIAL * 3)
        for done, (index, key) in enumerate(trial):
            self._allowance.show("Trying mirrors", done / len(trial))
            pool.add(self._surprise.features(PICTURE, picture_of(self._lessons, index)), key, self._generator)
            if done >= _TRIED and self._allowance.spent() > 0.05:
                break
        self._fill(PICTURE, pool)
        totals = torch.zeros(8)
        for tried, (index, key) in enumerate(trial[:_TRIED], start=1):  # noqa: B007
            picture = picture_of(self._lessons, index)
            for way in range(8):
                descriptors = self._surprise.descriptors(PICTURE, mirrored(picture, way))
                logits = self._surprise.log_odds(PICTURE, descriptors, key).flatten().cpu()
                totals[way] += logits.topk(math.ceil(len(logits) / 20)).values.mean()
            if self._allowance.spent() > 0.12:
                break
        self.worst.clear()
        return (totals <= totals[0] + _ALIKE * tried) & ((torch.arange(8) == 0) | (len(trial) > 1))

    def pictures(self, ways: Tensor, until: float) -> None:
        """It stops when that share of the budget is spent."""
        pools = {kind: self._pool(kind, self._count(ways)) for kind in (PICTURE, LAYOUT)}
        for index, way, is_repeat in self._views(ways, until, "Remembering the good scenes"):
            top, left = torch.randint(CELL, (2,), generator=self._generator) * is_repeat
            picture = mirrored(picture_of(self._lessons, index), way)
            picture = picture[:, min(top, picture.shape[1] // 8) :, min(left, picture.shape[2] // 8) :]
            for kind, pool in pools.items():
                pool.add(self._surprise.features(kind, picture), self._keys[index], self._generator)
        for kind, pool in pools.items():
            self._fill(kind, pool)

    def patches(self, gallery: Gallery, level: int, cell: int, count: int, until: float) -> None:
        """So many for each view, where a search is likely to look: at what is surprising in its picture."""
        pool, side, maps = self._pool(PATCH, self._count(gallery.ways)), gallery.patches.shape[1], {}
        shown: list[tuple[Tensor, Tensor]] = []  # candidates for the gallery, with their mean features
        for index, way, _ in self._views(gallery.ways, until, "Remembering their details"):
            if is_new := index not in maps:
                picture = picture_of(self._lessons, index)
                maps[index] = self._surprise.of_picture(picture, cell, self._keys[index])[0].cpu()
            noise = -torch.empty(maps[index].numel()).exponential_(generator=self._generator).log()
            cells = lattice(len(maps[index]), maps[index].shape[1], noise)
            places = (
                CELL * cells[best_apart(maps[index].flatten() + 3 * noise, cells, count, side / CELL / 2)]
            )
            places += torch.randint(-CELL // 2, CELL // 2, places.shape, generator=self._generator)
            levels = torch.full((1, count, 1), level)
            pixels = windows_around(self._lessons.batch([index]), places[None] * 2**level, levels, side)[0][0]
            features = self._surprise.features(PATCH, mirrored(pixels, way))
            pool.add(features, self._keys[index], self._generator)
            if is_new and self.is_first:
                shown.append((gallery.packed(pixels), features.mean(dim=(1, 2))))
        self._fill(PATCH, pool)
        if shown:
            packed, means = (torch.cat(each) for each in zip(*shown, strict=True))
            gallery.keep(packed[coreset(means, len(gallery.patches), self._generator)])

    def _count(self, ways: Tensor) -> int:
        distinct = len(self._keys) * int(ways.sum())
        return min(self._most_views, max(distinct, min(_FEWEST_VIEWS, _SHIFTS * distinct)))

    def _pool(self, kind: str, views: int) -> _Pool:
        return _Pool(math.ceil(_POOL * len(self._surprise.memories[kind].entries) / max(1, views)))

    def _views(self, ways: Tensor, until: float, words: str) -> Iterator[tuple[int, int, bool]]:
        """Each one's scene and way, and whether it came so before. The scenes come unmirrored first."""
        scenes, allowed, count = [*self._keys], ways.nonzero()[:, 0].tolist(), self._count(ways)
        for number in range(count):
            if number >= min(len(scenes), _TRIED) and self._allowance.spent() > until:
                return
            self._allowance.show(words, number / count)
            lap, place = divmod(number, len(scenes))
            # Each lap mixes the ways, since time may run out after a few.
            way = allowed[1 + (lap + place) % (len(allowed) - 1)] if lap % len(allowed) else 0
            yield scenes[place], way, lap >= len(allowed)

    def _fill(self, kind: str, pool: _Pool) -> None:
        if not pool.features:
            return
        memory, features = self._surprise.memories[kind], torch.cat(pool.features)
        if self.is_first:
            step, pictures = 1 + len(features) // _WHITENED, self._surprise.memories[PICTURE]
            memory.whiten(sample := features[::step].float())
            if kind == PICTURE:
                memory.power.copy_(contrast_power(sample, torch.cat(pool.owners)[::step]))
            else:  # where a part is missing, so is its contrast
                memory.power.copy_(pictures.power * (kind == PATCH))
        entries, owners = self._inherited.get(kind, (memory.entries[:0], memory.owners[:0]))
        descriptors = torch.cat([entries, *(memory.describe(each.float()) for each in features.split(8_192))])
        worst = memory.fill(descriptors, torch.cat([owners, *pool.owners]), self._generator)
        for index, key in self._keys.items() if kind != LAYOUT else ():
            self.worst[index] = max(self.worst.get(index, 0), worst.get(key, 0))
