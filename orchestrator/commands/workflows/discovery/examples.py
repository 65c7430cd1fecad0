"""Find where the project itself makes a model and calls it, with values that a case can repeat."""

from __future__ import annotations

import ast
import copy
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from orchestrator.commands.workflows.discovery.construction import assigned
from orchestrator.commands.workflows.discovery.project import Class, Project, SourceFile

# The gate places a model and sets its mode itself.
PLACEMENT = ("to", "cuda", "cpu", "eval", "train")
TENSOR_MAKERS = {
    f"torch.{name}" for name in ("rand", "randn", "randint", "ones", "zeros", "full", "arange")
} | {"torch.tensor"}
MOST_NAMES = 100  # that one example is followed through


class NotRepeatable(Exception):
    """The value comes from a file, a flag or anything else that only the program has."""


@dataclass
class Example:
    model: ast.Call | None = None
    inputs: ast.Call | None = None
    classes: set[Class] = field(default_factory=set)  # that `model` names


def example_of(model: Class, project: Project) -> Example:
    """One with inputs if there is any. The model's own file comes first."""
    files = sorted(project.files, key=lambda file: file is not model.file)
    found = [example for file in files for example in _examples_in(file, model, project)]
    return next((x for x in found if x.inputs), next(iter(found), Example()))


def _examples_in(file: SourceFile, model: Class, project: Project) -> Iterator[Example]:
    for call in file.calls:
        if project.class_named(call.func, file) is not model:
            continue
        example = Example()
        example.model = _repeatable(call, file, project, example.classes)
        if example.model:
            uses = (x for x in file.calls if _resolved(x.func, file) is call)
            repeated = (_repeatable(x, file, project, example.classes) for x in uses)
            example.inputs = next(filter(None, repeated), None)
            yield example


def _repeatable(
    call: ast.Call, file: SourceFile, project: Project, classes: set[Class]
) -> ast.Call | None:
    """The same call, with arguments that need nothing else of its file."""
    inliner = _Inliner(file, project)
    try:
        arguments = [inliner.visit(copy.deepcopy(x)) for x in call.args]
        keywords = [inliner.visit(copy.deepcopy(x)) for x in call.keywords]
    except NotRepeatable:
        return None
    classes |= inliner.classes
    return ast.Call(call.func, arguments, keywords)


def _resolved(node: ast.expr | None, file: SourceFile) -> ast.expr | None:
    """What a variable holds, wherever it was then moved to."""
    for _ in range(MOST_NAMES):
        match node:
            case ast.Name():
                node = _assignment_before(node, file)
            case ast.Call(ast.Attribute(owner, method)) if method in PLACEMENT:
                node = owner
            case ast.Call(function, [compiled]) if file.full_name(function) == "torch.compile":
                node = compiled
            case _:
                return node
    return None


def _assignment_before(name: ast.Name, file: SourceFile) -> ast.expr | None:
    """In the function that holds the name, or else in the file."""
    function = next((x for x in file.functions if _spans(x, name)), None)
    statements = [x for x in file.assignments if (x.end_lineno or 0) < name.lineno]
    if function:
        if found := assigned(name.id, [x for x in statements if _spans(function, x)]):
            return found
        if name.id in (x.arg for x in ast.walk(function.args) if isinstance(x, ast.arg)):
            return None
    outside = [x for x in statements if not any(_spans(y, x) for y in file.functions)]
    return assigned(name.id, outside)


def _spans(outer: ast.stmt, inner: ast.stmt | ast.expr) -> bool:
    return outer.lineno <= inner.lineno <= (outer.end_lineno or 0)


class _Inliner(ast.NodeTransformer):
    """Puts each variable's value in its place. Only what is listed here is let in."""

    PLAIN = (ast.Constant, ast.List, ast.Tuple, ast.Dict, ast.Starred, ast.keyword, ast.Load)
    ARITHMETIC = (ast.BinOp, ast.UnaryOp, ast.operator, ast.unaryop)

    def __init__(self, file: SourceFile, project: Project) -> None:
        self.file, self.project, self.names = file, project, 0
        self.classes: set[Class] = set()

    def visit(self, node: ast.AST) -> Any:
        if named := self.project.class_named(node, self.file):
            self.classes.add(named)
            return ast.Name(named.name)
        if (name := self.file.full_name(node)).startswith("torch."):
            return ast.Name(name)
        if isinstance(node, ast.Name):
            self.names += 1
            value = _assignment_before(node, self.file)
            if value is None or self.names > MOST_NAMES:
                raise NotRepeatable
            return self.visit(copy.deepcopy(value))
        if isinstance(node, ast.Call):
            return self._call(node)
        if isinstance(node, self.PLAIN + self.ARITHMETIC):
            return self.generic_visit(node)
        raise NotRepeatable

    def _call(self, call: ast.Call) -> ast.AST:
        if isinstance(call.func, ast.Attribute) and call.func.attr in PLACEMENT:
            return self.visit(call.func.value)
        name = self.file.full_name(call.func)
        is_from_torch = name in TENSOR_MAKERS or name.startswith("torch.nn.")
        if not (is_from_torch or self.project.class_named(call.func, self.file)):
            raise NotRepeatable
        if is_from_torch:
            call.keywords = [x for x in call.keywords if x.arg != "device"]
        return self.generic_visit(call)
