import threading

import torch

from nextlook.data import parallel


def test_work_runs_side_by_side_and_returns_in_order(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    both = threading.Barrier(2, timeout=30)
    assert list(parallel.in_parallel(lambda item: (both.wait(), item)[1], range(10))) == list(range(10))
