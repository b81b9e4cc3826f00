"""The settings of `gain`. docs/gain.md describes them."""

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from nextlook.methods.base import Settings


class GainSettings(Settings):
    """`sizing.py` chooses those without a default."""

    filters: tuple[PositiveInt, ...]
    encoder_width: PositiveInt
    features: PositiveInt
    hidden: PositiveInt
    policy_width: PositiveInt
    knot_spacing: PositiveInt
    planning: float = Field(default=0.0, ge=0, le=1)
    random_share: float = Field(default=0.05, ge=0, lt=1)
    exploration: float = Field(default=0.2, gt=0, le=1)
    late_emphasis: NonNegativeFloat = 0.5
    gain_weight: PositiveFloat = 3.0
    distillation: float = Field(default=0.0, ge=0, le=1)
    thumbnail_weight: NonNegativeFloat = 1.0
