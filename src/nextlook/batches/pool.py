"""Jobs on a cluster: a bounded number at a time, in order, and in spite of workers that die."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from distributed import Client, Future, KilledWorker, wait

from nextlook.batches.cluster import contact
from nextlook.batches.jobs import Job, LostWorkersError, Question
from nextlook.batches.working import TASK_SECONDS, answered
from nextlook.errors import NextlookError, warn

_MOST_IN_TASK = 64  # scenes, since a task's overhead is more than a small picture's work
_TASKS, _AHEAD = 2, 4  # for each worker: tasks that are out, and tasks' worth of answers that are held
_GLANCE_SECONDS, _PATIENCE_SECONDS = 10, 900  # between looks at a silent cluster, and without any worker
_DEADLY = "Every worker that was given this scene died. It may need more memory, or crash its decoder."


class Pool:
    """`keep` is told of each answer as soon as it comes, which may be long before its turn."""

    def __init__(self, client: Client, parcel: str, question: Question, keep: Callable[[Job], None]) -> None:
        self._client, self._parcel, self._question, self._keep = client, parcel, question, keep
        self._order = deque[Job]()  # all that have been taken, and not yet given back
        self._returned = deque[Job]()  # by a task whose time was up
        self._suspects = deque[Job]()  # of a task whose workers died
        self._flying: dict[Future[Any], list[Job]] = {}
        self._size, self._is_trial = 1, False  # of the next task; whether a suspect runs, with nothing else

    def mapped(self, jobs: Iterator[Job]) -> Iterator[Job]:
        """Each with its answer. Those that have one already are only passed on."""
        while True:
            self._launch(jobs)
            if not self._order:
                return
            if self._order[0].answer is None:
                for future in self._landed():
                    self._collect(future)
                self._launch(jobs)  # so that they work while the caller does
            while self._order and self._order[0].answer is not None:
                yield self._order.popleft()

    def _launch(self, jobs: Iterator[Job]) -> None:
        if self._suspects and not self._flying:
            self._submit([self._suspects.popleft()], is_trial=True)
        if self._suspects or (self._is_trial and self._flying):
            return
        with contact():
            workers = max(1, len(self._client.nthreads()))
        while len(self._flying) < _TASKS * workers and (some := self._next(jobs, _AHEAD * workers)):
            self._submit(some)

    def _next(self, jobs: Iterator[Job], ahead: int) -> list[Job]:
        some = [self._returned.popleft() for _ in range(min(self._size, len(self._returned)))]
        while len(some) < self._size and len(self._order) < ahead * self._size and (job := next(jobs, None)):
            self._order.append(job)
            some += [job] * (job.answer is None)
        return some

    def _submit(self, jobs: list[Job], is_trial: bool = False) -> None:
        # A worker has a working folder of its own.
        sent = [
            replace(job, scene=job.scene.absolute()) if isinstance(job.scene, Path) else job for job in jobs
        ]
        with contact():
            future = self._client.submit(partial(answered, self._parcel, self._question, sent), pure=False)
        self._flying[future], self._is_trial = jobs, is_trial

    def _landed(self) -> set["Future[Any]"]:
        """A cluster may be without workers for a while, as when they wait in a queue."""
        staffed_at, is_told = time.monotonic(), False
        while True:
            try:
                return wait(list(self._flying), _GLANCE_SECONDS, "FIRST_COMPLETED").done
            except TimeoutError:
                with contact():
                    workers = self._client.nthreads()
            if workers:
                staffed_at = time.monotonic()
            elif time.monotonic() - staffed_at > _PATIENCE_SECONDS:
                raise NextlookError(f"The cluster has had no worker for {_PATIENCE_SECONDS // 60} minutes.")
            elif not is_told:
                warn("The cluster has no worker. The batch waits for one to join.")
                is_told = True

    def _collect(self, future: "Future[Any]") -> None:
        jobs = self._flying.pop(future)
        try:
            with contact():
                answers, seconds = future.result()
        except (KilledWorker, LostWorkersError):
            if self._is_trial:
                jobs[0].answer = self._question.failure(jobs[0], _DEADLY)
            else:  # they may only have been beside the one that did it
                self._suspects += jobs
            return
        for job, answer in zip(jobs, answers, strict=False):
            job.answer = answer.model_copy(update={"path": job.name})
            self._keep(job)
        self._returned += jobs[len(answers) :]
        fitting = int(len(answers) * TASK_SECONDS / 2 / max(seconds, 1e-6))
        self._size = max(1, min(fitting, 2 * self._size, _MOST_IN_TASK))
