"""Gather a program's own functions and classes, and all that they name, into one flat module."""

from __future__ import annotations

import ast
import copy
import dis
import enum
import inspect
import math
import pathlib
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from types import CellType, CodeType, ModuleType
from typing import Any

import torch

from orchestrator.model import scopes
from orchestrator.model.plain_values import is_plain_value, literals_in
from orchestrator.model.syntax_trees import DEFINITIONS, changed
from orchestrator.worker.recording import origins
from orchestrator.worker.recording.copying.project import ProjectVariables
from orchestrator.worker.recording.private import uncompiled

COMPILING = re.compile(r"(^|\(|torch\.|compiler\.)compile\b|_dynamo\.optimize")
# Statements that tell torch of a definition, and that no name leads to.
REGISTERING = re.compile(
    r"(torch\.)?library\.(define|impl|custom_op|triton_op)\b|\w*lib\w*\.(define|impl)\b"
    r"|([\w.]+\.)?(allow_in_graph|register_(fake|autograd|kernel|vmap|pytree_node|dataclass))\b",
    re.IGNORECASE,
)
RESERVED = {
    *("Captured", "saved", "self", "keep_devices", "get_model", "get_inputs", "get_calls"),
    *(
        "arrange",
        "step",
        "dual",
        "tangents",
        "second_derivatives",
        "get_gradients",
        "ModelNew",
        "get_artifact",
    ),
    *("get_init_inputs", "get_dynamic_shapes", "get_calibration", "get_evaluation", "get_score"),
}
IMPORTED = (pathlib, sys, torch)  # by every case
LONGEST_CONSTANT = 200


def constant(value: Any) -> str | None:
    """The source of a value that cannot change."""
    text = None
    if type(value) is tuple and all(parts := list(map(constant, value[:LONGEST_CONSTANT]))):
        text = f"({''.join(f'{part}, ' for part in parts)})"
    elif type(value) is float and not math.isfinite(value):
        text = f'float("{value}")'
    elif value is None or type(value) in (bool, int, float, str, torch.dtype):
        text = repr(value)
    elif type(value) is torch.device:
        text = f'torch.device("{value}")'
    return text if text and len(text) <= LONGEST_CONSTANT else None


@dataclass
class Scope:
    """Where a definition looks its names up."""

    names: dict[str, Any]
    cells: dict[str, CellType] = field(default_factory=dict)
    enclosing: dict[str, Any] = field(default_factory=dict)

    def place(self, name: str) -> tuple[object, Callable[[], Any]] | None:
        """What tells the variable from its namesakes, and a way to read it."""
        if (cell := self.cells.get(name)) is not None:
            return None if cell == CellType() else (id(cell), lambda: cell.cell_contents)
        if name in self.enclosing:
            return id(self.enclosing[name]), lambda: self.enclosing[name]
        return ((id(self.names), name), lambda: self.names[name]) if name in self.names else None


