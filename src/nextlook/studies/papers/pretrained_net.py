"""A network with one hidden layer, which starts as an RBM that was trained without labels."""

from collections.abc import Callable
from copy import deepcopy

import torch
from torch import Tensor, nn

from nextlook.nn.boltzmann import PlainRbm
from nextlook.studies.papers.base import Features, Outcome

_HIDDEN = 1_000
_BATCH = 50
_PRETRAINING_EPOCHS, _PRETRAINING_RATE = 50, 0.05
_TUNING_EPOCHS, _TUNING_RATE = 100, 0.3


def pretrained_net(data: Features, epochs: int | None, seed: int) -> Outcome:
    """Features run from 0 to 1. `epochs` replaces the length of both phases."""
    vectors, labels = data["train"]
    generator = torch.Generator().manual_seed(seed)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        machine = PlainRbm("binary", vectors.shape[1], _HIDDEN)
        net = nn.Sequential(machine, nn.Sigmoid(), nn.Linear(_HIDDEN, int(labels.max()) + 1))

    def one_epoch(loss: Callable[[Tensor], Tensor], rate: float) -> None:
        optimiser = torch.optim.SGD(net.parameters(), rate)
        for batch in torch.randperm(len(labels), generator=generator).split(_BATCH):
            optimiser.zero_grad()
            loss(batch).backward()
            optimiser.step()

    @torch.no_grad()
    def accuracy(model: nn.Module, split: str) -> float:
        return (model(data[split][0]).argmax(dim=-1) == data[split][1]).double().mean().item()

    for _ in range(epochs or _PRETRAINING_EPOCHS):
        one_epoch(
            lambda batch: machine.contrastive_divergence(vectors[batch], generator)[0], _PRETRAINING_RATE
        )
    best, best_epoch, best_accuracy = net, 0, -1.0
    for epoch in range(1, 1 + (epochs or _TUNING_EPOCHS)):
        one_epoch(lambda batch: nn.functional.cross_entropy(net(vectors[batch]), labels[batch]), _TUNING_RATE)
        if (score := accuracy(net, "validation")) >= best_accuracy:
            best, best_epoch, best_accuracy = deepcopy(net), epoch, score
    return Outcome([accuracy(best, "test")], {"epoch": best_epoch, "validation_accuracy": best_accuracy})
