"""Annotations as labelling tools export them.

`exports` recognises the files, and a reader for each format turns them into `drawings`. Then `matching` finds
each drawing's image, `naming` each outline's class, and `placing` its pixels.
"""

from nextlook.data.formats.annotations.matching import without_ending

__all__ = ["without_ending"]
