"""`nextlook.predict` and `nextlook.find`."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from itertools import chain
from pathlib import Path
from typing import Any

from nextlook.batches.batch import Batch, Where, scenes_in
from nextlook.batches.jobs import Question
from nextlook.batches.journal import Journal
from nextlook.core.options import USUAL_OPTIONS, EpisodeOptions, takes_options
from nextlook.core.seeds import COMMAND_SEED, given_or_drawn
from nextlook.errors import UsageError
from nextlook.model.finder import finder_of
from nextlook.model.finds import Finds
from nextlook.model.model import Model, classifier_of
from nextlook.model.prediction import Prediction
from nextlook.remote.urls import located

Place = str | os.PathLike[str]


@takes_options
def predict(
    model: Model,
    scenes: Place | Iterable[Any],
    *,
    seed: int = COMMAND_SEED,
    pixel_size: float | None = None,
    options: EpisodeOptions | None = None,
    resume: Place | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Iterator[Prediction]:
    """`Model.predict` for many scenes. The answers come in order, and a bad file's has an `error`.

    Args:
        scenes: Files, folders, URLs or arrays, or one folder.
        resume: A file in which each answer is kept. A later call takes them from there, for all the files
            that have not changed, and refuses another model or other options.
        workers: Start so many processes, with Dask. A script must then call this under
            `if __name__ == "__main__":`.
        scheduler: The address of a Dask cluster to use. Its workers must be able to open the scenes.

    >>> [each.label for each in nextlook.predict(model, images[:2])] == [
    ...     model.predict(image).label for image in images[:2]
    ... ]
    True
    """
    question = Question("predict", {"seed": given_or_drawn(seed)}, options or USUAL_OPTIONS)
    return _answers(model, question, scenes, resume, Where(workers, scheduler))


@takes_options
def find(
    model: Model,
    scenes: Place | Iterable[Any],
    *,
    scan: bool = False,
    seed: int = COMMAND_SEED,
    max_reads: int | None = None,
    min_gain: float | None = None,
    pixel_size: float | None = None,
    options: EpisodeOptions | None = None,
    resume: Place | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Iterator[Finds]:
    """`Model.find` for many scenes, in the manner of `predict`, which has an example.

    Workers that would be idle share the search of a large tiled scene, and its answer stays the same.
    """
    classifier = classifier_of(model)
    if not model.findable:
        finder_of(classifier)  # which says why it cannot find
    question = Question(
        "find", {"scan": scan, "max_reads": max_reads, "seed": given_or_drawn(seed)}, options or USUAL_OPTIONS
    )
    return _answers(model, question, scenes, resume, Where(workers, scheduler))


def _answers(
    model: Model,
    question: Question,
    scenes: Place | Iterable[Any],
    resume: Place | None,
    where: Where,
) -> Iterator[Any]:
    classifier_of(model)
    if not isinstance(resume, str | os.PathLike | None):
        raise UsageError(f"`resume` is the file in which to keep the answers, and cannot be {resume!r}.")
    given = [scenes] if isinstance(scenes, str | os.PathLike) else scenes
    placed = (located(each) if isinstance(each, str | os.PathLike) else each for each in given)
    with ExitStack() as stack:
        journal = None if resume is None else Journal(Path(resume), model, question, resumes=True)
        if journal is not None:
            stack.callback(journal.close)
        batch = Batch(model, question, journal)
        every = chain.from_iterable(scenes_in([each]) for each in placed)
        for job in stack.enter_context(closing(batch.run(every, where))):
            yield job.answer
