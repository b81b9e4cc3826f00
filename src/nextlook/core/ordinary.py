"""A model's record of what ordinary scenes look like. `portable.held` has the figures, and applies it."""

from pydantic import Field, NonNegativeFloat, PositiveFloat

from nextlook.core.schema import Schema


class Limits(Schema):
    """For an episode of some number of reads, in the training images' units."""

    flat: NonNegativeFloat = 0  # the contrast up to which reads are flat
    blank: tuple[float, float] | None = None  # the levels at which those of ordinary scenes may be flat
    noise: tuple[float, float] | None = None  # the grain and the roughness, that ordinary reads stay under
    dim: NonNegativeFloat = 0  # the least peak, in one of the training images' types
    dim_in_other_type: NonNegativeFloat = 0
    colourful: bool = False  # whether the reads of ordinary scenes always have some colour


class Ordinary(Schema):
    by_reads: tuple[Limits, ...] = Field(min_length=1)  # the last holds for any more reads
    levels: tuple[float, float] | None = None  # the lowest and the highest
    peak: PositiveFloat | None = None  # the highest
    needs_colour: bool = False  # the training images were in colour, and none was grey
