"""A stage's optimiser, and its state as plain tensors."""

from typing import TypeGuard

import torch
from torch import Tensor, nn

from nextlook.methods.base import Settings, Stage
from nextlook.training.muon import Muon

_NARROWEST_FOR_MUON = 24  # narrower matrices are inputs and outputs, which Adam suits better


def _is_plain_layer(module: nn.Module) -> TypeGuard[nn.Linear | nn.Conv2d]:
    """Not a subclass, such as a masked layer: orthogonalising would spend the update on its zeros."""
    return type(module) in (nn.Linear, nn.Conv2d)


class Optimiser:
    """Plain SGD, or Adam and, if the settings ask, Muon for the wide layers. Weight decay spares vectors.

    A module that is no torch layer may offer its `matrices` to Muon.
    """

    def __init__(self, stage: Stage, settings: Settings) -> None:
        module = stage.trains
        weights = [part.weight for part in module.modules() if _is_plain_layer(part)]
        weights += [matrix for part in module.modules() for matrix in getattr(part, "matrices", ())]
        wide = [weight for weight in weights if min(weight.flatten(1).shape) >= _NARROWEST_FOR_MUON]
        for_muon = {*wide} - {*stage.rates} if settings.optimiser == "muon" else set()
        self._names: dict[Tensor, str] = {parameter: name for name, parameter in module.named_parameters()}
        alike: dict[tuple[float, float], list[Tensor]] = {}
        for parameter in self._names:
            if parameter not in for_muon:
                decay = settings.weight_decay if parameter.ndim > 1 else 0.0
                alike.setdefault((decay, stage.rates.get(parameter, 1.0)), []).append(parameter)
        groups = [
            {"params": members, "weight_decay": decay, "multiple": multiple}
            for (decay, multiple), members in alike.items()
        ]
        self._parts = [
            torch.optim.SGD(groups) if settings.optimiser == "sgd" else torch.optim.AdamW(groups, fused=True),
            Muon([weight for weight in wide if weight in for_muon], settings.weight_decay),
        ]

    def step(self, learning_rate: float) -> None:
        for part in self._parts:
            for group in part.param_groups:
                group["lr"] = learning_rate * group.get("multiple", 1.0)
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
