"""Which of the data's images a drawing is of."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from itertools import takewhile
from operator import eq
from pathlib import Path
from urllib.parse import unquote

from nextlook.data.dataset import split_among, words_of
from nextlook.data.formats.annotations.drawings import Drawing
from nextlook.data.formats.finder import Finder
from nextlook.data.listing import SUFFIXES
from nextlook.errors import UsageError, listed

_ENDING = re.compile(r"[\W_](mask|label|gt|seg(mentation)?|annotations?)s?([\W_]\d+)?$", re.IGNORECASE)
_UPLOADED = re.compile(r"^([0-9a-f]{8}|[0-9a-f]{32})(-|__)(?=.)")  # Label Studio's prefixes
_HASHED = re.compile(r"(_[a-z]{3,4})?\.rf\.[0-9a-z]+(_mask)?$")  # Roboflow's ending

Fit = tuple[bool, int]  # whether the name is the image's own, and how alike their folders are


def without_ending(name: str) -> str:
    """The image that a_mask may be named after."""
    return _ENDING.sub("", name) or name


class Matcher:
    def __init__(self, finder: Finder) -> None:
        self.finder, self.files = finder, set(finder.files)

    def fits(self, name: str) -> tuple[list[Path], bool]:
        """The images that a name may mean, and whether it is theirs as it stands."""
        last = name.replace("\\", "/").rpartition("/")[2]
        for each in (name, last, without_ending(last)):
            if found := [file for file in self.finder.find(each) if file in self.files]:
                return found, True
        plain, is_hashed = _HASHED.subn("", _plain(last))
        # A date looks like a prefix too, so only one of the two names may lose any.
        bare = plain, (once := _UPLOADED.sub("", plain)), _UPLOADED.sub("", once)
        found = next(filter(None, map(self._by_plain_name.get, bare)), self._by_upload.get(plain, []))
        return found or (self._by_words.get(_dashed(plain), []) if is_hashed else []), False

    def names_an_image(self, source: Path) -> bool:
        return bool(self.fits(str(source.with_suffix("")))[0])

    def best(self, drawing: Drawing) -> tuple[Path | None, Fit]:
        """Of images with one name, that whose folders are most like the drawing's: labels/val, images/val."""
        name = drawing.image or str(drawing.source.with_suffix(""))
        found, is_own = ([drawing.file], True) if drawing.file else self.fits(name)
        if drawing.alias and len(found) != 1:
            stated = self.fits(drawing.alias)[0]
            found, is_own = (
                ([each for each in found if each in stated] or found, is_own) if found else (stated, False)
            )
        if not found:
            return None, (False, 0)
        source = drawing.source.absolute()
        stated_folders = (drawing.image or "").replace("\\", "/").split("/")[:-1]
        words = _words([*stated_folders, drawing.split or "", source.stem if drawing.image else ""])
        scores = [_likeness(source.parts[:-1], words, file.parts[:-1]) for file in found]
        best = [file for file, score in zip(found, scores, strict=True) if score == max(scores)]
        if len(best) > 1:
            raise UsageError(
                f"The boxes of '{name}' fit {listed(best, 2)}. Put them in folders like the images'."
            )
        return best[0], (is_own, max(scores))

    @cached_property
    def _by_plain_name(self) -> dict[str, list[Path]]:
        return self._by(str)

    @cached_property
    def _by_upload(self) -> dict[str, list[Path]]:
        """For images that came from the tool, with annotations that did not."""
        return self._by(partial(_UPLOADED.sub, ""))

    @cached_property
    def _by_words(self) -> dict[str, list[Path]]:
        return self._by(_dashed)

    def _by(self, key: Callable[[str], str]) -> dict[str, list[Path]]:
        found: dict[str, list[Path]] = {}
        for file in self.finder.files:
            found.setdefault(key(_plain(file.name)), []).append(file)
        return found


def _plain(name: str) -> str:
    """Without its extension, and without the signs that an upload drops or replaces."""
    name = unicodedata.normalize("NFC", unquote(name.partition("?")[0])).casefold().strip()
    stem, _, suffix = name.rpartition(".")
    name = (stem if f".{suffix}" in SUFFIXES else name).removesuffix(".ome")
    return re.sub(r"[^-\w.]", "", name.replace(" ", "_"))


def _dashed(name: str) -> str:
    """Roboflow turns "a (1).jpg" into a-1-_jpg."""
    return re.sub(r"[\W_]+", "-", name).strip("-")


def _words(folders: Iterable[str]) -> set[str]:
    """A split counts by its standard name, so that obj_valid_data is like val."""
    return {word for each in folders for word in (each.casefold(), split_among(words_of(each))) if word}


def _likeness(source: Sequence[str], stated: set[str], image: Sequence[str]) -> int:
    shared = len([*takewhile(bool, map(eq, source, image))])
    return shared + len((stated | _words(source[shared:])) & _words(image[shared:]))
