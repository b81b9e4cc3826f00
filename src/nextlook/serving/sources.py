"""The scene that a request names. Nothing else turns a request into something to open."""

from contextlib import suppress
from pathlib import Path, PurePath

from fastapi import HTTPException, UploadFile

from nextlook.errors import UsageError
from nextlook.scenes.images import Encoded
from nextlook.serving.forms import SceneForm


def name_of(form: SceneForm) -> str | None:
    """As the client gave it."""
    return form.file.filename if form.file else form.path


def uploaded(file: UploadFile) -> Encoded:
    """In memory, it has no neighbours, so nothing in it can lead a decoder to another file."""
    name = file.filename or ""
    return Encoded(file.file.read(), name, Path(), PurePath(name).suffix)


def source_of(form: SceneForm, folder: Path | None) -> Encoded | Path:
    """`folder` is the one, resolved, whose scenes the owner allows."""
    if form.file is not None and form.path is None:
        return uploaded(form.file)
    if form.file is not None or form.path is None:
        raise UsageError("Send a form with the image as `file`, or else with its `path`, and not both.")
    if folder is None:
        raise HTTPException(403, "This server opens no paths. Send `file`, or start it with --scenes FOLDER.")
    with suppress(OSError, ValueError, RuntimeError):  # a null, too long a name, or a loop of links
        if "://" not in form.path and (path := (folder / form.path).resolve()).is_relative_to(folder):
            return path
    raise HTTPException(403, "That is no path inside the server's --scenes folder.")
