"""The HTML page: one file, which fetches nothing."""

from collections.abc import Sequence
from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined

from nextlook.plots.explorer import explorer_data
from nextlook.plots.panels import Explained

_SCRIPTS = ("elements.js", "address.js", "pairs.js", "charts.js", "views.js", "explorer.js")


def render(title: str, data: dict[str, Any], **content: Any) -> bytes:
    """`data` goes to the scripts, and `content` to the template."""
    assets = files("nextlook.plots") / "assets"
    texts = {name: (assets / name).read_text("utf-8") for name in ("page.html", "page.css", *_SCRIPTS)}
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    page = environment.from_string(texts["page.html"]).render(
        title=title, data=data, style=texts["page.css"], scripts=[texts[name] for name in _SCRIPTS], **content
    )
    return page.encode(errors="replace")  # a file's name need not be valid Unicode


def explanation_page(explanations: Sequence[Explained]) -> bytes:
    explorer = explorer_data({"": explanations}, [None] * len(explanations))
    return render("Where the model looked, and why", {"explorer": explorer, "charts": []}, results=None)
