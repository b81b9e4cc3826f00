"""What a worker does: answer for some scenes, and pass parts of a huge one to workers that are idle."""

import secrets
import time
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any

from distributed import KilledWorker, get_client, get_worker, secede

from nextlook.batches.jobs import Job, LostWorkersError, Question

TASK_SECONDS = 1.0  # after which a task begins no other scene, so that a kill loses little

_ERRANDS = 4  # that are out, for each worker


def answered(parcel: str, question: Question, jobs: list[Job]) -> tuple[list[Any], float]:
    """The answers to the first of them, and the seconds that they took."""
    model, answers, began = _held(parcel).model, [], time.monotonic()
    for job in jobs:
        answer = partial(question.answer, model, job)
        answers.append(_Helpers(parcel, job.scene).beside(answer) if question.verb == "find" else answer())
        if time.monotonic() - began > TASK_SECONDS:
            break
    return answers, time.monotonic() - began


class _Helpers:
    """The cluster, as `model.finder.Helpers` for one scene."""

    def __init__(self, parcel: str, source: Any) -> None:
        self._errand, self._leads = partial(_helped, parcel, source, secrets.token_hex(8)), False

    def beside(self, search: Callable[[], Any]) -> Any:
        from nextlook.model.finder import HELPERS

        token = HELPERS.set(self)
        try:
            return search()
        finally:
            HELPERS.reset(token)

    def are_free(self) -> bool:
        """While every worker has a scene of its own, sharing would only make them all open each one."""
        return self._leads or not all(get_client().processing().values())

    def mapped(self, works: Iterator[Callable[..., Any]]) -> Iterator[Any]:
        if not self._leads:
            secede()  # this task now mostly waits, so its worker takes errands too
            self._leads = True
        client, flying = get_client(), deque[Any]()
        most = _ERRANDS * len(client.nthreads())
        while True:
            for work in islice(works, most - len(flying)):
                flying.append(client.submit(partial(self._errand, work), pure=False, priority=1))
            if not flying:
                return
            try:
                yield flying.popleft().result()
            except KilledWorker:
                raise LostWorkersError from None


def _helped(parcel: str, source: Any, search: str, work: Callable[..., Any]) -> Any:
    from nextlook.model.finder import finder_of
    from nextlook.model.model import classifier_of
    from nextlook.scenes.images import open_scene

    held = _held(parcel)
    classifier, (last, scene) = classifier_of(held.model), held.opened
    if last != search:
        held.opened = search, (scene := open_scene(source, classifier.config.decoding))
    return work(finder_of(classifier), scene)


def _held(parcel: str) -> Any:
    return get_worker().plugins[parcel]
