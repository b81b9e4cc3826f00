"""What a policy or a sensor of your own is built from. See docs/extending.md."""

from nextlook.core.geometry import Geometry, Grid
from nextlook.core.interfaces import Choice, Observer, Policy, Sensor, Situation
from nextlook.core.policies import best_unvisited, random_start
from nextlook.sensors.patch import PatchSensor

__all__ = [
    "Choice",
    "Geometry",
    "Grid",
    "Observer",
    "PatchSensor",
    "Policy",
    "Sensor",
    "Situation",
    "best_unvisited",
    "random_start",
]
