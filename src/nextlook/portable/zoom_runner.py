"""Runs the nextlook `zoom` model that was exported beside it. It needs only numpy and onnxruntime.

    result = Runner().look(image)                    # an H×W[×C] array
    result = Runner().run(height, width, slide.read)  # read(top, left, height, width, level) gives the box

`read` may give the box's own pixels, or those of the level, which are shrunk 2 ** level times.
Or, for arrays saved by numpy: python runner.py IMAGE.npy...
"""

import numpy as np

from nextlook.portable.descending import Descending
from nextlook.portable.search import Search, Tally


class Runner(Descending):
    version = 2

    def search(self) -> Search:
        numbers = {name: np.array(values, np.float32) for name, values in self.model.tally.items()}
        return Search(*self.layout(), gain=numbers.pop("gain"), tally=Tally(**numbers))


if __name__ == "__main__":
    Runner.main(__doc__)