@dataclass
class Definitions:
    head: list[str] = field(default_factory=list)  # imports and constants
    blocks: list[tuple[str, ast.stmt]] = field(default_factory=list)  # each with its file
    held: dict[str, Callable[[], Any]] = field(default_factory=dict)  # variables that are data
    rebound: set[str] = field(default_factory=set)
    modules: set[str] = field(default_factory=set)  # that it imports
    homes: dict[str, str] = field(default_factory=dict)  # of held variables of imported modules
    lazy_annotations: bool = False
    # Strings and numbers that it spells, and the program's source does not. They may be data.
    runtime_values: set[object] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.names: dict[object, str] = {(id(x), x.__name__): x.__name__ for x in IMPORTED}
        self.kept: list[object] = []  # so that no id is used twice
        self.registrations: list[tuple[str, ast.stmt, Scope]] = []
        self.registered: set[int] = set()
        self.project = ProjectVariables()

    def can_define(self, value: Any) -> bool:
        """Whether it is a function or a class that cannot be imported."""
        raw = origins.unwrapped(value)
        if inspect.ismethod(value) or not (inspect.isfunction(raw) or inspect.isclass(raw)):
            return inspect.isfunction(value)
        if inspect.isclass(raw) and not raw.__flags__ & 512:  # not made by a class statement
            return False
        return origins.import_path(value) is None

    def define(self, value: Any, wanted: str = "") -> str:
        """Returns the expression that names it."""
        if id(value) in self.names:
            return self.names[id(value)]
        self.kept.append(value)
        raw = origins.unwrapped(value)
        if raw is not value and not _has_decorators(raw):
            raw = value  # a wrapper that was put on by a call, and holds the function in a cell
        if not (inspect.isfunction(raw) or inspect.isclass(raw)):
            raise origins.Unsavable(f"a {type(value).__name__} cannot be written as source")
        if owner := inspect.isfunction(raw) and _class_of(raw):
            return f"{self.name_of(owner)}.{raw.__name__}"
        if inspect.isclass(raw) and raw.__bases__ == (tuple,) and "_fields" in vars(raw):
            name = self._allot(id(value), raw.__name__)
            self.head += ["import collections"]
            self.head += [f"{name} = collections.namedtuple({name!r}, {vars(raw)['_fields']})"]
            return name
        file, node, neighbours = origins.source_of(raw)
        name = self._allot(id(value), getattr(node, "name", wanted or "function"))
        scope = _scope_of(raw, file)
        self.lazy_annotations |= "annotations" in scope.names
        restated = _restated(node, name, raw, raw is value)
        self._add(file, restated, scope)
        if inspect.isclass(raw):
            for statement in _later_attributes(raw, name, node):
                self._note_values(statement.value, file)
                self.blocks.append(("", statement))
        elif isinstance(restated, ast.FunctionDef):
            for default in restated.args.defaults:
                self._note_values(default, file)
        self.registrations += [(file, x, scope) for x in neighbours if _is_registering(x)]
        return name

    def add_registrations(self) -> None:
        """They come last, since they name the other definitions."""
        while self.registrations:
            file, statement, scope = self.registrations.pop(0)
            place = scope.place(getattr(statement, "name", ""))
            if place and isinstance(operator := place[1](), torch.library.CustomOpDef):
                self.name_of(operator)
            elif id(statement) not in self.registered:
                self.registered.add(id(statement))
                self._add(file, copy.deepcopy(statement), scope)

    def reach(self, value: Any) -> None:
        self.project.follow(value)

    def hold_project_variables(self) -> None:
        """An import would draw them anew, or put back what the program has changed."""
        for module, name in self.project.variables():
            if (key := (id(module), name, "variable")) not in self.names:
                home = self._imported(module, module.__name__.replace(".", "_"), module.__name__)
                held = self.hold(f"{home}_{name}", partial(getattr, module, name), key)
                self.homes[held] = f"{home}.{name}"

    def name_of(self, value: Any, wanted: str = "") -> str | None:
        """None for data."""
        if isinstance(value, ModuleType):
            if not origins.is_importable(value):
                return None
            if value.__name__ in sys.modules:
                return self._imported(value, wanted, value.__name__)
            parent, _, last = value.__name__.rpartition(".")  # such as torch.ops.aten
            return self._imported(value, wanted, "torch", f"{parent[6:]}.{last}".lstrip("."))
        if isinstance(value, torch.library.Library) and value.kind != "IMPL":
            if id(value) not in self.names:
                made = f'torch.library.Library({value.ns!r}, "FRAGMENT")'
                self.head.append(f"{self._allot(id(value), wanted)} = {made}")
            return self.names[id(value)]
        if self.can_define(value):
            return self.define(value, wanted)
        path = callable(value) and not inspect.ismethod(value) and origins.import_path(value)
        return self._imported(value, wanted or value.__name__, *path) if path else None

    def constant_of(self, value: Any) -> str:
        if (text := constant(value)) is None:
            raise origins.Unsavable("a value that changed is too long to spell")
        self._note_values(ast.parse(text), "")
        return text

    def hold(self, wanted: str, read: Callable[[], Any], key: object = None) -> str:
        # It becomes an attribute of a module, too.
        wanted += "_" if hasattr(torch.nn.Module, wanted) or wanted == "training" else ""
        name = self._allot(key or object(), re.sub(r"^_+(?=_)", "", wanted))
        self.held[name] = read
        return name

    def _imported(self, value: Any, wanted: str, module: str, path: str = "") -> str:
        if (key := (id(value), wanted)) not in self.names:
            name, (first, dot, rest) = self._allot(key, wanted), path.partition(".")
            line = f"from {module} import {first}" if path else f"import {module}"
            self.head.append(line if name == (first or module) else f"{line} as {name}")
            if dot:
                self.head.append(f"{name} = {name}.{rest}")
            self.modules.add(module)
            self.reach(value)
        return self.names[key]

    def _allot(self, key: object, wanted: str) -> str:
        taken, name, number = {*RESERVED, *self.names.values()}, wanted, 1
        while name in taken:
            name = f"{wanted}_{(number := number + 1)}"
        self.names[key] = name
        return name

    def _add(self, file: str, node: ast.stmt, scope: Scope) -> None:
        """What it needs to be defined comes before it, and what it needs to be called after."""
        for part in ast.walk(node):
            # The variables of its closure become globals of the flat module.
            if isinstance(part, ast.Nonlocal) and set(part.names) <= scope.cells.keys():
                part.__class__ = ast.Global  # type: ignore[assignment]
        code = compile(ast.unparse(node), file, "exec", dont_inherit=True)
        self.project.note_names(code)
        uses = list(dict.fromkeys(_uses(code)))
        stored = {name for how, name in uses if how == "STORE_GLOBAL"}
        names = {
            x: self._bind(x, scope, file, x in stored) for how, x in uses if how == "LOAD_NAME"
        }
        place = len(self.blocks)
        self.blocks.append((file, node))
        names |= {x: self._bind(x, scope, file, x in stored) for _, x in uses if x not in names}
        self.rebound |= {names[name] for name in stored}
        renamed = scopes.renamed(node, names)
        # A definition already has its new name, which may be the old one of another global.
        if isinstance(node, DEFINITIONS):
            renamed = changed(renamed, name=node.name)
        self.blocks[place] = file, renamed
        self._import_submodules(renamed, {new: old for old, new in names.items()}, scope)

    def _bind(self, name: str, scope: Scope, file: str, is_stored: bool) -> str:
        if name.startswith("__") or not (place := scope.place(name)):
            return name
        key, read = place
        self.kept.append(scope)
        if key in self.names:
            if is_stored:
                self.held[self.names[key]] = read
            return self.names[key]
        if not is_stored:
            value = uncompiled(read())
            if found := self.name_of(value, name):
                return found
            if text := constant(value):
                self._note_values(ast.parse(text), file)
                self.head.append(f"{self._allot(key, name)} = {text}")
                return self.names[key]
        return self.hold(name, read, key)

    def _note_values(self, node: ast.AST, file: str) -> None:
        constants = (x for x in ast.walk(node) if isinstance(x, ast.Constant))
        values = {value for x in constants for value in literals_in(x)} - origins.literals_of(file)
        self.runtime_values |= {x for x in values if not is_plain_value(x)} - {"inf", "-inf", "nan"}

    def _import_submodules(self, node: ast.stmt, names: dict[str, str], scope: Scope) -> None:
        """`import a.b` binds only `a`."""
        for text in (ast.unparse(x) for x in ast.walk(node) if isinstance(x, ast.Attribute)):
            top = text.partition(".")[0]
            place = names.get(top) == top and text in sys.modules and scope.place(top)
            comes_with_torch = re.fullmatch(r"torch\.[a-z]\w*", text)
            if place and place[1]() is sys.modules.get(top) and not comes_with_torch:
                self.head.append(f"import {text}")


