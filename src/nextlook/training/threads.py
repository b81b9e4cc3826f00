"""Fewer threads while another program has some of the cores.

torch's threads wait for each other after every operation. If one of them has to share a core, all wait for
its turn, and fewer threads are many times faster.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_WINDOW_SECONDS = 0.5
_WINDOWS_BETWEEN_TRIALS = 30
_BUSY = 0.85  # the share of their time that threads get when they have a core each
_CLEARLY = 1.1


class Governor:
    """Times the batches. When the threads are kept waiting, it tries half as many, and later more again."""

    def __init__(self, is_on: bool) -> None:
        self.most = torch.get_num_threads()
        self._is_on = is_on and self.most > 1
        self._seconds, self._cpu_seconds, self._batches, self._windows_to_wait = 0.0, 0.0, 0, 0
        self._before: tuple[int, float] | None = None  # during a trial: the earlier threads, and their rate
        self._waiting_rate: float | None = None  # of the last window, if its threads were kept waiting

    @contextmanager
    def batch(self) -> Iterator[None]:
        began, cpu_began = time.perf_counter(), time.process_time()
        yield
        self._seconds += time.perf_counter() - began
        self._cpu_seconds += time.process_time() - cpu_began
        self._batches += 1
        if self._is_on and self._seconds >= _WINDOW_SECONDS:
            threads = torch.get_num_threads()
            wanted = self.threads_after(
                threads, self._batches / self._seconds, self._cpu_seconds / self._seconds
            )
            self._seconds, self._cpu_seconds, self._batches = 0.0, 0.0, 0
            if wanted != threads:
                torch.set_num_threads(wanted)

    def threads_after(self, threads: int, rate: float, cores: float) -> int:
        """From a window in which that many threads had that many cores, and did `rate` batches a second."""
        if self._before is not None:
            (earlier, to_beat), self._before = self._before, None
            is_better = rate > to_beat * (_CLEARLY if threads < earlier else 1)
            self._windows_to_wait = 0 if is_better and threads > 1 else _WINDOWS_BETWEEN_TRIALS
            return threads if is_better else earlier
        self._windows_to_wait -= 1
        is_kept_waiting = threads > 1 and cores < _BUSY * threads
        # One slow window may be a warm-up or a save, against which any trial would win.
        earlier_rate, self._waiting_rate = self._waiting_rate, rate if is_kept_waiting else None
        if is_kept_waiting and earlier_rate is None:
            return threads
        if self._windows_to_wait > 0 or not (is_kept_waiting or threads < self.most):
            return threads
        self._before, self._waiting_rate = (threads, max(rate, earlier_rate or 0)), None
        return threads // 2 if is_kept_waiting else min(self.most, 2 * threads)

    def restore(self) -> None:
        if torch.get_num_threads() != self.most:
            torch.set_num_threads(self.most)
