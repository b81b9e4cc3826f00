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

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network, self.finds = network, getattr(network, "finder", None) is not None

    def forward(self, pixels: Tensor) -> list[Tensor]:
        network, reads = self.network, pixels[None]
        return [each[0] for each in (network.heads(network.tone(reads)) if self.finds else [network(reads)])]


def exported(method: Method) -> tuple[dict[str, bytes], dict[str, Any], str]:
    """The graphs by name, the description, and the runner's module."""
    observer, graphs = cast(SearchObserver, method.observer), {}
    networks, numbers = observer.exported()
    for depth, (network, side) in enumerate(networks):
        name = "reader.onnx" if depth == len(networks) - 1 else f"map-{depth}.onnx"
        is_free = (lone := _Lone(network)).finds or not depth  # to take a read of any size
        example = torch.zeros(
            side + 16 * lone.finds, side + 2 * is_free + 32 * lone.finds, method.sensor.channels
        )
        sides = [{0: Dim.AUTO, 1: Dim.AUTO}] if is_free else None
        graphs[name] = graph_of(lone, (example,), ["pixels"], ["logits", *["objects"] * lone.finds], sides)
    layout = {name: getattr(observer.search, name) for name in ("levels", "patch", "sure", "spare_gain")}
    return graphs, layout | numbers, observer.runner
