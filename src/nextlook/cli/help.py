"""The layout of `--help`: the commands by job, and each one's common flags before the rest."""

from collections.abc import Iterable
from typing import Any

from typer.core import TyperCommand, TyperGroup

JOBS = {
    "Get started": "demo studio check",
    "Train a model, and test it": "train eval calibrate",
    "Use a model": "find predict explain serve export",
    "Study glimpse policies": "compare audit reproduce generate",
    "Tidy up": "cache",
}
COMMON_FLAGS = {
    "studio": "--demo --project --port --export",
    "check": "--boxes --plot --json",
    "train": "--out --boxes --minutes --epochs --method --from --resume --overwrite",
    "eval": "--boxes --split --policy --plot --mistakes --limit --json",
    "calibrate": "--max-loss --recall --coverage --boxes",
    "find": "--geojson --picture --csv --scan --max-reads --json",
    "predict": "--csv --geojson --json",
    "explain": "--out --seed",
    "serve": "--port --host --scenes",
    "compare": "--methods --out --minutes --epochs --seeds --folds --boxes --limit",
    "audit": "--out --limit --json",
    "reproduce": "--out --data --minutes --epochs",
}
TOPICS = {
    "Boxes and labels": "--box-classes --partial --point-size --empty --false-alarms",
    "Varying the training images": "--flip --turn --jitter",
    "Glimpses": "--glimpse --steps --size --stride --scales --sensor --first --interpolate",
    "Stopping, costs and regions": "--stop-at --min-gain --read-cost --travel-cost --forbid",
    "Reading files": "--pixel-size --keep --series --nodata",
    "Columns of a table": "--path-column --label-column --split-column --group-column",
}


class CommandsByJob(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for job, names in JOBS.items():
            rows = [(name, self.commands[name].get_short_help_str(formatter.width)) for name in names.split()]
            _section(
                formatter, job, [(name.ljust(max(map(len, self.commands))), text) for name, text in rows]
            )


class CommonFlagsFirst(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        rows = {each.opts[0]: row for each in self.get_params(ctx) if (row := each.get_help_record(ctx))}
        arguments = " ".join(name for name in rows if not name.startswith("-"))
        common = COMMON_FLAGS.get(self.name or "", "")
        for title, names in {"Arguments": arguments, "Common options": common, **TOPICS}.items():
            _section(formatter, title, [rows.pop(name) for name in names.split() if name in rows])
        _section(formatter, "Other options" if common else "Options", rows.values())


def _section(formatter: Any, title: str, rows: Iterable[tuple[str, str]]) -> None:
    if rows := list(rows):
        with formatter.section(title):
            formatter.write_dl(rows)
