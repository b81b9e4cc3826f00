"""Work on many images at once. Threads suffice, since decoders, hashes and torch let go of Python's lock."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch

_MOST_THREADS = 8  # each holds a whole image
_LONGEST_CHUNK = 32

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


def in_parallel(
    work: Callable[[Item], Outcome], items: Sequence[Item], *, are_large: bool = False, are_far: bool = False
) -> Iterator[Outcome]:
    """The outcomes in order. Few are made ahead, so memory does not grow with the items."""
    threads = _MOST_THREADS if are_far else min(_MOST_THREADS, torch.get_num_threads())  # those mostly wait
    length = 1 if are_large else max(1, min(_LONGEST_CHUNK, len(items) // (64 * threads)))
    pending: deque[Future[list[Outcome]]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for start in range(0, len(items), length):
            pending.append(pool.submit(list, map(work, items[start : start + length])))
            if len(pending) > 2 * threads:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
