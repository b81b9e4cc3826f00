"""Traces as the data of the page's explorer."""

import io
from base64 import b64encode
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from numpy.typing import NDArray
from PIL import Image

from nextlook.plots import panels
from nextlook.plots.panels import Explained

_BANNED = 255  # in a map's bytes
_LARGEST_LOSSLESS = 96 * 96


def explorer_data(
    models: Mapping[str, Sequence[Explained]],
    labels: Sequence[str | None],
    mistakes: Mapping[str, Mapping[str, int]] | None = None,
) -> dict[str, Any]:
    """Each model has an episode for each of the same images, whose true classes are `labels`.

    `mistakes` counts each model's by class, among all the images that were scored.
    """
    palette = colormaps["viridis"](np.linspace(0, 1, _BANNED), bytes=True)[:, :3].tolist()
    return {
        "palette": [f"#{red:02x}{green:02x}{blue:02x}" for red, green, blue in palette],
        "images": [
            {"name": each.name, "label": label, "size": each.trace.size, "picture": _data_uri(each.picture)}
            for each, label in zip(next(iter(models.values())), labels, strict=True)
        ],
        "models": [
            _model(name, episodes, labels) | {"mistakes": [*(mistakes or {}).get(name, {}).items()]}
            for name, episodes in models.items()
        ],
    }


def _model(name: str, episodes: Sequence[Explained], labels: Sequence[str | None]) -> dict[str, Any]:
    trace = episodes[0].trace
    return {
        "name": name,
        "classes": trace.classes,
        "unit": trace.score_unit,
        "mapName": trace.score_unit and panels.map_name(trace.score_unit),
        "key": panels.key_of(trace.score_unit),
        "isRound": episodes[0].space.is_round,
        "episodes": list(map(_episode, episodes, labels)),
    }


def _episode(explained: Explained, label: str | None) -> dict[str, Any]:
    trace, space = explained.trace, explained.space
    shown = panels.shown_classes(trace).tolist()
    if label in trace.classes and (truth := trace.classes.index(label)) not in shown:
        shown.append(truth)
    # The page can cut patches out of the picture by itself, if they are as sharp as it.
    boxes, shapes = space.layers(trace.positions[0], trace.size)
    is_sharp = len(boxes) == 1 and shapes[0, 0] / boxes[0, 2] >= len(explained.picture) / trace.size[0]
    is_plain = is_sharp and not (space.is_round or trace.gist_size or explained.patches)
    reasons, near_ties = trace.reasons, trace.near_ties
    steps = [
        {
            "box": explained.box(trace.positions[step]),
            "area": round(float(trace.area[step]), 4),
            "reason": reasons[step],
            "isNearTie": near_ties[step],
            "answer": trace._task.names(trace._task.decide(belief)),
            "belief": [round(float(belief[index]), 4) for index in shown],
            "map": _map(explained.score_map(step), trace.score_unit),
            "seen": None if is_plain else _data_uri(explained.seen(step)),
            "patch": _data_uri(explained.patches[step]) if explained.patches else None,
            "pixelsRead": round(float(trace.pixels_read[step]), 6),
            "imagined": None if (sheet := explained.imagined(step)) is None else _data_uri(sheet),
        }
        for step, belief in enumerate(trace.probabilities)
    ]
    return {
        "seed": str(trace.seed),  # JavaScript's numbers would round it
        "shown": shown,
        "held": trace.held,
        "preliminary": list(map(explained.box, trace.preliminary_positions)),
        "edges": [each.round(2).tolist() for each in explained.map_edges] if trace.score_unit else [],
        "evidence": trace.evidence if explained.patches else [],
        "steps": steps,
    }


def _map(scores: NDArray[np.float32] | None, unit: str | None) -> dict[str, Any] | None:
    if scores is None:
        return None
    lowest, highest = panels.score_range(scores, unit)
    levels = np.where(np.isfinite(scores), (scores - lowest) / (highest - lowest) * (_BANNED - 1), _BANNED)
    return {
        "lowest": lowest,
        "highest": highest,
        "levels": b64encode(levels.round().astype(np.uint8).tobytes()).decode(),
    }


def _data_uri(picture: NDArray[np.float32]) -> str:
    image, file = Image.fromarray((255 * picture).round().clip(0, 255).astype(np.uint8)), io.BytesIO()
    kind = "png" if image.width * image.height <= _LARGEST_LOSSLESS else "jpeg"
    image.save(file, kind, quality=88)
    return f"data:image/{kind};base64,{b64encode(file.getvalue()).decode()}"
