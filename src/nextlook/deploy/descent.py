"""A `zoom` model as graphs, and the few numbers that its runner works with itself."""

from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.export import Dim

from nextlook.deploy.graphs import graph_of
from nextlook.methods.base import Method
from nextlook.methods.zoom.descent import SearchObserver


class _Lone(nn.Module):
    """From one read's normalised pixels (height, width, channels)."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixels: Tensor) -> Tensor:
        return self.network(pixels[None])[0]


def exported(method: Method) -> tuple[dict[str, bytes], dict[str, Any], str]:
    """The graphs by name, the description, and the runner's module. The overview's map takes any size."""
    observer, graphs = cast(SearchObserver, method.observer), {}
    networks, numbers = observer.exported()
    for depth, (network, side) in enumerate(networks):
        name = "reader.onnx" if depth == len(networks) - 1 else f"map-{depth}.onnx"
        example = torch.zeros(side, side + 2 * (not depth), method.sensor.channels)
        sides = None if depth else [{0: Dim.AUTO, 1: Dim.AUTO}]
        graphs[name] = graph_of(_Lone(network), (example,), ["pixels"], ["logits"], sides)
    layout = {name: getattr(observer.search, name) for name in ("levels", "patch", "sure", "spare_gain")}
    return graphs, layout | numbers, observer.runner
