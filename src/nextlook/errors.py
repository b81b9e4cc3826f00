"""What nextlook raises and warns with."""

import re
import warnings
from collections.abc import Iterable

from nextlook.addresses import without_secrets

# What a terminal obeys, and what reorders a line.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


class NextlookError(Exception):
    """Something went wrong, and the message says what.

    >>> issubclass(UsageError, NextlookError)
    True
    """

    def __init__(self, *parts: object) -> None:
        super().__init__(*(without_secrets(each) if isinstance(each, str) else each for each in parts))

    def __str__(self) -> str:
        return printable(super().__str__())


class UsageError(NextlookError, ValueError):
    """The input or the options are at fault. The message names the cause and the mend.

    >>> model.look(images[0], steps=9)
    Traceback (most recent call last):
    nextlook.errors.UsageError: 'steps' cannot be 9: this model takes from 1 to 3 glimpses.
    """


class UnreadableImageError(UsageError):
    """One image cannot be used; the others may be fine."""


class FetchError(UnreadableImageError):
    """A server did not give what was asked of it. The file itself may be sound."""


class NextlookWarning(UserWarning):
    """The work goes on, but the result deserves a second look.

    >>> with warnings.catch_warnings(action="error", category=NextlookWarning):
    ...     nextlook.evaluate(model, (images, labels), split="train")  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    nextlook.errors.NextlookWarning: The scored images overlap the model's own: ...
    """


class Terminated(KeyboardInterrupt):
    """SIGTERM, which is handled as Ctrl-C is."""


def printable(text: object) -> str:
    """One line, in which the control codes that a name may hold are spelled out, and no link is signed."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], without_secrets(str(text)))


def warn(message: str) -> None:
    warnings.warn(printable(message), NextlookWarning, stacklevel=2)


def listed(names: Iterable[object], most: int = 5) -> str:
    """The first few names, for a message."""
    shown = [str(name) for name in names]
    rest = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def first_line(error: Exception) -> str:
    """Of another library's error, for a message."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
