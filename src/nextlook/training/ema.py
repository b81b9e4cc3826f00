"""The exponential moving average of a module's parameters."""

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn


class EMA:
    """Tensors by name, as a checkpoint keeps them. With a decay of 0 it holds nothing, and does nothing."""

    def __init__(self, module: nn.Module, decay: float) -> None:
        self._decay = decay
        self._parameters = dict(module.named_parameters()) if decay else {}
        self.tensors = {name: parameter.detach().clone() for name, parameter in self._parameters.items()}

    def update(self, earlier_updates: int) -> None:
        """A plain mean at first, so that the untrained weights do not linger."""
        if self.tensors:
            average = get_ema_multi_avg_fn(min(self._decay, earlier_updates / (earlier_updates + 1)))
            average([*self.tensors.values()], [*self._parameters.values()], earlier_updates)

    @torch.no_grad()
    def swap(self) -> None:
        """Put the averages into the module, and keep its values. A second call undoes that."""
        for name, parameter in self._parameters.items():
            held = parameter.clone()
            parameter.copy_(self.tensors[name])
            self.tensors[name] = held

    def restore(self, tensors: dict[str, Tensor]) -> None:
        for name, average in self.tensors.items():
            average.copy_(tensors[name])
