"""Making a trained network ready for int8: the ranges of its features, and a trial of what it loses."""

import torch
from torch import Tensor

from nextlook.methods.lessons import Lessons
from nextlook.methods.zoom.mining import Level
from nextlook.methods.zoom.supervision import Supervision
from nextlook.methods.zoom.views import windows_around
from nextlook.nn.int8_resnet import ranges_of
from nextlook.nn.resnet import WIDTH

_SCENES, _WINDOWS, _SIDE = 24, 2, 64  # windows of each scene: at its evidence, or else anywhere
_MOST_ERROR = 0.25  # the root mean square, in a window's best log-odds
_FAINTEST = -6.0  # log-odds, under which an error changes nothing


@torch.no_grad()
def prepare_for_int8(level: Level, lessons: Lessons) -> None:
    """A network that fails the trial stays in float32. So does a narrow one, which would gain nothing."""
    network = level.network
    if network.trunk.widths[0] != WIDTH or not len(lessons):
        return
    windows = _sample(level, lessons)
    measured, tried = windows[::2], windows[1::2]
    network.ranges.copy_(ranges_of(network.trunk, network.pictures(network.tone(measured))))
    exact, rough = (
        torch.stack([_best(each, len(network.barred)) for each in form.heads(network.tone(tried))])
        for form in (network, network.in_precision("int8"))
    )
    if not (exact - rough).square().mean().sqrt() <= _MOST_ERROR:
        network.ranges.zero_()


def _sample(level: Level, lessons: Lessons) -> Tensor:
    """Windows (n, side, side, channels), of which those of one scene come together."""
    windows = []
    for seed, index in enumerate(torch.linspace(0, len(lessons) - 1, _SCENES).round().long().tolist()):
        batch = lessons.batch([index], seed)
        known = Supervision.of(batch, level.network.barred, False)
        places = (known.boxes + known.leads).drawn(batch, _WINDOWS)[0]
        levels = torch.full_like(places[..., :1], level.level).long()
        windows.append(windows_around(batch, places, levels, _SIDE // level.network.zoom)[0][0])
    return torch.cat(windows)


def _best(outputs: Tensor, classes: int) -> Tensor:
    return outputs[..., :classes].amax(dim=(1, 2)).clamp(min=_FAINTEST)
