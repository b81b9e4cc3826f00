"""CSV files in which a name stays text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

Row = Sequence[str | float | None]

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r']")  # noqa: RUF001
# A spreadsheet would make a number, a date or a truth value of it. A plain whole number survives that.
_CONVERTED = re.compile(r"[\d\s.,:/%$()+\-]*\d[\d\s.,:/%$()e+\-]*|true|false", re.IGNORECASE)
_WHOLE_NUMBER = re.compile(r"0|[1-9]\d{0,10}")


def as_csv(rows: Iterable[Row], starts_file: bool = True) -> bytes:
    """With a byte order mark, without which Excel misreads anything but ASCII."""
    text = io.StringIO()
    csv.writer(text).writerows(
        [as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return text.getvalue().encode("utf-8-sig" if starts_file else "utf-8", errors="backslashreplace")


def as_text(name: str) -> str:
    """With an apostrophe in front, if a spreadsheet would otherwise run it or change it."""
    is_changed = _CONVERTED.fullmatch(name) and not _WHOLE_NUMBER.fullmatch(name)
    return f"'{name}" if is_changed or _FORMULA.match(name) else name
