"""A frozen network's linear layers in int8, which CPUs with VNNI multiply several times as fast."""

import copy

import torch
from torch import Tensor, nn

_NARROWEST = 64  # below this, converting costs more than it saves


class Int8Linear(nn.Module):
    """Each token has a scale of its own, so that no picture's features depend on the others in its batch."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.scales = layer.weight.data.abs().amax(dim=1).clamp(min=1e-12) / 127
        self.integers = (layer.weight.data / self.scales[:, None]).round().to(torch.int8).T
        self.offsets = torch.zeros_like(self.scales) if layer.bias is None else layer.bias.data

    def forward(self, values: Tensor) -> Tensor:
        rows = values.flatten(0, -2)
        scales = (
            torch.maximum(rows.amax(dim=1, keepdim=True), -rows.amin(dim=1, keepdim=True)).clamp_(min=1e-12)
            / 127
        )
        sums = torch._int_mm((rows / scales).round_().to(torch.int8), self.integers).float().mul_(scales)
        return torch.addcmul(self.offsets, sums, self.scales, out=sums).view(*values.shape[:-1], -1)


def quantised(network: nn.Module) -> nn.Module | None:
    """A copy, or `None` if it has no such layer."""
    network, count = copy.deepcopy(network), 0
    for parent in list(network.modules()):
        for name, layer in parent.named_children():
            # torch's own attention reads its layers' weights directly.
            is_called = not isinstance(parent, nn.MultiheadAttention | nn.TransformerEncoderLayer)
            if is_called and type(layer) is nn.Linear and min(layer.weight.shape) >= _NARROWEST:
                setattr(parent, name, Int8Linear(layer))
                count += 1
    return network if count else None
