"""Live episodes, kept between requests."""

import secrets
from dataclasses import dataclass, field
from typing import Any

from cachetools import TTLCache
from fastapi import HTTPException

from nextlook.core.episode import Episode
from nextlook.errors import UsageError
from nextlook.model.live_finding import FindEpisode
from nextlook.model.model import Model, classifier_of
from nextlook.model.prediction import Prediction
from nextlook.scenes.images import open_scene
from nextlook.scenes.limits import check_decodable
from nextlook.serving.forms import EpisodeForm, ReadForm, SearchForm, box_of
from nextlook.serving.sources import uploaded

Progress = dict[str, Any]  # as `replies.Progress`

_ANSWERS_KEPT = 256  # of episodes that have ended, for a client whose last reply was lost


@dataclass
class _Live:
    episode: Episode | FindEpisode
    remarks: set[str] = field(default_factory=set)
    reads: int = 0


class LiveEpisodes:
    """For one thread. Reads are numbered, so that one which is sent twice counts once."""

    def __init__(self, model: Model, most: int, idle_seconds: float) -> None:
        self._model, self._classifier = model, classifier_of(model)
        self._open: TTLCache[str, _Live] = TTLCache(most, idle_seconds)
        self._ended: TTLCache[str, Progress] = TTLCache(_ANSWERS_KEPT, idle_seconds)

    def start(self, form: EpisodeForm | SearchForm) -> Progress:
        if len(self._open) >= self._open.maxsize:
            cause = f"The limit of {self._open.maxsize:,} open episodes is reached. Finish or delete one."
            raise HTTPException(429, cause, {"retry-after": "1"})
        size, seed, options = (form.height, form.width), form.seed, form.options
        if isinstance(form, SearchForm):
            how: dict[str, Any] = {"scan": form.scan, "max_reads": form.max_reads}
            live = _Live(self._model.start_finding(*size, seed=seed, options=options, **how))
        else:
            live = _Live(self._model.start(*size, seed=seed, options=options))
            live.remarks.update(filter(None, [self._classifier.magnified(size, options.pixel_size).remark]))
        return self._kept(secrets.token_hex(16), live)

    def progress(self, name: str) -> Progress:
        if live := self._open.get(name):
            return self._kept(name, live)
        if ended := self._ended.get(name):
            return ended
        raise HTTPException(
            404, f"There is no such episode. One that is idle for {self._open.ttl:g} seconds is dropped."
        )

    def take(self, name: str, number: int, read: ReadForm | None) -> Progress:
        """A read, or `None` if it failed."""
        progress = self.progress(name)
        if number == progress["read"] - 1:
            return progress
        if progress["done"] or number != progress["read"]:
            cause = "is over" if progress["done"] else f"waits for read {progress['read']}"
            raise HTTPException(409, f"The episode {cause}, so it cannot take read {number}.")
        live = self._open[name]
        if read is None:
            live.episode.fail(live.episode.next())
        else:
            self._observe(live, read)
        live.reads += 1
        return self._kept(name, live)

    def drop(self, name: str) -> None:
        self._open.pop(name, None)
        self._ended.pop(name, None)

    def _observe(self, live: _Live, read: ReadForm) -> None:
        # The episode marks the model's nodata itself.
        scene = open_scene(
            uploaded(read.file), self._classifier.config.decoding.model_copy(update={"nodata": None})
        )
        check_decodable(*scene.shape)
        box = box_of(read.box) if read.box else live.episode.next()
        live.episode.observe(box, scene.read(), resample=read.resample)
        live.remarks |= scene.notes

    def _kept(self, name: str, live: _Live) -> Progress:
        """Storing it anew restarts its idle time."""
        episode = live.episode
        progress = {"id": name, "done": episode.done, "read": live.reads}
        if not episode.done:
            self._open[name] = live
            return progress | {"box": episode.next()._asdict(), "shape": [*map(int, episode.shape)]}
        self._open.pop(name, None)
        try:
            answer = episode.finds if isinstance(episode, FindEpisode) else Prediction.of(episode.trace)
            progress["answer"] = answer.as_printed() | {"remarks": sorted(live.remarks)}
        except UsageError as error:  # every read failed
            progress["error"] = str(error)
        self._ended[name] = progress
        return progress
