"""A model's size, from the budget and the data."""

from typing import Any

from nextlook.methods.base import Preset, Workload


def preset(_: Preset, workload: Workload) -> dict[str, Any]:
    geometry = workload.geometry
    return {
        "filters": (48,),
        "encoder_width": 128,
        "features": 384,
        "hidden": 192,
        "policy_width": 128,
        "knot_spacing": max(geometry.stride, geometry.glimpse // 2),
        "learning_rate": 8e-3,
    }
