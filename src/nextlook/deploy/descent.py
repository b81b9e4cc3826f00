"""A `zoom` model as graphs, and the few numbers that its runner works with itself."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim

from nextlook.deploy.graphs import graph_of
from nextlook.methods.zoom.method import Zoom
from nextlook.methods.zoom.networks import MARGIN


class _Map(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixels: Tensor) -> Tensor:
        return self.network(pixels[None], padded=False)[0]


class _Reader(_Map):
    def forward(self, pixels: Tensor) -> Tensor:
        return self.network(pixels[None]).softmax(dim=-1)[0, :-1]


def graphs_of(method: Zoom) -> dict[str, bytes]:
    """Each takes normalised pixels (height, width, channels). The overview's map takes any even sides."""
    patch, channels = method.sensor.space.patch, method.sensor.channels
    example = torch.zeros(patch, patch, channels)
    graphs = {"reader.onnx": graph_of(_Reader(method.observer.reader), (example,), ["pixels"], ["votes"])}
    for depth, network in enumerate(method.policy.maps):
        side, sides = patch + 2 * MARGIN, None if depth else [{0: Dim.AUTO, 1: Dim.AUTO}]
        example = torch.zeros(side, side + 2 * (not depth), channels)
        graphs[f"map-{depth}.onnx"] = graph_of(_Map(network), (example,), ["pixels"], ["logits"], sides)
    return graphs


def described(method: Zoom) -> dict[str, Any]:
    pyramid, policy, tally = method.sensor.space, method.policy, method.observer.tally
    by_sum, by_max = tally.log_weights.exp().tolist()
    return {
        "levels": pyramid.levels,
        "patch": pyramid.patch,
        "cells": list(map(pyramid.cell, range(len(policy.maps)))),
        "margin": MARGIN,
        "tally": {"sum": by_sum, "max": by_max, "bias": tally.bias.tolist(), "early": tally.early.tolist()},
        "scale": [each.tolist() for each in policy.scale.parameters()],
        "sure": policy.sure,
        "spare_gain": policy.spare_gain,
    }
