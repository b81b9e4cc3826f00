"""Runs the nextlook model of good scenes that was exported beside it. It needs only numpy and onnxruntime.

    result = Runner().look(image)                     # an H×W[×C] array
    result = Runner().run(height, width, camera.read)  # read(top, left, height, width, level) gives the box

The result has a `label`, a `score` that is above 0 for an anomaly, and the suspicious `places`.
`read` may give the box's own pixels, or those of the level, which are shrunk 2 ** level times.
Each call takes a `pixel_size` in metres, and then reads the scene at the model's.
Or, for arrays saved by numpy: python runner.py IMAGE.npy...
"""

from typing import Any

import numpy as np

from nextlook.portable.descending import Descending
from nextlook.portable.inspecting import Inspection, reported
from nextlook.portable.search import Seen


class Runner(Descending):
    version = 2

    def search(self) -> Inspection:
        return Inspection(*self.layout(), *self.weights())

    def details(self, seen: Seen, size: tuple[int, int], own: tuple[int, int]) -> dict[str, Any]:
        search = self.search()
        score = float(np.diff(search.review(seen).log_belief)[0])
        places = reported(search.places(seen, size), score)
        return {"score": score, "places": [each.rescaled(size, own)._asdict() for each in places]}


if __name__ == "__main__":
    Runner.main(__doc__)
