"""A batch: each scene's answer in turn, from the journal, from this process or from workers."""

import os
import pickle
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, Any

from nextlook.batches.jobs import Job, Question
from nextlook.errors import UsageError, first_line
from nextlook.progress import progress_bar

if TYPE_CHECKING:
    from nextlook.batches.journal import Journal
    from nextlook.core.options import EpisodeOptions
    from nextlook.distributed import Ranks
    from nextlook.model.model import Model

_ROUND = 16  # scenes that each of torchrun's processes takes between two exchanges


@dataclass(frozen=True)
class Where:
    """By default, in this process."""

    workers: int | None = None
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if self.workers is not None and not (isinstance(self.workers, int) and self.workers > 0):
            raise UsageError(f"'workers' must be a whole number above 0, not {self.workers!r}.")
        if self.scheduler is not None and not (isinstance(self.scheduler, str) and self.scheduler.strip()):
            raise UsageError(
                f"'scheduler' must be an address, as in tcp://HOST:8786, not {self.scheduler!r}."
            )
        if self.workers and self.scheduler:
            raise UsageError(
                "'workers' cannot go with a scheduler, whose cluster has its own. Give just one."
            )

    @property
    def is_here(self) -> bool:
        return not (self.workers or self.scheduler)


@dataclass(frozen=True)
class Batch:
    """Its methods give a job for each scene, with the answer, in order and as they come."""

    model: "Model"
    question: Question
    options_of: Callable[[Any], "EpisodeOptions"]  # a scene
    journal: "Journal | None" = None
    shows_progress: bool = False  # of each search in this process

    def run(self, scenes: Iterable[Any], where: Where) -> Generator[Job, None, None]:
        jobs = (self._job(scene, self.journal is not None) for scene in scenes)
        if not where.is_here:
            yield from self._on_workers(jobs, where)
            return
        for job in jobs:
            if job.answer is None:
                self._keep(self._answered(job))
            yield job

    def run_on_ranks(self, scenes: Iterable[Any], ranks: "Ranks") -> Generator[Job, None, None]:
        """Under torchrun, where only rank 0 has the journal. So it can be written, but not resumed."""
        for job in ranks.mapped(lambda scene: self._answered(self._job(scene, True)), scenes, _ROUND):
            self._keep(job)
            yield job

    def _job(self, scene: Any, is_keyed: bool) -> Job:
        job = Job(scene)
        try:
            job.options = self.options_of(scene)
        except UsageError as error:  # regions that do not fit one scene cost only its answer
            job.answer = self.question.failure(job, str(error))
            return job
        if is_keyed:
            from nextlook.batches.journal import key_of

            job.key = key_of(job)  # before the scene is read, so that a change meanwhile shows later
            job.answer = None if self.journal is None else self.journal.answer_to(job)
        return job

    def _answered(self, job: Job) -> Job:
        if job.answer is None and self.shows_progress:
            with progress_bar(True) as show:
                job.answer = self.question.answer(self.model, job, progress=show)
        elif job.answer is None:
            job.answer = self.question.answer(self.model, job)
        return job

    def _keep(self, job: Job) -> None:
        if self.journal is not None:
            self.journal.keep(job)

    def _on_workers(self, jobs: Iterator[Job], where: Where) -> Iterator[Job]:
        from nextlook.batches.cluster import connected  # first, since it says if Dask is missing
        from nextlook.batches.pool import Pool

        with connected(_pickled(self.model), where.workers, where.scheduler) as (client, parcel):
            yield from Pool(client, parcel, self.question, self._keep).mapped(jobs)


def scenes_in(given: Sequence[Any]) -> Iterator[Any]:
    """Each folder gives way to its images, which are found as they are needed."""
    from nextlook.data.listing import image_files

    def found(scene: Any) -> Iterator[Any]:
        return image_files(scene) if isinstance(scene, os.PathLike) and scene.is_dir() else iter([scene])

    for scene in given:
        if next(found(scene), None) is None:
            raise UsageError(f"There are no image files in {scene}. Check the path.")
    return chain.from_iterable(map(found, given))


def _pickled(model: "Model") -> bytes:
    """With the code of a method of the user's own, which a worker could not import."""
    import cloudpickle

    from nextlook.methods.registry import is_own
    from nextlook.model.model import classifier_of

    if is_own(method := type(classifier_of(model).method)):
        cloudpickle.register_pickle_by_value(sys.modules[method.__module__])
    try:
        return cloudpickle.dumps(model)
    except (TypeError, pickle.PicklingError) as error:
        raise UsageError(f"This model cannot be sent to workers: {first_line(error)}.") from error
