"""The folder of a study that can be stopped and resumed."""

from pydantic import BaseModel

RESULTS = "results.json"


class Claim(BaseModel):
    text: str
    holds: bool
    measured: str = ""
