"""Work out the layers that a constructor makes, without running it.

A value that cannot be known from the source is None.
"""

from __future__ import annotations

import ast
import itertools
import operator
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from orchestrator.commands.workflows.discovery.project import Class, Project, SourceFile

ARITHMETIC = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Div: operator.truediv,
}
BUILT_INS: dict[str, Any] = {"int": int, "len": len, "dict": dict, "list": list}
BUILT_INS |= {"range": range, "zip": zip, "enumerate": enumerate, "collections.OrderedDict": dict}
MOST_ROUNDS, MOST_DEPTH = 64, 8  # of a loop, and of constructors within constructors
MOST_VALUES = 100_000  # worked out for one model, since loops within loops multiply
Names = dict[str, Any]
Parameters = dict[str, tuple[ast.expr | None, ast.expr | None]]  # annotation and default, by name


@dataclass
class TorchCall:
    """A layer of torch, or a call of one of its functions."""

    name: str  # without its module
    args: list[Any]
    keywords: Names

    def argument(self, position: int, keyword: str, default: Any = None) -> Any:
        if position < len(self.args):
            return self.args[position]
        return self.keywords.get(keyword, default)


@dataclass
class Instance:
    """Of one of the project's classes."""

    of: Class
    attributes: Names = field(default_factory=dict)
    layers: list[Any] = field(default_factory=list)  # if it is an nn.Sequential


