"""A runner and the modules of ours that it imports, as one file."""

import ast
from importlib.resources import files


def joined(module: str) -> str:
    """The source of a module such as "nextlook.portable.grid_runner", with all that it needs before it."""
    bodies: dict[str, str] = {}
    imports: dict[str, None] = {}
    owners: dict[str, str] = {}

    def take(name: str) -> str:
        lines = files("nextlook").joinpath(*f"{name.replace('.', '/')}.py".split("/")[1:]).read_text("utf-8")
        docstring, *statements = ast.parse(lines).body
        start = docstring.end_lineno
        for each in statements:
            if isinstance(each, ast.ImportFrom) and (source := each.module or "").startswith("nextlook."):
                if source not in bodies:
                    take(source)
                start = each.end_lineno
            elif isinstance(each, ast.Import | ast.ImportFrom):
                imports[ast.unparse(each)], start = None, each.end_lineno
            for defined in _names_defined(each):
                assert owners.setdefault(defined, name) == name, f"{name} redefines {defined}"
        bodies[name] = f"# ---- {name}\n\n" + "\n".join(lines.splitlines()[start:]).strip()
        return ast.get_source_segment(lines, docstring) or ""

    return "\n\n\n".join([f"{take(module)}\n\n" + "\n".join(imports), *bodies.values()]) + "\n"


def _names_defined(statement: ast.stmt) -> list[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return [statement.name]
    targets = statement.targets if isinstance(statement, ast.Assign) else []
    return [each.id for each in targets if isinstance(each, ast.Name)]
