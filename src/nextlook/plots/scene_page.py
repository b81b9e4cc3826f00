"""`explain`'s page for a large scene: one file, with the studio's viewer and the tiles that it needs."""

from base64 import b64encode
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import PurePath
from typing import Any

import numpy as np
from jinja2 import Environment, StrictUndefined

from nextlook.core.boxes import widened
from nextlook.core.scene import Scene
from nextlook.core.trace import Trace, log_odds_rises
from nextlook.plots.panels import HEAT_RANGE, Explained, shown_classes
from nextlook.plots.tiles import TILE, VIEWER, Display, Picture, leaflet_folder, tile_box, top_level
from nextlook.scenes.arrays import ArrayScene
from nextlook.scenes.views import rescaled

_WHOLE_SIDES = 2_048, 1_024  # of the finest level that the file holds whole: for a few scenes, and for many
_FEW = 4
_LARGEST_PATCH = 256  # pixels a side, of a read's own picture


def scene_page(episodes: Sequence[dict[str, Any]]) -> bytes:
    def text(*names: str) -> str:
        files = ((leaflet_folder() if name.startswith("leaflet") else VIEWER) / name for name in names)
        return "\n".join(file.read_text("utf-8") for file in files)

    environment = Environment(autoescape=True, undefined=StrictUndefined)
    page = environment.from_string(text("scene.html")).render(
        episodes=episodes,
        style=text("leaflet.css", "viewer.css", "scene.css"),
        leaflet=text("leaflet.js").partition("//# sourceMappingURL")[0],
        script=text("viewer.js", "scene.js"),
    )
    return page.encode(errors="replace")  # a file's name need not be valid Unicode


def episode_of(explained: Explained, scene: Scene, among: int) -> dict[str, Any]:
    """The page's data for one of so many scenes. A page gets passed on, so it names no folder."""
    trace = explained.trace
    scene = rescaled(scene, max(trace.size) / max(scene.size))
    display, shown = Display.of(scene), shown_classes(trace).tolist()
    rises, reasons, evidence = log_odds_rises(trace), trace.reasons, trace.evidence
    steps = [
        {
            "box": (box := explained.box(trace.positions[step])),
            "level": int(trace.positions[step, 0]),
            "patch": _patch(explained.patches[step] if explained.patches else explained.picture),
            "reason": reasons[step],
            "belief": belief[shown].tolist(),
            "pixelsRead": float(trace.pixels_read[step]),
            "rank": evidence.index(box) + 1 if box in evidence else None,
            "odds": float(np.exp(rises[step].clip(-20, 20))),
            "gain": _gain(explained, step),
        }
        for step, belief in enumerate(trace.probabilities)
    ]
    return {
        "name": PurePath(explained.name).name,
        "size": scene.size,
        "pixelSize": scene.pixel_size,
        "answer": None if trace.held else {"label": trace.label, "probability": trace.probability},
        "held": trace.held,
        "seed": str(trace.seed),  # JavaScript's numbers would round it
        "unit": trace.score_unit,
        "classes": [trace.classes[index] for index in shown],
        "steps": steps,
        "oddities": _oddities(explained),
        "tiles": dict(_tiles(scene, display, trace, _WHOLE_SIDES[among > _FEW])),
    }


def _tiles(scene: Scene, display: Display, trace: Trace, side: int) -> Iterator[tuple[str, str]]:
    """The coarse levels whole, and the finer ones around each read."""
    finest = top_level(scene.size, side)
    coarse = ArrayScene(scene.read(finest))
    wanted = {
        (level, *place)
        for level in range(finest, top_level(scene.size) + 1)
        for place in product(*(range(-(-each // TILE)) for each in scene.size_at(level)))
    }
    for own, box in zip(trace.positions[1:, 0].tolist(), trace.boxes[1 - trace.steps :], strict=False):
        starts, sides = np.reshape(widened(box, max(box[2:]) // 2), (2, 2))
        ends = (starts + sides).clip(max=scene.size) - 1
        for level in range(max(0, own - 1), finest):
            spans = map(range, (starts.clip(min=0) >> level) // TILE, (ends >> level) // TILE + 1)
            wanted |= {(level, *place) for place in product(*spans)}
    for level, row, column in sorted(wanted):
        box = tile_box(scene, level, row, column)
        pixels = scene.read(level, box) if level < finest else coarse.read(level - finest, box)
        yield f"{level}/{row}/{column}", _data_uri(display.picture(pixels, is_exact=False))


def _patch(picture: Any) -> str:
    """From RGB values between 0 and 1."""
    pixels = ArrayScene(picture).read(top_level(picture.shape[:2], _LARGEST_PATCH))
    plain = Display((0, 1, 2), np.tile([[0.0], [1.0]], 3))
    return _data_uri(plain.picture(pixels, is_exact=max(picture.shape) <= _LARGEST_PATCH // 2))


def _gain(explained: Explained, step: int) -> dict[str, Any] | None:
    """The map that chose a read, in thousandths of its highest score."""
    if (scores := explained.score_map(step)) is None:
        return None
    scores = np.nan_to_num(scores, neginf=0).clip(min=0)
    most = float(scores.max())
    return {"most": most, "rows": (1_000 * scores / (most or 1)).round().astype(int).tolist()}


def _oddities(explained: Explained) -> dict[str, Any] | None:
    """Those of a model of good scenes. Its heat is in thousandths."""
    if (oddities := explained.oddities) is None:
        return None
    trace, (low, high) = explained.trace, HEAT_RANGE
    places = [
        {"box": at[:4], "score": at.score, "alarms": at in trace.places, "pair": [_patch(own), _patch(good)]}
        for at, own, good in oddities.likenesses
    ]
    heat = (1_000 * (oddities.surprise - low) / (high - low)).clip(0, 1_000).round().astype(int)
    extent = [0, 0, *(side * oddities.cell for side in heat.shape)]
    return {"score": trace.score, "places": places, "heat": heat.tolist(), "extent": extent}


def _data_uri(picture: Picture) -> str:
    return f"data:{picture.media_type};base64,{b64encode(picture.content).decode()}"
