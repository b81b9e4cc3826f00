"""JSON, XML and YAML files, within limits."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

from nextlook.data.formats.sheets import MAX_TABLE_BYTES
from nextlook.errors import UsageError, first_line
from nextlook.files import read_text
from nextlook.scenes.limits import MAX_DEPTH
from nextlook.scenes.markup import TOO_DEEP, parse_xml

MAX_YAML_BYTES, MAX_ALIASES = 1 << 18, 100


@contextmanager
def faults_named(path: Path, form: str) -> Iterator[None]:
    """Whatever a reader trips over in a file becomes one error that names it."""
    try:
        yield
    except UsageError:
        raise
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from None
    except RecursionError:
        raise UsageError(f"Cannot read {path} as {form}: {TOO_DEEP}. Export it again.") from None
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, SyntaxError) as error:
        fault = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
        raise UsageError(f"Cannot read {path} as {form}: {fault[:200]}. Export it again.") from None


def text_of(path: Path) -> str:
    with faults_named(path, "text"):
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise UsageError(
                f"{path} is over the limit of {MAX_TABLE_BYTES >> 20} MB. Split it into a folder of files."
            )
        return read_text(path)


def lines_of(path: Path) -> list[str]:
    """Without the empty ones."""
    return [line for each in text_of(path).splitlines() if (line := each.strip())]


def json_of(path: Path) -> Any:
    with faults_named(path, "JSON"):
        return json.loads(text_of(path))


def xml_of(path: Path) -> Element:
    with faults_named(path, "XML"):
        return parse_xml(text_of(path).lstrip())


def yaml_of(path: Path) -> Any:
    """Every value stays text, so that a class may be called `no` or `007`."""
    import yaml

    depth = aliases = 0
    with faults_named(path, "YAML"):
        if path.stat().st_size > MAX_YAML_BYTES:
            raise ValueError(f"it is over the limit of {MAX_YAML_BYTES >> 10} kB")
        try:
            for event in yaml.parse(text := text_of(path), yaml.BaseLoader):
                depth += isinstance(event, yaml.CollectionStartEvent)
                depth -= isinstance(event, yaml.CollectionEndEvent)
                if depth > MAX_DEPTH:
                    raise ValueError(TOO_DEEP)
                if (aliases := aliases + isinstance(event, yaml.AliasEvent)) > MAX_ALIASES:
                    raise ValueError(f"it has more than the limit of {MAX_ALIASES} aliases")
            return yaml.load(text, yaml.BaseLoader)
        except yaml.YAMLError as error:
            raise ValueError(" ".join(str(error).split())) from None