def _uses(code: CodeType) -> Iterator[tuple[str, str]]:
    """Each global with its opcode. LOAD_NAME runs as it is defined, LOAD_GLOBAL as it is called."""
    local = set()
    for step in dis.get_instructions(code):
        if step.opname == "STORE_NAME":
            local.add(step.argval)
        elif (
            step.opname in ("LOAD_NAME", "LOAD_GLOBAL", "STORE_GLOBAL") and step.argval not in local
        ):
            yield step.opname, step.argval
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _uses(inner)


def _class_of(function: Any) -> Any:
    if "__class__" in function.__code__.co_freevars:
        return _cells([function])["__class__"].cell_contents
    owner = function.__globals__.get(function.__qualname__.partition(".")[0])
    return (
        owner if inspect.isclass(owner) and vars(owner).get(function.__name__) is function else None
    )


def _cells(functions: list[Any]) -> dict[str, CellType]:
    pairs = (zip(x.__code__.co_freevars, x.__closure__ or (), strict=True) for x in functions)
    return {name: cell for pair in pairs for name, cell in pair}


def _scope_of(value: Any, file: str) -> Scope:
    if inspect.isclass(value):
        functions = list(origins.methods_of(value))
        module = sys.modules.get(value.__module__)
        names = vars(module) if module else functions[0].__globals__ if functions else {}
        enclosing = {x.__name__: x for x in value.__bases__ if x.__name__ not in names}
    else:
        functions, names, enclosing = [value], value.__globals__, {}
    # A decorator or a base class is in no cell, but the function that named it may still run.
    outer = value.__qualname__.split(".<locals>.")[-2:-1]
    frame = inspect.currentframe() if outer else None
    while frame := frame and frame.f_back:
        if (frame.f_code.co_filename, frame.f_code.co_name) == (file, outer[0].split(".")[-1]):
            enclosing |= frame.f_locals
            break
    return Scope(names, _cells(functions), enclosing)


