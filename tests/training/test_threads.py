import pytest
import torch

from nextlook import NextlookWarning
from nextlook.training.threads import Governor

from toys import train_tiny


def test_threads_give_way_to_another_program_and_come_back(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    governor, threads, used = Governor(is_on=True), 4, []
    for free in [4] * 5 + [2] * 60 + [4] * 100:
        rate, cores = (threads, threads) if threads <= free else (0.1, free)
        used.append(threads := governor.threads_after(threads, rate, cores))
    assert (used[4], used[-1]) == (4, 4)
    assert used[5:65].count(2) > 50


def test_one_slow_window_costs_no_thread(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    governor = Governor(is_on=True)
    assert [governor.threads_after(2, *window) for window in [(0.5, 1), (8, 2)] * 2] == [2] * 4


def test_a_budget_that_bought_few_updates_says_so(data):
    with pytest.warns(NextlookWarning, match=r"bought only \d+ update"):
        train_tiny(data, method="gain", minutes=1e-4)
