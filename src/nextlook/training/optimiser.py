"""A stage's optimiser, and its state as plain tensors."""

from typing import TypeGuard

import torch
from torch import Tensor, nn

from nextlook.methods.base import Settings
from nextlook.training.muon import Muon

_NARROWEST_FOR_MUON = 24  # narrower matrices are inputs and outputs, which Adam suits better


def _is_plain_layer(module: nn.Module) -> TypeGuard[nn.Linear | nn.Conv2d]:
    """Not a subclass, such as a masked layer: orthogonalising would spend the update on its zeros."""
    return type(module) in (nn.Linear, nn.Conv2d)


class Optimiser:
    """Adam and, if the settings ask, Muon for the wide layers. Weight decay spares vectors."""

    def __init__(self, module: nn.Module, settings: Settings) -> None:
        weights = [part.weight for part in module.modules() if _is_plain_layer(part)]
        wide = [weight for weight in weights if min(weight.flatten(1).shape) >= _NARROWEST_FOR_MUON]
        for_muon = wide if settings.optimiser == "muon" else []
        self._names: dict[Tensor, str] = {parameter: name for name, parameter in module.named_parameters()}
        rest = [parameter for parameter in self._names if not any(parameter is other for other in for_muon)]
        groups = [
            {"params": [p for p in rest if p.ndim > 1], "weight_decay": settings.weight_decay},
            {"params": [p for p in rest if p.ndim <= 1], "weight_decay": 0.0},
        ]
        self._parts = [torch.optim.AdamW(groups, fused=True), Muon(for_muon, settings.weight_decay)]

    def step(self, learning_rate: float) -> None:
        for part in self._parts:
            for group in part.param_groups:
                group["lr"] = learning_rate
            part.step()

    def tensors(self) -> dict[str, Tensor]:
        """Keyed by a parameter's name and the quantity's, such as `weight/exp_avg`."""
        return {
            f"{self._names[parameter]}/{quantity}": value
            for part in self._parts
            for parameter, state in part.state.items()
            for quantity, value in state.items()
        }

    def restore(self, tensors: dict[str, Tensor]) -> None:
        places = {
            self._names[parameter]: (part, parameter)
            for part in self._parts
            for group in part.param_groups
            for parameter in group["params"]
        }
        for key, value in tensors.items():
            name, quantity = key.split("/")
            part, parameter = places[name]
            # The fused update walks raw memory, so moments must be laid out like their parameter.
            blank = parameter.new_empty(()) if quantity == "step" else torch.empty_like(parameter)
            part.state[parameter][quantity] = blank.copy_(value)