def _has_decorators(function: Any) -> bool:
    if not inspect.isfunction(function) or origins.import_path(function):
        return False
    decorators = getattr(origins.source_of(function)[1], "decorator_list", ())
    return not all(map(_compiles, decorators))


def _compiles(decorator: ast.expr) -> bool:
    return bool(COMPILING.search(ast.unparse(decorator)))


def _restated(node: Any, name: str, raw: Any, is_bare: bool) -> ast.stmt:
    """Under its new name, and without torch.compile. `is_bare`: no decorator has wrapped it."""
    if isinstance(node, ast.Lambda):
        function: Any = ast.parse(f"def {name}(): return").body[0]
        function.args, function.body[0].value = node.args, node.body
        ast.copy_location(function.body[0], node.body)
        node = ast.copy_location(function, node)
    node.name = name
    if isinstance(node, ast.FunctionDef):
        _restate_defaults(node.args, raw)
        if is_bare:
            marking = ("allow_in_graph", "assume_constant_result")
            node.decorator_list = [
                x for x in node.decorator_list if ast.unparse(x).endswith(marking)
            ]
    for part in ast.walk(node):
        if isinstance(part, ast.FunctionDef | ast.ClassDef):
            part.decorator_list = [x for x in part.decorator_list if not _compiles(x)]
        # They may name what only a type checker sees. A decorator may read them, though.
        if isinstance(part, ast.FunctionDef) and not part.decorator_list:
            part.returns = None
            for argument in (x for x in ast.walk(part.args) if isinstance(x, ast.arg)):
                argument.annotation = None
    return node


def _restate_defaults(arguments: ast.arguments, function: Any) -> None:
    """What they were worked out from may have changed since."""
    for index, value in enumerate((function.__defaults__ or ())[: len(arguments.defaults)]):
        if text := constant(value):
            arguments.defaults[index] = ast.parse(text, mode="eval").body


def _later_attributes(kind: type, name: str, node: Any) -> Iterator[Any]:
    assignments = (x for x in node.body if isinstance(x, ast.Assign | ast.AnnAssign))
    stated = {ast.unparse(x).split()[0].rstrip(":"): x.value for x in assignments}
    for key, value in () if issubclass(kind, enum.Enum) else vars(kind).items():
        is_stated = isinstance(old := stated.get(key), ast.Constant) and repr(old.value) == repr(
            value
        )
        if key.isidentifier() and key[0] != "_" and not is_stated and (text := constant(value)):
            yield ast.parse(f"{name}.{key} = {text}").body[0]


def _is_registering(statement: ast.stmt) -> bool:
    calls = [statement.value] if isinstance(statement, ast.Expr) else []
    parts = getattr(statement, "decorator_list", calls)
    return any(REGISTERING.match(ast.unparse(part)) for part in parts)
