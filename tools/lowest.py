"""Prints the lowest versions that pyproject.toml allows, and the tests' own tools. `make lowest` uses it."""

import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
# torch keeps its pin, since any other build downloads gigabytes.
AS_IN_DEVELOPMENT = ("hypothesis", "playwright", "pytest", "pytest-xdist", "stable-baselines3", "torch")
JUDGES = ("pycocotools", "pyogrio", "rasterio")  # of the files that nextlook writes


def main() -> None:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = project["dependencies"] + [
        each for some in project["optional-dependencies"].values() for each in some
    ]
    versions = dict(re.split(">=|,", each)[:2] for each in wanted)
    pinned = dict(re.findall(r"(?m)^(\S+)==(\S+)", (ROOT / "requirements-dev.txt").read_text()))
    for name, version in (versions | {name: pinned[name] for name in AS_IN_DEVELOPMENT + JUDGES}).items():
        print(f"{name}=={version}")


if __name__ == "__main__":
    main()
