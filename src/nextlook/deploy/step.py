"""One step of a `gain` model as a single module, with a state of fixed size."""

import torch
from torch import Tensor, nn

from nextlook.core.calibration import at_true_frequencies
from nextlook.core.retina import UNSEEN, cell_map
from nextlook.methods.gain.method import Gain
from nextlook.portable.familiarity import COUNTS, appearance
from nextlook.sensors.backbone import BackboneSensor

INPUTS = ["pixels", "position", "state"]
OUTPUTS = ["probabilities", "scores", "next_state"]


class Step(nn.Module):
    """Its state is the pooled evidence, the knots' coverage so far and, if it `describes`, the appearance."""

    def __init__(self, method: Gain, repeats: tuple[int, ...], describes: bool) -> None:
        super().__init__()
        sensor, observer, policy = method.sensor, method.observer, method.policy
        self.sensor, self.observer, self.policy = sensor, observer, policy
        self.sizes = [observer.sizes[0], len(policy.head.knots), *[COUNTS] * describes]
        self.repeats, self.is_exclusive = repeats, method.task.is_exclusive
        if (
            isinstance(sensor, BackboneSensor) and sensor.backbone
        ):  # the exporter finds it only among the modules
            self.network = sensor.backbone.network.cpu()

    def example(self) -> tuple[Tensor, Tensor, Tensor]:
        side = self.sensor.geometry.footprint
        pixels = torch.zeros(side, side, self.sensor.channels)
        return pixels, torch.zeros(2, dtype=torch.long), torch.zeros(sum(self.sizes))

    def forward(self, pixels: Tensor, position: Tensor, state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """From a read (footprint, footprint, channels) at a position (2,): the belief, and the next map."""
        observer, head, units = self.observer, self.policy.head, self.sensor.preprocessing
        pooled, coverage, *counts = state[None].split(self.sizes, dim=-1)
        glimpse = self._glimpse((pixels - pixels.new_tensor(units.mean)) / pixels.new_tensor(units.deviation))
        if isinstance(self.sensor, BackboneSensor):
            glimpse = self.sensor.standardise(self.sensor.encode(glimpse[None]))[0]
        pooled = observer.pool(pooled, glimpse[None], position[None])
        coverage = coverage + head.knots.weights(position[None])
        summary = observer.summarise(pooled)
        log_belief = observer.classifier(summary).log_softmax(dim=-1)
        scores = self.policy.scores(head.from_coverage(summary, log_belief, coverage), log_belief)
        state = torch.cat(
            [pooled, coverage, *(each + appearance(glimpse[None], units, torch) for each in counts)], dim=-1
        )
        logs = at_true_frequencies(log_belief, self.repeats)[0]
        return logs.exp() if self.is_exclusive else (logs[:-1] - logs[-1]).sigmoid(), scores[0], state[0]

    def _glimpse(self, read: Tensor) -> Tensor:
        """What the sensor's `cut` gives, by operations that ONNX runs quickly."""
        geometry, channels = self.sensor.geometry, self.sensor.channels
        if geometry.retina:
            cells = torch.tensor(cell_map(geometry.retina, geometry.glimpse)).flatten()
            count = geometry.glimpse_shape[0]
            owners = cells.masked_fill(cells == UNSEEN, count)[:, None].expand(-1, channels)
            values = read.flatten(0, 1)
            sums = read.new_zeros(count + 1, channels).scatter_add(0, owners, values)
            sizes = read.new_zeros(count + 1, channels).scatter_add(0, owners, torch.ones_like(values))
            return (sums / sizes.clamp(min=1))[:count]
        side, patches = geometry.glimpse, []
        for scale in range(geometry.scales):
            start, zoom = geometry.margin(geometry.scales - 1) - geometry.margin(scale), 2**scale
            square = read[start : start + side * zoom, start : start + side * zoom]
            patches.append(square.reshape(side, zoom, side, zoom, channels).mean(dim=(1, 3)))
        return torch.stack(patches).reshape(*geometry.glimpse_shape, channels)
