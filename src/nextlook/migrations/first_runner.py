"""Runs the nextlook `zoom` model that was exported beside it. It needs only numpy and onnxruntime.

    result = Runner().look(image)                    # an H×W[×C] array
    result = Runner().run(height, width, slide.read)  # read(top, left, height, width, level) gives the box

Or, for arrays saved by numpy: python runner.py IMAGE.npy...
"""

import numpy as np

from nextlook.migrations.first_search import FirstSearch
from nextlook.portable.descending import Descending
from nextlook.portable.units import Array


class Runner(Descending):
    def search(self) -> FirstSearch:
        return FirstSearch(*self.layout(), self.model.tally, self.model.scale)

    def logits(self, depth: int, pixels: Array) -> Array:
        if depth == len(self.model.cells):
            return super().logits(depth, pixels)[None, None]
        margin, cell = self.model.margin, self.model.cells[depth]
        padded = np.pad(pixels, [*((margin, margin + side % 2) for side in pixels.shape[:2]), (0, 0)])
        return super().logits(depth, padded)[::cell, ::cell, None]


if __name__ == "__main__":
    Runner.main(__doc__)
