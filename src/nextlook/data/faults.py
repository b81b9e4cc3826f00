"""A decoder's failures, as one kind of error."""

from collections.abc import Iterator
from contextlib import contextmanager

from PIL import UnidentifiedImageError

from nextlook.errors import UnreadableImageError


@contextmanager
def faults_explained() -> Iterator[None]:
    try:
        yield
    except UnreadableImageError:
        raise
    except FileNotFoundError:
        raise UnreadableImageError("There is no such file. Check the path.") from None
    except UnidentifiedImageError:
        raise UnreadableImageError("The file is not an image in a known format.") from None
    except Exception as error:  # decoders raise many kinds on damaged files
        raise UnreadableImageError(f"The image cannot be decoded: {error}") from error
