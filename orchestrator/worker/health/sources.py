"""The source files that Dynamo traced: whose they are, and what stands at a line."""

from __future__ import annotations

import ast
import json
import linecache
import os
import re
import warnings
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote, urlparse

from orchestrator.model.plain_values import literals_in
from orchestrator.worker.portable.compile_watcher import STDLIB, Frame

INSTALLED = re.compile(r"(.*/(?:site|dist)-packages)/(.*)")
RESUMED = re.compile(r"torch_dynamo_resume_in_(\w+?)_at_\d+")
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class SourceFile:
    def __init__(self, path: str) -> None:
        self.lines = [line.rstrip() for line in linecache.getlines(path)]
        self.text = "\n".join(self.lines)

    @cached_property
    def tree(self) -> ast.Module:
        try:
            with warnings.catch_warnings():  # the program has had those of its own source
                warnings.simplefilter("ignore")
                return ast.parse(self.text)
        except (SyntaxError, ValueError):  # a notebook's cell, or a file that has changed
            return ast.Module([], [])

    @cached_property
    def literals(self) -> set[object]:
        return literals_in(self.tree)

    def spells(self, value: object) -> bool:
        """As a name, a string or a number. The first test spares most files their parsing."""
        return str(value) in self.text and value in self.literals

    def text_at(self, line: int) -> str:
        return self.lines[line - 1].strip() if 0 < line <= len(self.lines) else ""

    def function_at(self, frame: Frame) -> tuple[str, range]:
        """Its qualified name and its lines. The code after a break is the same function still."""
        names, lines, node = [], range(frame.line, frame.line + 1), self.tree
        while inner := _definition_around(node, frame.line):
            node, lines = inner, _lines_of(inner)  # type: ignore[assignment]
            names.append(inner.name)
        return ".".join(names) or RESUMED.sub(r"\1", frame.name), lines

    def called_at(self, frame: Frame) -> str:
        """The last name of what the frame's expression calls, as `item` of `x.sum().item()`."""
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Call) and (node.end_lineno, node.end_col_offset) == frame.end:
                return str(getattr(node.func, "attr", None) or getattr(node.func, "id", ""))
        return ""


def _definition_around(
    node: ast.AST, line: int
) -> ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | None:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, DEFINITIONS):
            if line in _lines_of(child):
                return child
        elif not isinstance(child, ast.expr) and (found := _definition_around(child, line)):
            return found
    return None


def _lines_of(node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> range:
    first = min(part.lineno for part in (node, *node.decorator_list))
    return range(first, (node.end_lineno or first) + 1)


class Sources:
    def __init__(self, root: str) -> None:
        self.root = root
        self.files: dict[str, SourceFile] = {}
        self.checkouts: dict[str, list[Path]] = {}

    def __getitem__(self, path: str) -> SourceFile:
        if path not in self.files:
            self.files[path] = SourceFile(path)
        return self.files[path]

    def shown(self, path: str, is_users: bool) -> str:
        """The same on every machine."""
        if is_users:
            return os.path.relpath(self.in_checkout(path) or Path(self.root, path), self.root)
        if found := INSTALLED.fullmatch(path):
            return found[2]
        return path.removeprefix(STDLIB) if path.startswith(STDLIB) else Path(path).name

    def in_checkout(self, path: str) -> Path | None:
        """The original of a file that pip copied from a folder, as it does the user's project."""
        if not (found := INSTALLED.fullmatch(path)) or found[2].startswith("torch/"):
            return None
        if found[1] not in self.checkouts:
            records = Path(found[1]).glob("*.dist-info/direct_url.json")
            origins = (json.loads(record.read_bytes()) for record in records)
            folders = (urlparse(x["url"]).path for x in origins if "dir_info" in x)
            self.checkouts[found[1]] = [Path(unquote(folder)) for folder in folders]
        places = (x / part / found[2] for x in self.checkouts[found[1]] for part in ("", "src"))
        return next(filter(Path.is_file, places), None)
