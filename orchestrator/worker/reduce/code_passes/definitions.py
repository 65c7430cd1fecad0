"""Take away what is defined: unused code, parameters, and names that stand for one use."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from orchestrator.model import scopes
from orchestrator.model.syntax_trees import (
    FUNCTIONS,
    Changes,
    Replacement,
    changed,
    dotted,
    edited,
    number,
    walk,
)
from orchestrator.worker.programs.code import dead_code
from orchestrator.worker.programs.code.code import Code
from orchestrator.worker.reduce.code_passes.sweeps import each_node
from orchestrator.worker.reduce.search import CodeSearch


def drop_dead_code(search: CodeSearch) -> None:
    """All at once, or else all but the imports, which may have effects."""
    code = search.best
    imports = {key for key, node in code.nodes.items() if isinstance(node, ast.alias)}
    search.try_any(
        code.with_tree(dead_code.without(code.tree, dead_code.all_dead, code.fixed | spared))
        for spared in (set(), imports)
    )


def drop_parameters(search: CodeSearch) -> None:
    """Each that is unused, with the argument that every caller gives for it."""

    def removals(code: Code, function: Any) -> Iterator[Changes]:
        if not isinstance(function, FUNCTIONS):
            return
        owner = next((x for x in code.nodes.values() if _has_method(x, function)), None)
        used = {x.id for x in walk(function) if isinstance(x, ast.Name)}
        listed, defaults = function.args.args, function.args.defaults
        skipped = 1 if owner and listed and listed[0].arg in ("self", "cls", "ctx") else 0
        for index, parameter in list(enumerate(listed))[skipped:]:
            if parameter.arg not in used:
                default = (
                    defaults[index - len(listed) :][:1]
                    if len(listed) - index <= len(defaults)
                    else []
                )
                changes: dict[int, Replacement] = dict.fromkeys(map(number, [parameter, *default]))
                for place in _argument_lists(code, function, owner):
                    changes |= _without_argument(place, index - skipped, parameter.arg)
                yield changes

    each_node(search, removals)


def inline_functions(search: CodeSearch) -> None:
    """A function that only returns an expression gives way to that."""

    def body(code: Code, node: Any) -> Iterator[Changes]:
        if not isinstance(node, ast.Call) or node.keywords:
            return
        name = dotted(node.func)
        found = [x for x in scopes.functions(code.tree) if name in (x.name, f"self.{x.name}")]
        match found:
            case [ast.FunctionDef(args=parameters, body=[ast.Return(result)])] if result:
                names = [x.arg for x in parameters.args if x.arg != "self"]
                given = dict(zip(names, node.args, strict=False))
                uses = (x for x in ast.walk(result) if isinstance(x, ast.Name) and x.id in given)
                yield {number(node): edited(result, {number(x): given[x.id] for x in uses})}

    each_node(search, body)


def inline_variables(search: CodeSearch) -> None:
    """A name that is read once, or that stands for another name or a constant."""

    def value(code: Code, node: Any) -> Iterator[Changes]:
        match node:
            case ast.Assign([ast.Name(name) as target], given):
                owners = [x for x in scopes.functions(code.tree) if node in scopes.own_nodes(x)]
                places = (
                    walk(owners[0]) if owners else (x for _, x in scopes.global_nodes(code.tree))
                )
                named = [x for x in places if isinstance(x, ast.Name) and x.id == name]
                later = [x for x in named[named.index(target) + 1 :] if x not in ast.walk(given)]
                uses = list(filter(scopes.is_read, later if owners else named))
                changes: dict[int, Replacement] = {number(node): None}
                if isinstance(given, ast.Name | ast.Constant):
                    yield changes | {number(x): given for x in uses}
                elif len(uses) == 1 or (uses and not scopes.is_read(later[0])):
                    yield changes | {number(uses[0]): given}

    each_node(search, value)


def _has_method(node: ast.AST, function: ast.AST) -> bool:
    return isinstance(node, ast.ClassDef) and function in node.body


def _argument_lists(code: Code, function: Any, owner: Any) -> Iterator[Any]:
    """The calls of a function, and for the model's own the case's lists of arguments."""
    names, makers = {function.name}, []
    if owner and function.name == "__init__":
        names, makers = {owner.name}, ["get_init_inputs"]
    elif owner and function.name == "forward":
        made = [x for x in code.nodes.values() if isinstance(x, ast.Assign)]
        made = [x for x in made if dotted(getattr(x.value, "func", x)) == owner.name]
        names = {dotted(x.targets[0]).rpartition(".")[2] for x in made}
        makers = [] if names else ["get_inputs", "get_calls", "get_dynamic_shapes"]
    for node in code.nodes.values():
        if isinstance(node, ast.Call) and dotted(node.func).rpartition(".")[2] in names:
            yield node
    if owner and (owner.name == "Model" or code.function("get_model")):
        for maker in filter(None, map(code.function, makers)):
            yield from (x.value for x in walk(maker) if isinstance(x, ast.Return | ast.Yield))


def _without_argument(place: Any, index: int, name: str) -> dict[int, Replacement]:
    if isinstance(place, ast.Dict):
        kept = [i for i, key in enumerate(place.keys) if getattr(key, "value", None) != name]
        keys, values = [place.keys[i] for i in kept], [place.values[i] for i in kept]
        return {number(place): changed(place, keys=keys, values=values)}
    named = [x for x in getattr(place, "keywords", ()) if x.arg == name]
    listed = place.args if isinstance(place, ast.Call) else getattr(place, "elts", [])
    return dict.fromkeys(map(number, named or listed[index : index + 1]))