@dataclass
class Scope:
    project: Project
    file: SourceFile
    names: Names = field(default_factory=dict)
    depth: int = 0
    counter: Iterator[int] = field(default_factory=itertools.count)  # shared with inner scopes

    def inner(self, file: SourceFile, names: Names) -> Scope:
        return Scope(self.project, file, names, self.depth + 1, self.counter)

    def value(self, node: ast.AST | None) -> Any:
        # The operands are the user's, and may be unknown or not fit each other.
        with suppress(TypeError, ValueError, LookupError, ArithmeticError, RecursionError):
            return self._value(node) if next(self.counter) < MOST_VALUES else None
        return None

    def run(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            match statement:
                case ast.Assign([target, *_], value) | ast.AnnAssign(target, _, value):
                    self.assign(target, self.value(value))
                case ast.AugAssign(target, op, value):
                    self.assign(target, self.value(ast.BinOp(target, op, value)))
                case ast.If(test, body, otherwise):
                    self.run(otherwise if self.value(test) is False else body)
                case ast.For(target, items, body):
                    for item in self.items(items):
                        self.assign(target, item)
                        self.run(body)
                case ast.Return(value):
                    self.names.setdefault("return", self.value(value))
                case ast.Expr(ast.Call(ast.Attribute(owner, "append"), [item])):
                    if isinstance(listed := self.value(owner), list):
                        listed.append(self.value(item))
                case ast.Expr(ast.Call(ast.Attribute(_, "__init__")) as call):
                    self._construct_base(call)

    def assign(self, target: ast.AST, value: Any) -> None:
        if isinstance(target, ast.Name):
            self.names[target.id] = value
        elif isinstance(target, ast.Attribute):
            if isinstance(owner := self.value(target.value), Instance):
                owner.attributes[target.attr] = value
        elif isinstance(target, ast.Tuple):
            fits = isinstance(value, list | tuple) and len(value) == len(target.elts)
            for index, part in enumerate(target.elts):
                self.assign(part, value[index] if fits else None)

    def items(self, node: ast.AST) -> list[Any]:
        """What a loop goes through. One unknown item, if that cannot be told."""
        with suppress(TypeError):
            return [item for item, _ in zip(self.value(node), range(MOST_ROUNDS), strict=False)]
        return [None]

    def arguments(self, call: ast.Call) -> tuple[list[Any], Names]:
        return self._row(call.args), {x.arg: self.value(x.value) for x in call.keywords if x.arg}

    def enter(self, owner: Class, method: ast.FunctionDef, args: list[Any], named: Names) -> Scope:
        """The scope of a method's call. `args` begins with `self`."""
        known = {"__class__": owner, "self": args[0], **named}
        return self._called(owner.file, parameters_of(method), args[1:], known)

    def _called(
        self, file: SourceFile, parameters: Parameters, args: list[Any], named: Names
    ) -> Scope:
        scope = self.inner(file, {})
        scope.names |= {name: scope.value(default) for name, (_, default) in parameters.items()}
        scope.names |= dict(zip(parameters, args, strict=False)) | named
        return scope

    def _returned_by(self, function: ast.FunctionDef) -> Any:
        self.run(function.body)
        return self.names.get("return")

    def construct(self, made: Class, args: list[Any], keywords: Names) -> Instance:
        instance = Instance(made)
        for one in reversed(self.project.lineage(made)):
            self.inner(one.file, instance.attributes).run(one.node.body)
        self._initialise(instance, made, args, keywords)
        return instance

    def _initialise(self, instance: Instance, kind: Class, args: list[Any], named: Names) -> None:
        if found := self.project.method(kind, "__init__"):
            self.enter(*found, [instance, *args], named).run(found[1].body)
        else:  # as a dataclass does
            instance.attributes |= dict(zip(instance.attributes, args, strict=False)) | named

    def _construct_base(self, call: ast.Call) -> None:
        instance, (args, keywords) = self.names.get("self"), self.arguments(call)
        if not isinstance(instance, Instance) or self.depth > MOST_DEPTH:
            return
        instance.layers = args
        for base in self.project.lineage(self.names["__class__"])[1:2]:
            self._initialise(instance, base, args, keywords)

    def _value(self, node: ast.AST | None) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self.names[name] if name in self.names else self._global(name)
            case ast.Attribute(owner, name):
                found = self.value(owner)
                return (found.attributes if isinstance(found, Instance) else found)[name]
            case ast.List(parts) | ast.Tuple(parts):
                return self._row(parts)
            case ast.Dict(keys, values):
                return dict(zip(map(self.value, keys), map(self.value, values), strict=True))
            case ast.Subscript(owner, index):
                return self.value(owner)[self.value(index)]
            case ast.Slice(lower, upper, step):
                return slice(*map(self.value, (lower, upper, step)))
            case ast.UnaryOp(ast.USub(), operand):
                return -self.value(operand)
            case ast.BinOp(left, op, right):
                operands = self.value(left), self.value(right)
                # A tensor that is scaled keeps its shape, which is all that matters of it.
                tensor = next((x for x in operands if isinstance(x, TorchCall)), None)
                return tensor or ARITHMETIC[type(op)](*operands)
            case ast.ListComp(element, [loop]) | ast.GeneratorExp(element, [loop]):
                return [self._element(element, loop.target, x) for x in self.items(loop.iter)]
            case ast.Call() if self.depth <= MOST_DEPTH:
                return self._result(node)
        return None

    def _result(self, call: ast.Call) -> Any:
        name, (args, keywords) = self.file.full_name(call.func), self.arguments(call)
        if made := self.project.class_named(call.func, self.file):
            return self.construct(made, args, keywords)
        for function in self.file.tree.body:
            if isinstance(function, ast.FunctionDef) and function.name == name:
                parameters = parameters_of(function, is_method=False)
                return self._called(self.file, parameters, args, keywords)._returned_by(function)
        if name.startswith("self.") and isinstance(model := self.names.get("self"), Instance):
            found = self.project.method(model.of, name.removeprefix("self."))
            return found and self.enter(*found, [model, *args], keywords)._returned_by(found[1])
        if name in ("torch.nn.Sequential", "torch.nn.ModuleList"):
            # Either is known as the plain list of its layers.
            if args and isinstance(args[0], dict):
                return list(args[0].values())
            return list(args[0]) if args and name.endswith("List") else args
        if name in ("torch.nn.ModuleDict", "torch.nn.Parameter"):
            return args[0]
        if name.startswith("torch."):
            return TorchCall(name.rpartition(".")[2], args, keywords)
        return BUILT_INS[name](*args, **keywords)

    def _global(self, name: str) -> Any:
        if self.depth > MOST_DEPTH:
            return None
        return self.inner(self.file, {}).value(assigned(name, self.file.tree.body))

    def _element(self, element: ast.AST, target: ast.AST, item: Any) -> Any:
        self.assign(target, item)
        return self.value(element)

    def _row(self, parts: list[ast.expr]) -> list[Any]:
        row = []
        for part in parts:
            row += self.items(part.value) if isinstance(part, ast.Starred) else [self.value(part)]
        return row


def parameters_of(function: ast.FunctionDef, is_method: bool = True) -> Parameters:
    """Without `self`."""
    given = function.args
    positional = [*given.posonlyargs, *given.args]
    defaults = [*[None] * (len(positional) - len(given.defaults)), *given.defaults]
    pairs = zip([*positional, *given.kwonlyargs], [*defaults, *given.kw_defaults], strict=True)
    taken = list(pairs)[1:] if is_method else pairs
    return {x.arg: (x.annotation, default) for x, default in taken}


def assigned(name: str, statements: list[ast.stmt]) -> ast.expr | None:
    """What the last of these statements to assign the name gives it."""
    for statement in reversed(statements):
        match statement:
            case ast.Assign([target], value) | ast.AnnAssign(target, _, value):
                pairs = [(target, value)]
                if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
                    pairs = list(zip(target.elts, value.elts, strict=False))
                for one, its_value in pairs:
                    if isinstance(one, ast.Name) and one.id == name:
                        return its_value
    return None
