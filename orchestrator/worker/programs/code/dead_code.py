"""Find what nothing in a case refers to. It may still have an effect, so a probe has the say."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator

from orchestrator.model import scopes
from orchestrator.model.syntax_trees import (
    DEFINITIONS,
    FUNCTIONS,
    IMPORTS,
    dotted,
    edited,
    is_docstring,
    number,
    walk,
)

# What regress itself looks up in a case, and what torch calls on a class.
CASE_NAMES = frozenset(
    {"Model", "ModelNew", "get_model", "get_init_inputs", "get_inputs", "get_calls"}
    | {"get_dynamic_shapes"}
    | {"keep_devices", "get_calibration", "get_evaluation", "get_score", "get_methods"}
)
HOOKS = {"forward", "backward", "setup_context", "jvp", "vmap", "generate_vmap_rule", "train"}
PLAIN_DECORATORS = {"dataclass", "staticmethod", "classmethod", "property", "contextmanager"}
PLAIN_DECORATORS |= {"cache", "lru_cache", "no_grad", "inference_mode", "wraps", "compile"}
REGISTERING = {"register_buffer", "register_parameter", "add_module"}
# These can reach a definition by a name that no line holds. So can a pickle that is loaded.
BY_NAME = {"globals", "eval", "exec", "vars", "modules", "load", "loads"}
Finder = Callable[[ast.Module], Iterable[ast.AST]]


def without(tree: ast.Module, find: Finder, spared: Collection[int] = ()) -> ast.Module:
    """Also without what `find` finds once that is gone."""
    while dead := {number(node) for node in find(tree)}.difference(spared):
        tree = edited(tree, dict.fromkeys(dead))
    return tree


def all_dead(tree: ast.Module) -> Iterator[ast.AST]:
    yield from _unused_globals(tree)
    yield from filter(is_docstring, walk(tree))
    yield from _unused_members(tree)
    for function in scopes.functions(tree):
        yield from _unused_variables(function)


def unused_definitions(tree: ast.Module) -> Iterator[ast.AST]:
    """Those that can go unasked."""
    attributes = {x.attr for x in walk(tree) if isinstance(x, ast.Attribute)}
    if not BY_NAME & (scopes.read_globals(tree) | attributes - {"eval"}):
        own = {node.name for node in tree.body if isinstance(node, ast.ClassDef)}
        for node in _unused_globals(tree):
            # A base class of the project's own may keep a register of its subclasses.
            bases = [*getattr(node, "bases", ()), *getattr(node, "keywords", ())]
            is_watched = any(own & scopes.read_globals(base) for base in bases)
            if isinstance(node, DEFINITIONS) and not (is_watched or registers(node)):
                yield node


def registers(node: ast.AST) -> bool:
    """Whether a decorator may make the definition known to others."""
    called = (getattr(x, "func", x) for x in getattr(node, "decorator_list", ()))
    return any(dotted(x).rpartition(".")[2] not in PLAIN_DECORATORS for x in called)


def _unused_globals(tree: ast.Module) -> Iterator[ast.AST]:
    reads = [scopes.read_globals(node) for node in tree.body]
    readers = Counter(name for names in reads for name in names)

    def is_unread(name: str | None, own: Collection[str] = ()) -> bool:
        return name not in CASE_NAMES and readers[name or ""] == (1 if name in own else 0)

    for node, own in zip(tree.body, reads, strict=True):
        if isinstance(node, IMPORTS) and getattr(node, "module", "") != "__future__":
            yield from (x for x in node.names if x.name != "*" and is_unread(scopes.name_of(x)))
        elif isinstance(node, DEFINITIONS):
            # `@op.register_fake` belongs to `op`, and `@custom_op("a::b")` serves torch.ops.a.b.
            if is_unread(node.name, own) and not (registers(node) and _may_be_called(node, tree)):
                yield node
        elif (names := _assigned(node)) and all(is_unread(name, own) for name in names):
            yield node


def _may_be_called(node: ast.AST, tree: ast.Module) -> bool:
    decorators = [x for decorator in vars(node)["decorator_list"] for x in ast.walk(decorator)]
    named = [x.value for x in decorators if isinstance(x, ast.Constant) and "::" in str(x.value)]
    attributes = {x.attr for x in walk(tree) if isinstance(x, ast.Attribute)}
    defined = {x.name for x in tree.body if isinstance(x, FUNCTIONS) and x is not node}
    return not named or any(str(x).partition("::")[2] in attributes | defined for x in named)


def _unused_variables(function: ast.AST) -> Iterator[ast.AST]:
    read = {x.id for x in walk(function) if isinstance(x, ast.Name) and scopes.is_read(x)}
    read |= {x for node in walk(function) if isinstance(node, ast.Nonlocal) for x in node.names}
    unread = scopes.local_names(function) - read
    for node in scopes.own_nodes(function):
        names = {node.name} if isinstance(node, DEFINITIONS) else _assigned(node)
        if names and names <= unread and not any(isinstance(x, ast.Yield) for x in walk(node)):
            yield node


def _unused_members(tree: ast.Module) -> Iterator[ast.AST]:
    nodes = list(walk(tree))
    read = {x.attr for x in nodes if isinstance(x, ast.Attribute) and scopes.is_read(x)} | HOOKS
    read |= {dotted(x.target).rpartition(".")[2] for x in nodes if isinstance(x, ast.AugAssign)}
    for owner in (x for x in nodes if isinstance(x, ast.ClassDef)):
        for method in (x for x in owner.body if isinstance(x, FUNCTIONS)):
            if method.name == "__init__":
                yield from (x for x in method.body if _member(x) not in (None, *read))
                if all(ast.unparse(x) == "super().__init__()" for x in method.body):
                    yield from [method] if len(method.args.args) == 1 else []
            elif method.name not in read and not method.name.startswith("__"):
                yield method


def _member(node: ast.stmt) -> str | None:
    match node:
        case ast.Assign([ast.Attribute(ast.Name("self"), name)]):
            return name
        case ast.Expr(ast.Call(ast.Attribute(_, how), [ast.Constant(str(name)), *_])):
            return name if how in REGISTERING else None
    return None


def _assigned(node: ast.AST) -> set[str]:
    """Empty unless it assigns to plain names only."""
    if not isinstance(node, ast.Assign | ast.AnnAssign):
        return set()
    targets = node.targets if isinstance(node, ast.Assign) else [node.target]
    parts = [x for target in targets for x in ast.walk(target)]
    if any(isinstance(x, ast.Attribute | ast.Subscript) for x in parts):
        return set()
    return {x.id for x in parts if isinstance(x, ast.Name)}
