"""The modules and files that a source file names."""

from __future__ import annotations

import ast
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

# As in `. "$(dirname "$0")/common.sh"`, `$HERE/kernel.c` and `#include "ops/add.h"`.
PATH = re.compile(r"(?:\$\w+)?/?([\w.+-]+(?:/[\w.+-]+)*)")
LONGEST_PATH, LARGEST_SOURCE = 200, 2**20


@dataclass
class References:
    modules: list[str] = field(default_factory=list)
    relative: list[Path] = field(default_factory=list)  # where its relative imports may lead
    paths: list[str] = field(default_factory=list)  # words that may be paths


def in_file(file: Path) -> References:
    with suppress(OSError, SyntaxError, ValueError, RecursionError):
        if file.suffix == ".py":
            return in_python(ast.parse(file.read_bytes()), file)
        if file.stat().st_size <= LARGEST_SOURCE:
            words = set(PATH.findall(file.read_text("utf-8")))
            return References(paths=[word for word in words if len(word) <= LONGEST_PATH])
    return References()


def in_lines(imports: list[str]) -> list[str]:
    return in_python(ast.parse("\n".join(imports)), Path()).modules


def in_python(tree: ast.AST, file: Path) -> References:
    found = References()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            found.modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            # Each name may be a submodule.
            names = [f"{node.module or ''}.{alias.name}".lstrip(".") for alias in node.names]
            if not node.level:
                found.modules += names
            elif node.level <= len(file.parents):
                home = file.parents[node.level - 1]
                found.relative += [x for name in names for x in module_files(home, name)]
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            path = PATH.fullmatch(node.value[:LONGEST_PATH])
            found.paths += [path[1]] if path else []
    return found


def module_files(home: Path, name: str) -> list[Path]:
    """Where the module and each package above it would lie, if they were in this folder."""
    parts = name.split(".")
    stems = (home.joinpath(*parts[:length]) for length in range(1, len(parts) + 1))
    return [x for stem in stems for x in (stem / "__init__.py", Path(f"{stem}.py"))]
