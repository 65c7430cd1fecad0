"""Tell a module's global names from the local ones, and rename them."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator, Mapping
from typing import Any

# Relative, since the recorder loads this under another package's name.
from .syntax_trees import (
    DEFINITIONS,
    FUNCTIONS,
    IMPORTS,
    Node,
    changed,
    number,
    rewritten,
    walk,
)

COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
SCOPES = (*DEFINITIONS, ast.Lambda, *COMPREHENSIONS)


def name_of(node: ast.AST) -> str | None:
    """The variable that this very node reads or binds."""
    if isinstance(node, ast.alias):
        return node.asname or node.name.partition(".")[0]
    if isinstance(node, (*DEFINITIONS, ast.ExceptHandler, ast.MatchAs, ast.MatchStar)):
        return node.name
    if isinstance(node, ast.arg):
        return node.arg
    return node.id if isinstance(node, ast.Name) else None


def is_read(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Load)


def own_nodes(scope: ast.AST) -> Iterator[Any]:
    return walk(scope, into=lambda node: not isinstance(node, SCOPES))


def local_names(scope: ast.AST) -> set[str]:
    nodes = list(own_nodes(scope))
    bound = {name for node in nodes if (name := name_of(node)) and not is_read(node)}
    return bound - {name for x in nodes if isinstance(x, ast.Global) for name in x.names}


def global_nodes(
    node: ast.AST, hidden: Collection[str] = (), enclosing: Collection[str] = ()
) -> Iterator[tuple[str, ast.AST]]:
    """Each place that reads or binds a global. A class's names are hidden only in its own body."""
    if (name := name_of(node)) and name not in hidden and not isinstance(node, ast.arg):
        yield name, node
    inner, inner_enclosing = hidden, enclosing
    if isinstance(node, SCOPES):
        declared = {name for x in own_nodes(node) if isinstance(x, ast.Global) for name in x.names}
        inner = {*(hidden if isinstance(node, COMPREHENSIONS) else enclosing), *local_names(node)}
        inner -= declared
        inner_enclosing = enclosing if isinstance(node, ast.ClassDef) else inner
    for field, value in ast.iter_fields(node):
        is_inside = field == "body" or isinstance(node, COMPREHENSIONS)
        scope = (inner, inner_enclosing) if is_inside else (hidden, enclosing)
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST):
                yield from global_nodes(child, *scope)


def bound_globals(node: ast.AST) -> set[str]:
    return {name for name, place in global_nodes(node) if not is_read(place)}


def read_globals(node: ast.AST) -> set[str]:
    return {name for name, place in global_nodes(node) if is_read(place)}


def imported_names(tree: ast.AST) -> dict[str, str]:
    """What each global stands for, of those that only imports bind."""
    targets: dict[int, str] = {}
    for node in (x for x in walk(tree) if isinstance(x, IMPORTS)):
        for alias in node.names:
            whole = alias.name if alias.asname else alias.name.partition(".")[0]
            targets[number(alias)] = ".".join(filter(None, [vars(node).get("module"), whole]))
    found: dict[str, set[str | None]] = {}
    for name, place in global_nodes(tree):
        if not is_read(place):
            found.setdefault(name, set()).add(targets.get(number(place)))
    return {name: x for name, (x, *others) in found.items() if x and not others}


def imported_modules(tree: ast.AST) -> Iterator[str]:
    for node in walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module or ""


def apart_from(tree: ast.Module, other: ast.Module, shared: Collection[str] = ()) -> ast.Module:
    """Renamed to stand in one file with `other`, which reads only the `shared` names of it."""
    ours, theirs = imported_names(tree), imported_names(other)
    clashes = bound_globals(tree) & (bound_globals(other) | read_globals(other) - set(shared))
    clashes -= {name for name in ours if ours[name] == theirs.get(name)}
    taken = every_name(tree) | every_name(other)
    return renamed(tree, {name: unused_name(name, taken) for name in clashes})


def every_name(tree: ast.AST) -> set[str]:
    return {name for node in ast.walk(tree) if (name := name_of(node))}


def unused_name(wanted: str, taken: Collection[str]) -> str:
    while wanted in taken:
        wanted += "_"
    return wanted


def renamed(tree: Node, names: Mapping[str, str]) -> Node:
    """With these globals under other names."""
    places = {number(x): names[name] for name, x in global_nodes(tree) if name in names}

    def rename(node: ast.AST) -> ast.AST:
        if isinstance(node, ast.Global):
            return changed(node, names=[names.get(name, name) for name in node.names])
        if (new := places.get(number(node))) in (None, name_of(node)):
            return node
        if isinstance(node, ast.alias):
            return changed(node, asname=new)
        return changed(node, id=new) if isinstance(node, ast.Name) else changed(node, name=new)

    return rewritten(tree, rename)


def functions(tree: ast.AST) -> list[Any]:
    return [node for node in walk(tree) if isinstance(node, FUNCTIONS)]
