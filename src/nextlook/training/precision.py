"""Mixed precision: torch's own layers compute in bfloat16, and what lies between them stays in float32.

Autocast over a whole loss would also round positions, information gains and the flow's splines to eight
bits, and `SmallConvolution` magnifies rounding error several hundred times.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from nextlook.errors import UsageError
from nextlook.recipe import Precision

_PRODUCTS = (nn.Linear, nn.Conv2d)


def check_precision(precision: Precision, device: torch.device) -> None:
    if precision == "float32" or device.type == "cpu":
        return
    if device.type != "cuda" or not torch.cuda.is_bf16_supported():
        raise UsageError(f"Training in {precision} is not supported on '{device}'. Leave out --precision.")


@contextmanager
def computing_in(precision: Precision, module: nn.Module, device: torch.device) -> Iterator[None]:
    """Inside, the module's networks compute in `precision`. Their weights and results stay float32."""
    networks = set() if precision == "float32" else set(_networks(module))
    for network in networks:
        vars(network)["forward"] = _autocast(network.forward, device)
    try:
        yield
    finally:
        for network in networks:
            del vars(network)["forward"]


def _networks(module: nn.Module) -> Iterator[nn.Module]:
    """The longest chains of torch's own layers, so that activations are not converted at every layer."""
    is_stock = all(type(part).__module__.startswith("torch.nn.") for part in module.modules())
    if is_stock and isinstance(module, (nn.Sequential, *_PRODUCTS)):
        yield module
    else:
        for child in module.children():
            yield from _networks(child)


def _autocast(forward: Callable[[Tensor], Tensor], device: torch.device) -> Callable[[Tensor], Tensor]:
    def mixed(inputs: Tensor) -> Tensor:
        with torch.autocast(device.type, torch.bfloat16):
            return forward(inputs).float()

    return mixed
