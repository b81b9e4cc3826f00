"""The earlier model of a run: one that it starts from, or its own, if it is resumed."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from nextlook.data.splitting import SplitRecord
from nextlook.errors import UsageError, listed
from nextlook.methods.base import Method
from nextlook.methods.registry import find_method
from nextlook.migrations.models import has_finished
from nextlook.model.config import ModelConfig, OwnCode
from nextlook.model.storage import model_folder, read_model
from nextlook.nn.backbone import Backbone
from nextlook.recipe import GridOptions, Recipe, merged
from nextlook.training.checkpoint import Checkpoint


@dataclass(frozen=True)
class Origin:
    """A new run has none of these. One that is resumed has its own config and checkpoint, and no weights."""

    config: ModelConfig | None = None
    weights: dict[str, Tensor] = field(default_factory=dict)
    splits: SplitRecord = field(default_factory=dict)  # of the trained model
    checkpoint: Checkpoint | None = None

    @classmethod
    def read(cls, folder: str | os.PathLike[str]) -> "Origin":
        return cls(*read_model(model_folder(folder)))

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "Origin":
        return cls(checkpoint.config, {}, checkpoint.origin_splits, checkpoint)

    @property
    def trained(self) -> ModelConfig | None:
        """The config whose classes and pixel units the run keeps, because it began from trained weights."""
        return self.config if self.splits else None

    def is_retired(self) -> bool:
        """Whether its method has been designed anew since. Unless its run had finished, that is an error."""
        if self.config is None or not self.config.retired:
            return False
        if not (self.checkpoint and has_finished(self.config.method, self.checkpoint.state.stage)):
            raise UsageError(
                f"That model is of the earlier '{self.config.method}'. It still answers, but cannot be "
                "trained further. Train a new one into another --out, without --resume or --from."
            )
        return True

    def options(self, given: Mapping[str, Any], own: OwnCode) -> dict[str, Any]:
        """Those `given`, over the earlier model's. What it has fixed may be left out or repeated."""
        if (config := self.config) is None:
            return dict(given)
        if config.sensor != own.sensor_name:
            began_with = config.sensor or "a built-in sensor"
            raise UsageError(f"The earlier run began with {began_with}. Pass the same `sensor` to go on.")
        method = config.method_class(find_method(given["method"]) if "method" in given else None)
        (space, settings), given = config.parsed_for(method), {**given, "method": config.method}
        layout = {"steps": config.stop.steps, **space.as_options()}
        layout = {name: value for name, value in layout.items() if value}
        if self.checkpoint is not None:
            options = self.checkpoint.recipe.model_dump(exclude_none=True)
            was = merged(layout | options, {"settings": settings.model_dump()})
            if config.backbone and given.get("backbone"):  # it may have moved, so its digest is the judge
                was["backbone"] = given["backbone"]
            if changes := _changes(was, given, method):
                told = "; ".join(f"{name} was {old}, not {new}" for name, (old, new) in changes.items())
                raise UsageError(
                    f"Cannot resume with changed settings: {told}. Undo that, or start a new run."
                )
            return options | {"method": method}
        asked = {
            name: given[name] for name in (*GridOptions.model_fields, "glimpse", "steps") if name in given
        }
        asked |= {"size": tuple(asked["size"])} if "size" in asked else {}
        if changed := [f"--{name}" for name, value in asked.items() if value != layout.get(name)]:
            raise UsageError(
                f"The model in --from reads {config.describe(space)}. Leave out {listed(changed)}."
            )
        inherited: dict[str, Any] = {
            "settings": settings.model_dump(
                mode="json", exclude={"balance", "mixed", "partial", "views"}, exclude_none=True
            )
        }
        if config.backbone:
            inherited |= {"backbone": config.backbone.name, "backbone_side": config.backbone.side}
        return merged(inherited, given) | {"method": method, "steps": config.stop.steps}


def _changes(was: Mapping[str, Any], given: Mapping[str, Any], method: type[Method]) -> dict[str, Any]:
    """By name, the old and the new value of each option and setting that `given` would change."""
    old, new = (
        Recipe.parse(options).model_dump(mode="json", exclude={"settings"})
        | method.settings_class.parse(options["settings"]).model_dump(mode="json")
        for options in (was, merged(was, given))
    )
    return {name: (old[name], new[name]) for name in old if old[name] != new[name]}


@torch.no_grad()
def take_weights(
    agent: Method, origin: Origin, config: ModelConfig, own: OwnCode, backbone: Backbone | None
) -> None:
    """New classes come last, so an axis of classes keeps the old ones. Any other that grows starts afresh."""
    assert origin.config is not None
    earlier = {"classes": origin.config.classes, "geometry": origin.config.geometry}
    as_it_was = config.model_copy(update=earlier).build(own, backbone=backbone)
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
