"""What training calls after each validation."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from nextlook.errors import UsageError
from nextlook.progress import quietly

# It gets a row of the metrics, and may give True to end the stage.
Callback = Callable[[Mapping[str, Any]], object]


@contextmanager
def tensorboard_log(folder: str | os.PathLike[str] | None) -> Iterator[Callback]:
    """Each figure against the batches so far. A list has a curve for each glimpse."""
    if folder is None:
        yield quietly
        return
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError:
        raise UsageError(
            "--tensorboard needs the 'tensorboard' extra. Run: pip install tensorboard"
        ) from None

    def log(row: Mapping[str, Any]) -> None:
        for name, value in row.items():
            each = (
                {f"{name}/glimpse_{at}": one for at, one in enumerate(value, 1)}
                if isinstance(value, list)
                else {name: value}
            )
            for tag, figure in each.items():
                if isinstance(figure, int | float):
                    writer.add_scalar(tag, figure, row["batches"])
        writer.flush()

    with SummaryWriter(os.fspath(folder)) as writer:
        yield log
