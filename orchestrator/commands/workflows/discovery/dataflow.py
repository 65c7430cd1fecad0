"""Follow one input of a model through `forward`, and list what is done to it, in order."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field
from typing import Any

from orchestrator.commands.workflows.discovery.construction import (
    MOST_DEPTH,
    Instance,
    Scope,
    TorchCall,
    parameters_of,
)

UNKNOWN = TorchCall("unknown", [], {})
ABOUT_A_TENSOR = ("shape", "size", "dim", "ndim", "device", "dtype", "numel")


@dataclass
class Flow:
    scope: Scope
    carriers: set[str]  # the variables that hold the input, or something made of it
    steps: list[TorchCall] = field(default_factory=list)  # each without its tensor argument

    def through_layer(self, layer: Any, parameter: int | str = 0) -> None:
        if isinstance(layer, list):
            for one in layer:
                self.through_layer(one)
        elif isinstance(layer, Instance):
            self._through_method(layer, "forward", parameter)
        else:
            self.steps.append(layer if isinstance(layer, TorchCall) else UNKNOWN)

    def _through_method(self, instance: Instance, name: str, parameter: int | str) -> None:
        found = self.scope.project.method(instance.of, name)
        if not found or self.scope.depth > MOST_DEPTH:
            self.through_layer(instance.layers if name == "forward" and instance.layers else None)
            return
        names = list(parameters_of(found[1]))
        carriers = names[parameter : parameter + 1] if isinstance(parameter, int) else [parameter]
        inner = Flow(self.scope.enter(*found, [instance], {}), set(carriers), self.steps)
        inner._through_statements(found[1].body)

    def _through_statements(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            match statement:
                case ast.Assign([target, *_], value) | ast.AnnAssign(target, _, value):
                    self._assign(target, value)
                case ast.AugAssign(target, op, value):
                    self._assign(target, ast.BinOp(target, op, value))
                case ast.For(target, items, body):
                    for item in self.scope.items(items):
                        self.scope.assign(target, item)
                        self._through_statements(body)
                case ast.If(test, body, otherwise):
                    self._through_statements(otherwise if self.scope.value(test) is False else body)
                case ast.With(_, body):
                    self._through_statements(body)
                case ast.Return(value):
                    self._carries(value)

    def _assign(self, target: ast.expr, value: ast.expr | None) -> None:
        names = {x.id for x in ast.walk(target) if isinstance(x, ast.Name)} - {"self"}
        if isinstance(target, ast.Tuple) and self._is_shape(value):
            self.steps.append(TorchCall("rank", [len(target.elts)], {}))
        self.carriers = self.carriers | names if self._carries(value) else self.carriers - names

    def _is_shape(self, node: ast.expr | None) -> bool:
        match node:
            case ast.Attribute(ast.Name(name), "shape"):
                return name in self.carriers
            case ast.Call(ast.Attribute(ast.Name(name), "size"), []):
                return name in self.carriers
        return False

    def _carries(self, node: ast.AST | None) -> bool:
        """Whether its value is made of the input. What it does to the input joins `steps`."""
        match node:
            case None:
                return False
            case ast.Name(name):
                return name in self.carriers
            case ast.Attribute(_, name) | ast.Call(ast.Attribute(_, name)) if (
                name in ABOUT_A_TENSOR
            ):
                return False
            case ast.Call():
                return self._call_carries(node)
            case ast.BinOp(left, op, right):
                return self._arithmetic_carries(left, op, right)
        # A list, so that every part is followed, and not only those up to the first that carries.
        carrying = [self._carries(part) for part in ast.iter_child_nodes(node)]
        if any(carrying) and not isinstance(node, ast.Tuple | ast.UnaryOp):
            self.steps.append(UNKNOWN)
        return any(carrying)

    def _arithmetic_carries(self, left: ast.expr, op: ast.operator, right: ast.expr) -> bool:
        on_left, on_right = self._carries(left), self._carries(right)
        other = self.scope.value(right if on_left else left)
        if isinstance(op, ast.MatMult) and (on_left or on_right):
            self.steps.append(TorchCall("matmul", [other if on_left else None], {}))
        elif on_left != on_right and isinstance(other, TorchCall):
            self.steps.append(TorchCall("broadcast", [other], {}))
        return on_left or on_right

    def _call_carries(self, call: ast.Call) -> bool:
        function = call.func
        if isinstance(function, ast.Attribute) and self._carries(function.value):
            self.steps.append(TorchCall(function.attr, *self.scope.arguments(call)))
            return True
        given: dict[int | str, ast.expr] = dict(enumerate(call.args))
        given |= {x.arg or "": x.value for x in call.keywords}
        if not (carrying := [key for key, node in given.items() if self._carries(node)]):
            return False
        name, model = self.scope.file.full_name(function), self.scope.names["self"]
        if name.startswith("torch.") and carrying[0] == 0:
            args, keywords = self.scope.arguments(call)
            self.steps.append(TorchCall(name.rpartition(".")[2], args[1:], keywords))
        elif self.scope.project.method(model.of, name.removeprefix("self.")):
            self._through_method(model, name.removeprefix("self."), carrying[0])
        elif isinstance(layer := self.scope.value(function), Instance) or carrying[0] == 0:
            self.through_layer(layer, carrying[0])
        else:
            self.steps.append(UNKNOWN)
        return True
