"""Finding the frozen backbone that a saved model needs."""

from torch import nn

from nextlook.errors import UsageError
from nextlook.migrations.models import first_backbone_digest
from nextlook.nn.backbone import Backbone, BackboneConfig, Source, open_backbone


def needed_backbone(config: BackboneConfig | None, source: Source | None) -> Backbone | None:
    """The one that a model was trained with, from `source` or else from where it was then."""
    if config is None:
        if source is not None:
            raise UsageError("This model has no backbone. Leave out --backbone.")
        return None
    if (config.kind == "module") != isinstance(source, nn.Module):
        raise UsageError(
            f"This model needs the torch module {config.name}. Pass it in Python, as backbone=."
            if config.kind == "module"
            else f"This model needs the backbone '{config.name}'. Give its name or folder, or leave it out."
        )
    backbone = open_backbone(config.name if source is None else source, config.revision)
    if config.digest != backbone.identity["digest"] and config.digest != first_backbone_digest(backbone):
        raise UsageError(
            f"The backbone '{backbone.identity['name']}' is not the one that the model was trained with: "
            f"'{config.name}' with the digest {config.digest[:12]}. Give that one as --backbone."
        )
    return backbone
