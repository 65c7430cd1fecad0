"""How a case imports one of the project's files, and whether it safely can."""

from __future__ import annotations

import ast
import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from keyword import iskeyword
from pathlib import Path

from orchestrator.commands.workflows.discovery.project import Project, SourceFile

# A file that calls one of these as it loads is a script, which may train or overwrite a checkpoint.
WORK_OF_SCRIPTS = {"parse_args", "backward", "fit", "save", "save_pretrained", "launch", "exit"}


@dataclass(frozen=True)
class Location:
    folder: Path  # that must be on sys.path, from the project's own
    module: str

    def import_line(self, name: str, alias: str = "") -> str:
        if not all(x.isidentifier() and not iskeyword(x) for x in self.module.split(".")):
            return f"{alias or name} = importlib.import_module({quoted(self.module)}).{name}"
        line = f"from {self.module} import {name}"
        return f"{line} as {alias}" if alias else line


def quoted(text: str) -> str:
    """As a string of Python, in the quotes that formatters prefer."""
    return json.dumps(text, ensure_ascii=False) if text.isprintable() else ascii(text)


def location_of(file: SourceFile, project: Project) -> Location:
    folder = file.path.parent
    while folder.name and (project.root / folder / "__init__.py").exists():
        folder = folder.parent
    # A plain folder serves as a package, unless its files import each other as scripts do.
    neighbours = {x.stem for x in (project.root / file.path.parent).iterdir()}
    imported = {name.partition(".")[0] for name in file.imports.values()}
    if folder == file.path.parent and not neighbours & (imported - {file.path.stem}):
        folder = Path("src" if file.path.parts[0] == "src" else "")
    parts = file.path.relative_to(folder).with_suffix("").parts
    return Location(
        folder, ".".join(parts[:-1] if parts[1:] and parts[-1] == "__init__" else parts)
    )


def line_that_runs_on_import(file: SourceFile) -> int | None:
    """The first at which importing the file would do a script's work."""
    functions = {x.name: x for x in file.tree.body if isinstance(x, ast.FunctionDef)}

    def does_work(node: ast.AST, seen: set[str]) -> bool:
        for call in (x for x in ast.walk(node) if isinstance(x, ast.Call)):
            name = file.full_name(call.func).rpartition(".")[2] or getattr(call.func, "attr", "")
            if name in WORK_OF_SCRIPTS:
                return True
            if name in functions.keys() - seen:
                seen.add(name)
                if does_work(functions[name], seen):
                    return True
        return False

    return next((x.lineno for x in _run_on_import(file) if does_work(x, set())), None)


def _run_on_import(file: SourceFile) -> Iterator[ast.stmt]:
    for statement in file.tree.body:
        is_guarded = isinstance(statement, ast.If) and "__main__" in ast.unparse(statement.test)
        if not (is_guarded or isinstance(statement, ast.FunctionDef | ast.ClassDef)):
            yield statement


def packages_needed(file: SourceFile, project: Project) -> set[str]:
    """The modules that it imports from neither the project, Python nor a new environment."""
    own = {part for x in project.files for part in x.path.with_suffix("").parts}
    imported = {name.partition(".")[0] for name in file.imports.values()}
    return imported - own - sys.stdlib_module_names - {"", "torch", "numpy"}
