"""Models by their name on the Hugging Face Hub."""

import os
import re
from pathlib import Path

from nextlook import storage
from nextlook.errors import UsageError, first_line

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def model_folder(source: str | os.PathLike[str]) -> Path:
    """A string like "owner/name" is a Hub name, unless there is a folder "owner"."""
    if not isinstance(source, str) or not _HUB_NAME.fullmatch(source) or Path(source).parent.exists():
        return Path(source)
    try:
        from huggingface_hub import snapshot_download
    except ImportError:
        raise UsageError(
            f"There is no folder {source}. To load it from the Hugging Face Hub, install `nextlook[hub]`."
        ) from None
    try:
        return Path(snapshot_download(source, allow_patterns=[storage.CONFIG, storage.WEIGHTS]))
    except Exception as error:  # which kinds it raises depends on its version and its HTTP client
        raise UsageError(
            f"There is no folder {source}, and the Hugging Face Hub did not give it: {first_line(error)}"
        ) from None
