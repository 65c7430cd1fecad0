"""All of a case's own code as one module, and what makes one such module smaller than another."""

from __future__ import annotations

import ast
import builtins
import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from orchestrator.model import scopes
from orchestrator.model.syntax_trees import (
    DEFINITIONS,
    FUNCTIONS,
    IMPORTS,
    Changes,
    dotted,
    edited,
    is_literal,
    number,
    walk,
)
from orchestrator.worker.programs.code import dead_code
from orchestrator.worker.programs.code.printing import unparsed

ORIGIN = "origin"  # of a statement or an operation: the file and the line that it came from
SYNTAX = (ast.stmt, ast.expr, ast.arg, ast.alias)
LOADERS = ("load", "loads", "load_file", "read_text", "read_bytes")
RANDOM_MAKERS = ("randn", "rand", "randn_like", "rand_like")


@dataclass(frozen=True, eq=False)
class Code:
    tree: ast.Module
    files: dict[str, str]  # names that stand for a module's `__file__`, and that file
    fixed: frozenset[int] = frozenset()  # nodes that no edit may touch

    @cached_property
    def text(self) -> str:
        return unparsed(self.tree)

    @cached_property
    def key(self) -> str:
        return hashlib.sha256(self.text.encode(errors="replace")).hexdigest()

    @cached_property
    def size(self) -> tuple[float, ...]:
        """The one definition of smaller: files to read, syntax, then what literals hold."""
        parts = list(walk(self.tree, into=lambda x: not (is_literal(x) or _makes_tensor(x))))
        syntax = [x for x in parts if isinstance(x, SYNTAX) and not isinstance(x, ast.Pass)]
        nodes = list(walk(self.tree))
        called = [x.attr for x in nodes if isinstance(x, ast.Attribute)]
        constants = [x.value for x in nodes if isinstance(x, ast.Constant)]
        listed = [y for x in nodes if isinstance(x, ast.List | ast.Tuple) for y in x.elts]
        complexity = sum(x not in (0, 1) for x in constants if isinstance(x, float))
        return (
            len(self.used_files) + sum(name in LOADERS for name in called),
            len(syntax),
            len(listed),
            len(constants),
            sum(abs(x) for x in constants if isinstance(x, int)),
            complexity + sum(name in RANDOM_MAKERS for name in called),
            len(self.text),
        )

    @property
    def used_files(self) -> dict[str, str]:
        return {name: path for name, path in self.files.items() if name in self.text}

    @cached_property
    def nodes(self) -> dict[int, Any]:
        return {number(node): node for node in walk(self.tree)}

    @cached_property
    def undefined(self) -> set[str]:
        known = {*scopes.bound_globals(self.tree), *self.files, *vars(builtins)}
        return scopes.read_globals(self.tree) - known

    @cached_property
    def submodules(self) -> set[str]:
        aliases = (x for x in self.nodes.values() if isinstance(x, ast.alias))
        return {x.name for x in aliases if "." in x.name and not x.asname}

    @cached_property
    def dead(self) -> set[int]:
        return {*map(number, dead_code.all_dead(self.tree)), *self.fixed}

    @property
    def origins(self) -> tuple[str, ...]:
        """Where the lines that are left came from, those of the model's own work first."""
        found = []
        for owner in (*scopes.functions(self.tree), self.tree):
            name = getattr(owner, "name", "")
            if name not in (*dead_code.CASE_NAMES, "__init__"):
                lines = (x for x in scopes.own_nodes(owner) if isinstance(x, ast.stmt))
                shown = (x for x in lines if not isinstance(x, (*DEFINITIONS, *IMPORTS, ast.Pass)))
                for line in shown:
                    # An expression may have moved here from a line that is gone.
                    parts = [vars(x) for x in walk(line, lambda x: not isinstance(x, ast.stmt))]
                    origins = [x[ORIGIN] for x in parts if ORIGIN in x] or [vars(line).get(ORIGIN)]
                    found += [(name != "forward", origin) for origin in origins if origin]
        return tuple(dict.fromkeys(origin for _, origin in sorted(found, key=lambda x: x[0])))

    def function(self, name: str) -> Any:
        found = (x for x in self.tree.body[::-1] if isinstance(x, FUNCTIONS) and x.name == name)
        return next(found, None)

    def with_tree(self, tree: ast.Module) -> Code:
        return replace(self, tree=tree)

    def edited(self, changes: Changes, tidy: bool = True) -> Code | None:
        """Without what the changes leave unused, too. None if it plainly cannot run."""
        if not self.fixed.isdisjoint(changes):
            return None
        tree = edited(self.tree, changes)
        if tidy:
            # What was unused before is still here because the bug needs it.
            tree = dead_code.without(tree, dead_code.all_dead, spared=self.dead)
        result = self.with_tree(tree)
        try:
            compile(result.text, "<candidate>", "exec", dont_inherit=True)
        except (SyntaxError, ValueError):
            return None
        # A warm probe has loaded many a submodule that a fresh process would lack.
        lost = self.submodules - result.submodules
        if any(f"{name}." in result.text for name in lost):
            return None
        return result if result.undefined <= self.undefined else None

    def runnable(self) -> str:
        """For this machine, where the project's files are in their places."""
        text = self.text
        for name, path in self.files.items():
            text = text.replace(name, repr(path))
        return f"{text}\n"


def _makes_tensor(node: ast.AST) -> bool:
    """Of literals alone. It counts as one, so that ones(1, 1) is no larger than tensor([[3]])."""
    if not (isinstance(node, ast.Call) and dotted(node.func).startswith("torch.")):
        return False
    return dotted(node.func).count(".") == 1 and all(map(is_literal, node.args))
