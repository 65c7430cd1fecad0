"""The Python files of a project, and the models that they define."""

from __future__ import annotations

import ast
import os
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from orchestrator.files.digests import Files, walk, without_tools

SKIPPED = re.compile(
    r"\..*|tests?|testing|test_.*\.py|.*_test\.py|(conftest|setup|noxfile)\.py"
    r"|build|dist|(site|dist)-packages|node_modules|__pycache__"
)
MODULE_CLASS = re.compile(r"torch\.nn\..*|.*\.(LightningModule|\w*PreTrainedModel)")
NOT_MODULES = re.compile(r".*\.(Parameter|Buffer|utils\..*)")


@dataclass(eq=False)
class SourceFile:
    path: Path  # from the project's folder
    tree: ast.Module

    @cached_property
    def imports(self) -> dict[str, str]:
        """The dotted name behind each name that the file imports."""
        found = {}
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    package = alias.name.partition(".")[0]
                    found[alias.asname or package] = alias.name if alias.asname else package
            elif isinstance(node, ast.ImportFrom):
                module = "." * node.level + (node.module or "")
                found |= {x.asname or x.name: f"{module}.{x.name}" for x in node.names}
        return found

    @cached_property
    def calls(self) -> list[ast.Call]:
        return [x for x in ast.walk(self.tree) if isinstance(x, ast.Call)]

    @cached_property
    def functions(self) -> list[ast.FunctionDef]:
        return [x for x in ast.walk(self.tree) if isinstance(x, ast.FunctionDef)]

    @cached_property
    def assignments(self) -> list[ast.stmt]:
        """In the order of their lines."""
        found = (x for x in ast.walk(self.tree) if isinstance(x, ast.Assign | ast.AnnAssign))
        return sorted(found, key=lambda statement: statement.lineno)

    def full_name(self, node: ast.AST) -> str:
        """As `torch.nn.Linear` for `nn.Linear`. Empty unless it is a name, with any attributes."""
        if isinstance(node, ast.Name):
            return self.imports.get(node.id, node.id)
        if isinstance(node, ast.Attribute) and (owner := self.full_name(node.value)):
            return f"{owner}.{node.attr}"
        return ""


@dataclass(frozen=True, eq=False)
class Class:
    file: SourceFile
    node: ast.ClassDef

    @property
    def name(self) -> str:
        return self.node.name


class Project:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.files: list[SourceFile] = []
        self.unreadable: list[Path] = []
        for path in sorted(Path(x) for _, files in walk(str(root), _own_code) for x in files):
            try:
                self.files.append(SourceFile(path.relative_to(root), _parsed(path)))
            except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
                self.unreadable.append(path.relative_to(root))
        self.classes: dict[str, list[Class]] = {}
        for file in self.files:
            for node in file.tree.body:
                if isinstance(node, ast.ClassDef):
                    self.classes.setdefault(node.name, []).append(Class(file, node))

    def models(self) -> list[Class]:
        """Without the layers of other models, which are tested as part of those."""
        modules = [x for alike in self.classes.values() for x in alike if self._can_be_called(x)]
        layers = {layer for module in modules for layer in self._made_by(module)}
        return [module for module in modules if module not in layers]

    def class_named(self, node: ast.AST, file: SourceFile) -> Class | None:
        """The project's class that an expression of this file stands for."""
        *packages, name = file.full_name(node).split(".")
        alike = self.classes.get(name, [])
        if not packages:
            # A name that was not imported is the file's own, or came with a star.
            own = [x for x in alike if x.file is file]
            return next(reversed(own or (alike if "*" in file.imports else [])), None)
        wanted = set(filter(None, packages))
        # A package may hand on a class of any module inside it.
        inside = [x for x in alike if wanted <= set(x.file.path.with_suffix("").parts)]
        return max(inside, key=lambda x: x.file.path.parent == file.path.parent, default=None)

    def lineage(self, first: Class) -> list[Class]:
        """The class, and those of the project that it derives from."""
        found = [first]
        for one in found:
            bases = (self.class_named(base, one.file) for base in one.node.bases)
            found += [base for base in bases if base and base not in found]
        return found

    def method(self, owner: Class, name: str) -> tuple[Class, ast.FunctionDef] | None:
        """With the class that defines it."""
        for one in self.lineage(owner):
            for node in one.node.body:
                if isinstance(node, ast.FunctionDef) and node.name == name:
                    return one, node
        return None

    def torch_bases(self, owner: Class) -> list[str]:
        names = (x.file.full_name(base) for x in self.lineage(owner) for base in x.node.bases)
        return [x for x in names if MODULE_CLASS.fullmatch(x) and not NOT_MODULES.fullmatch(x)]

    def _can_be_called(self, owner: Class) -> bool:
        bases, forward = self.torch_bases(owner), self.method(owner, "forward")
        if not forward:
            return "torch.nn.Sequential" in bases
        last = forward[1].body[-1]
        return bool(bases) and not isinstance(last, ast.Raise | ast.Pass | ast.Expr)

    def _made_by(self, module: Class) -> Iterator[Class]:
        for call in (x for x in ast.walk(module.node) if isinstance(x, ast.Call)):
            # A block's class may be handed to the code that makes the layers.
            is_super = isinstance(call.func, ast.Name) and call.func.id == "super"
            for named in () if is_super else (call.func, *call.args):
                if (made := self.class_named(named, module.file)) and made is not module:
                    yield made


def _own_code(folder: str, entries: Files) -> Files:
    """Links are left out, since they lead to data or to code from elsewhere."""
    entries = [x for x in without_tools(folder, entries) if not SKIPPED.fullmatch(x.name)]
    entries = [x for x in entries if not x.is_symlink()]
    return [x for x in entries if x.is_dir() or (x.name.endswith(".py") and os.path.isfile(x))]


def _parsed(path: Path) -> ast.Module:
    """From bytes, so that Python itself deals with a BOM, CRLF or a coding line."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of invalid escapes in the user's strings
        return ast.parse(path.read_bytes())
