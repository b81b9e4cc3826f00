"""What a method, a policy, a sensor or a space of your own is built from. See docs/extending.md."""

from nextlook.core.geometry import Geometry, Grid
from nextlook.core.interfaces import Choice, First, Observer, Policy, PreliminaryRead, Sensor, Situation
from nextlook.core.policies import (
    FixedPolicy,
    RandomPolicy,
    ban_revisits,
    best_unvisited,
    information_gain,
    random_start,
)
from nextlook.core.pyramid import Pyramid
from nextlook.core.seeds import seeded_normal
from nextlook.core.space import Space
from nextlook.methods.base import Loss, Method, Settings, Stage, Workload
from nextlook.methods.batch import Batch, Rollout, rollout
from nextlook.methods.layout import LayoutOptions, Preset, Survey
from nextlook.methods.lessons import Allowance, Lessons
from nextlook.portable.grid import splitmix
from nextlook.sensors.patch import PatchSensor
from nextlook.sensors.pyramid import PyramidSensor
from nextlook.sensors.region import RegionSensor
from nextlook.training.contract import check_method

__all__ = [
    "Allowance",
    "Batch",
    "Choice",
    "First",
    "FixedPolicy",
    "Geometry",
    "Grid",
    "LayoutOptions",
    "Lessons",
    "Loss",
    "Method",
    "Observer",
    "PatchSensor",
    "Policy",
    "PreliminaryRead",
    "Preset",
    "Pyramid",
    "PyramidSensor",
    "RandomPolicy",
    "RegionSensor",
    "Rollout",
    "Sensor",
    "Settings",
    "Situation",
    "Space",
    "Stage",
    "Survey",
    "Workload",
    "ban_revisits",
    "best_unvisited",
    "check_method",
    "information_gain",
    "random_start",
    "rollout",
    "seeded_normal",
    "splitmix",
]
