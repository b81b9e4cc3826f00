"""Predictions for the requests that wait, several at a time. None waits for a batch to fill."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import suppress
from typing import Any, NamedTuple

from nextlook.core.options import EpisodeOptions
from nextlook.errors import UnreadableImageError
from nextlook.model.classifier import Case, Classifier
from nextlook.model.prediction import Prediction
from nextlook.scenes.images import open_scene

_BATCH_BYTES = 4 << 20  # of pixels. Larger scenes gain nothing from company, and would wait for each other.

_Batch = list[tuple[Case, Future[Prediction]]]


class _Job(NamedTuple):
    source: Callable[[], Any]  # called only at its turn, so that waiting uploads stay on disk
    seed: int
    options: EpisodeOptions
    answer: Future[Prediction]


class Batcher:
    """Its executor must have one thread."""

    def __init__(self, classifier: Classifier, batch_size: int, executor: Executor) -> None:
        self._classifier, self._batch_size, self._executor = classifier, batch_size, executor
        self._waiting = deque[_Job]()

    def submit(self, source: Callable[[], Any], seed: int, options: EpisodeOptions) -> Future[Prediction]:
        self._waiting.append(job := _Job(source, seed, options, Future()))
        self._executor.submit(self._answer_some)
        return job.answer

    def _answer_some(self) -> None:
        batches, count, size = dict[EpisodeOptions, _Batch](), 0, 0
        while self._waiting and count < self._batch_size and size < _BATCH_BYTES:
            source, seed, options, answer = self._waiting.popleft()
            if not answer.set_running_or_notify_cancel():
                continue
            try:
                scene = open_scene(source(), self._classifier.config.decoding)
            except Exception as error:
                _fail(answer, error)
                continue
            batches.setdefault(options, []).append((Case(scene, None, seed), answer))
            count, size = count + 1, size + scene.nbytes
        for options, batch in batches.items():
            self._answer(batch, options)

    def _answer(self, batch: _Batch, options: EpisodeOptions) -> None:
        if len(batch) > 1:
            with suppress(Exception):  # each then goes alone, so that only the one at fault fails
                predictions = self._predicted([case for case, _ in batch], options)
                for (_, answer), prediction in zip(batch, predictions, strict=True):
                    answer.set_result(prediction)
                return
        for case, answer in batch:
            try:
                answer.set_result(*self._predicted([case], options))
            except Exception as error:
                _fail(answer, error)

    def _predicted(self, cases: list[Case], options: EpisodeOptions) -> list[Prediction]:
        classifier = self._classifier
        return [
            Prediction.of(classifier.shown(trace, case.scene), None, classifier.remarks(case.scene, options))
            for case, trace in zip(cases, classifier.play(cases, options), strict=True)
        ]


def _fail(answer: Future[Prediction], error: Exception) -> None:
    """As `Model.predict` does."""
    if isinstance(error, UnreadableImageError):
        answer.set_result(Prediction(error=str(error)))
    else:
        answer.set_exception(error)
