"""A model's config, from any earlier format version."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from nextlook.core.ordinary import Limits, Ordinary
from nextlook.core.preprocessing import Preprocessing
from nextlook.nn.backbone import Backbone
from nextlook.nn.pretrained import digest_of_files

# The methods that were designed anew after version 1, and the classes that their earlier models still need.
# Such a class takes the settings and weights as they were, and cannot train.
RETIRED = {name: f"nextlook.migrations.first_zoom:{name.title()}" for name in ("zoom", "scan", "downscale")}

_CHANCE = 0.005  # at most, that an ordinary scene is held
_FLAT_REACH = 1.5  # deviations; a background that fills three reads or more lies nearer the mean
_MOST_READS = 8


def upgraded(config: Mapping[str, Any]) -> Mapping[str, Any]:
    """What `config.json` or a checkpoint holds, as today's version would have it."""
    if config.get("format_version") != 1:
        return config
    units = Preprocessing.parse(config["preprocessing"])
    types = list(config.get("types") or _usual_types(units.white))
    geometry, steps = config["geometry"], config["stop"]["steps"]
    sees_all = bool(geometry.get("whole") or "levels" in geometry)
    return {
        **config,
        # The first release recorded none.
        "decoding": {**config.get("decoding", {"as_first_release": True}), "as_second_release": True},
        "format_version": 2,
        "retired": config["method"] in RETIRED and not config.get("own_method"),
        "types": types,
        "ordinary": _ordinary(units, types, 0 if sees_all else min(steps, _MOST_READS)),
    }


def has_finished(method: str, stage: int) -> bool:
    """Whether a run of a retired method, whose checkpoint is at that stage, had no training left to do."""
    return stage == (1 if method == "downscale" else 2)


def may_lack_checksum(version: int) -> bool:
    """The first release wrote none, and the second kept its version numbers."""
    return version == 1


def first_backbone_digest(backbone: Backbone) -> str | None:
    """The first release's took in the file that describes the preprocessing."""
    return digest_of_files(backbone.folder, "preprocessor_config.json") if backbone.folder else None


def _usual_types(white: float | None) -> list[str]:
    """The first release did not record its images' types."""
    types: dict[float | None, list[str]] = {255: ["uint8"], 65535: ["uint16"]}
    return types.get(white, ["float32", "float64", "int16", "int32"])


def _ordinary(units: Preprocessing, types: list[str], reads: int) -> Ordinary:
    """What the mean, the deviation and the types alone show. No `reads` stands for one of the whole scene.

    At most 1 / (1 + k²) of the pixels lie k deviations to one side of their mean (Cantelli's inequality).
    That bounds the chance that each of n reads does.
    """
    mean, deviation = float(np.mean(units.mean)), max(units.deviation)
    reaches = [deviation * math.sqrt(_CHANCE ** (-1 / count) - 1) for count in range(1, reads + 1)] or [0.0]
    nears = reaches[:2] + [min(each, _FLAT_REACH * deviation) for each in reaches[2:]]
    has_one_depth, far = types == ["uint8"], 8 * deviation + float(np.ptp(units.mean)) + reaches[-1]
    return Ordinary(
        by_reads=tuple(
            Limits(
                blank=(mean - near, mean + near) if reads else None,
                dim=0 if has_one_depth else max(0, min(mean / 4, mean - reach)),
                dim_in_other_type=max(0, min(mean + deviation, (units.white or math.inf) / 15)),
            )
            for reach, near in zip(reaches, nears, strict=True)
        ),
        levels=None if has_one_depth else (mean - far, mean + far),
    )
