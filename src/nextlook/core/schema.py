"""The base of every typed, saved record."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from nextlook.errors import UsageError


class Schema(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Validate `values`, and report the first fault in one line."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            fault = error.errors()[0]
        name = ".".join(str(part) for part in fault["loc"] if not isinstance(part, int))
        if fault["type"] == "value_error":
            raise UsageError(str(fault["ctx"]["error"]))
        if fault["type"] == "missing":
            raise UsageError(f"'{name}' is missing.")
        if fault["type"] == "extra_forbidden":
            close = get_close_matches(name, cls.model_fields, n=1)
            mend = f"Did you mean '{close[0]}'?" if close else f"Known: {', '.join(cls.model_fields)}."
            raise UsageError(f"Unknown setting '{name}'. {mend}")
        raise UsageError(f"'{name}' cannot be {fault['input']!r}. {fault['msg']}.")
