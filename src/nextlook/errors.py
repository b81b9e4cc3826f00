"""What nextlook raises and warns with."""

import warnings
from collections.abc import Iterable


class NextlookError(Exception):
    """Something went wrong, and the message says what.

    >>> issubclass(UsageError, NextlookError)
    True
    """


class UsageError(NextlookError, ValueError):
    """The input or the options are at fault. The message names the cause and the mend.

    >>> model.look(images[0], steps=9)
    Traceback (most recent call last):
    nextlook.errors.UsageError: This model takes from 1 to 3 glimpses, not 9.
    """


class UnreadableImageError(UsageError):
    """One image cannot be used; the others may be fine."""


class NextlookWarning(UserWarning):
    """The work goes on, but the result deserves a second look.

    >>> with warnings.catch_warnings(action="error", category=NextlookWarning):
    ...     nextlook.evaluate(model, (images, labels), split="train")  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    nextlook.errors.NextlookWarning: The scored images overlap the model's own: ...
    """


def warn(message: str) -> None:
    warnings.warn(message, NextlookWarning, stacklevel=2)


def listed(names: Iterable[object], most: int = 5) -> str:
    """The first few names, for a message."""
    shown = [str(name) for name in names]
    rest = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def first_line(error: Exception) -> str:
    """Of another library's error, for a message."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
