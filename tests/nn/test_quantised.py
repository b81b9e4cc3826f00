import torch

from nextlook.nn.quantised import quantised


def test_int8_is_close_and_depends_on_no_other_row():
    torch.manual_seed(0)
    network, rows = (
        torch.nn.Sequential(torch.nn.Linear(64, 96)),
        torch.randn(2, 20, 64) * torch.tensor([1, 1000])[:, None, None],
    )
    with torch.no_grad():
        exact, fast = network(rows), quantised(network)
        assert ((fast(rows) - exact).norm(dim=-1) / exact.norm(dim=-1)).max() < 0.02
        assert fast(rows[:1]).equal(fast(rows)[:1])
