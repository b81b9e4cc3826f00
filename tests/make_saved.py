"""Adds the models that `saved/` lacks in today's format: python tests/make_saved.py"""

import json

import numpy as np

from nextlook.methods.registry import METHODS
from nextlook.model.config import FORMAT_VERSION

from toys import SAVED, corner_images, plates, train_tiny

SCENE = (np.arange(20 * 30 * 3).reshape(20, 30, 3) * 7 % 256).astype(np.uint8)

if __name__ == "__main__":
    for method in METHODS:
        if not (folder := SAVED / f"v{FORMAT_VERSION}" / method).exists():
            (model := train_tiny(corner_images(120), method=method)).save(folder)
            (folder / ".lock").unlink(missing_ok=True)
            trace = model.look(SCENE, seed=0)
            record = {"seed": 0, "boxes": trace.boxes, "probabilities": trace.probabilities.tolist()}
            (folder / "trace.json").write_text(json.dumps(record) + "\n")
    if not (folder := SAVED / f"normal-v{FORMAT_VERSION}").exists():
        (model := train_tiny((plates(40)[0], ["good"] * 40), {"glimpse": 40}, "zoom", epochs=1)).save(folder)
        (folder / ".lock").unlink(missing_ok=True)
        trace = model.look(plates(1, "scratch", 1)[0][0])
        (folder / "trace.json").write_text(json.dumps({"boxes": trace.boxes, "score": trace.score}) + "\n")
