"""Runs the nextlook `zoom` model that was exported beside it. It needs only numpy and onnxruntime.

    result = Runner().look(image)                    # an H×W[×C] array
    result = Runner().run(height, width, slide.read)  # read(top, left, height, width, level) gives the box
    finds = Runner().find(image)                     # if it was trained with boxes
    finds = Runner().run_finding(height, width, slide.read)

`read` may give the box's own pixels, or those of the level, which are shrunk 2 ** level times.
Each call takes a `pixel_size` in metres, and then reads the scene at the model's.
Or, for arrays saved by numpy: python runner.py IMAGE.npy...
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from nextlook.portable.descending import Descending
from nextlook.portable.exported import reader_of
from nextlook.portable.grid import stretched
from nextlook.portable.hunting import Hunt
from nextlook.portable.prospects import Terms
from nextlook.portable.reporting import Report
from nextlook.portable.scales import reach_of, scaled_size
from nextlook.portable.search import Search
from nextlook.portable.sightings import Hunter
from nextlook.portable.surveying import SCREEN_HOP, Request, driven
from nextlook.portable.units import Array


class Runner(Descending):
    version = 2

    def search(self) -> Search:
        return Search(*self.layout(), *self.weights())

    def find(self, image: Array, **terms: Any) -> dict[str, Any]:
        """Find and count the objects in an H×W[×C] array."""
        return self.run_finding(image.shape[0], image.shape[1], reader_of(image), **terms)

    def run_finding(
        self,
        height: int,
        width: int,
        read: Callable[..., Array],
        pixel_size: float | None = None,
        **terms: Any,
    ) -> dict[str, Any]:
        """The same in a scene of this size. The keywords are those of `Terms`, such as `max_reads`."""
        if not (finding := self.model.finding):
            raise ValueError("This model cannot find objects, since it was trained without boxes.")
        factor, hunter, asked = (
            self.magnified(pixel_size, width).factor,
            self._hunter(finding),
            Terms(**terms),
        )
        own, size = np.array([height, width]), scaled_size((height, width), factor)
        reach = (
            0 if factor == 1 else reach_of(factor, max(hunter.overview_level + SCREEN_HOP, *hunter.levels))
        )
        forbidden = stretched(np.array(asked.forbidden, np.int64).reshape(-1, 4), own, np.array(size))
        forbidden += reach * np.array([-1, -1, 2, 2])
        asked = asked._replace(travel_cost=asked.travel_cost / factor, forbidden=forbidden.tolist())
        hunt = Hunt(hunter, size, asked)
        report = Report(hunt, (height, width), self.inspector, self.model.levels[0])

        def picture(request: Request) -> Array:
            pixels, crop = self.picture(read, own, np.array(size), request.level, request[2:], has_gaps=True)
            report.inspect(request, pixels, crop.dtype.name, crop.shape[2])
            return pixels

        driven(hunt.run(), lambda requests: list(map(picture, requests)))
        return report.values(self.model.classes, finding.classes, self.model.miscounts or {})

    def _hunter(self, finding: Any) -> Hunter:
        def network(name: str) -> Callable[[Array], Array]:
            return lambda reads: np.stack(
                [self.graphs[name].run(["objects"], {"pixels": each})[0] for each in reads]
            )

        depth, promise, trust = (
            self.model.levels.index(finding.overview_level),
            finding.promise,
            finding.trust,
        )
        numbers = finding.plain, np.array(promise, np.float32), np.array(trust, np.float32)
        layout = finding.overview_level, tuple(finding.levels), finding.window
        return Hunter(*layout, *numbers, network(f"map-{depth}.onnx"), network("reader.onnx"))


if __name__ == "__main__":
    Runner.main(__doc__)
