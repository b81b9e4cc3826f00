"""A trained model that a run starts from."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from nextlook.core.geometry import Geometry
from nextlook.data.splitting import SplitRecord
from nextlook.errors import UsageError, listed
from nextlook.methods.base import Method
from nextlook.methods.registry import find_method
from nextlook.model.config import ModelConfig, OwnCode
from nextlook.model.storage import model_folder, read_model
from nextlook.nn.backbone import Backbone
from nextlook.training.options import merged

_LAYOUT = ("size", "glimpse", "stride", "scales", "sensor", "fovea", "hexagons", "periphery", "steps")


@dataclass(frozen=True)
class Origin:
    """A new run has none of these. One that is resumed has its own config, and no weights."""

    config: ModelConfig | None = None
    weights: dict[str, Tensor] = field(default_factory=dict)
    splits: SplitRecord = field(default_factory=dict)  # of the trained model

    @classmethod
    def read(cls, folder: str | os.PathLike[str]) -> "Origin":
        return cls(*read_model(model_folder(folder)))

    def options(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Those `given`, over the trained model's method, layout, backbone and settings."""
        if (config := self.config) is None:
            return dict(given)
        method = config.method_class(find_method(given["method"]) if "method" in given else None)
        space, settings = config.parsed_for(method)
        layout = {"steps": config.stop.steps, "size": space.canvas, "glimpse": getattr(space, "patch", None)}
        if isinstance(space, Geometry):
            sensor = "patch" if space.retina is None else "retina" if space.retina.hexagons else "fovea"
            layout |= {**dict(space), **dict(space.retina or ()), "sensor": sensor}
        asked = {name: given[name] for name in _LAYOUT if name in given}
        asked |= {"size": tuple(asked["size"])} if "size" in asked else {}
        if changed := [f"--{name}" for name, value in asked.items() if value != layout.get(name)]:
            raise UsageError(
                f"The model in --from reads {config.describe(space)}. Leave out {listed(changed)}."
            )
        inherited: dict[str, Any] = {"settings": settings.model_dump(mode="json", exclude={"balance"})}
        if config.backbone:
            inherited |= {"backbone": config.backbone.name, "backbone_side": config.backbone.side}
        return {**merged(inherited, given), "method": method, "steps": config.stop.steps}


@torch.no_grad()
def take_weights(
    agent: Method, origin: Origin, config: ModelConfig, own: OwnCode, backbone: Backbone | None
) -> None:
    """New classes come last, so an axis of classes keeps the old ones. Any other that grows starts afresh."""
    assert origin.config is not None
    as_it_was = config.model_copy(update={"classes": origin.config.classes}).build(own, backbone=backbone)
    try:
        as_it_was.load_state_dict(origin.weights)
    except RuntimeError:
        raise UsageError(
            "The weights in --from do not fit these settings. Leave the networks' sizes as they were."
        ) from None
    before, after = len(origin.config.classes), len(config.classes)
    # Where an axis's entries go: it is of the classes, or of the classes and then "none of them".
    moves = {(before, after): range(before), (before + 1, after + 1): [*range(before), after]}
    for name, tensor in agent.state_dict().items():
        if (old := origin.weights.get(name)) is None:
            continue
        sizes = zip(old.shape, tensor.shape, strict=True)
        places = [range(was) if was == now else moves.get((was, now)) for was, now in sizes]
        if old.shape == tensor.shape:
            tensor.copy_(old)
        elif None not in places:
            tensor[torch.meshgrid([torch.tensor(each) for each in places], indexing="ij")] = old.to(
                tensor.device
            )
