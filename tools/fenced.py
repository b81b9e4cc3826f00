"""For the API reference: sets the docstrings' examples as code, where Markdown would see quotations."""

import re
from typing import Any

import griffe


class FencedExamples(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            obj.docstring.value = re.sub(r"(?m)^>>> .*(\n.+)*", r"```pycon\n\g<0>\n```", obj.docstring.value)
            # In an entry such as "low, high: ...", the parser would take all after a plain space for a type.
            obj.docstring.value = re.sub(
                r"(?m)^ {4}\w+(, \w+)+:", lambda names: names[0].replace(", ", ",\xa0"), obj.docstring.value
            )
