"""An OpenVINO model, and what a plugin makes of it, as checks, dumps and budgets look at them."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from functools import cached_property
from typing import Any

import openvino as ov

ROLES = {"Parameter": "input", "Input": "input", "Constant": "weight", "Const": "weight"}
ROLES |= {"Result": "output", "Output": "output"}

Row = tuple[str, str, str, str, tuple[str, ...], str]  # name, label, role, type, inputs and text


class OpenVinoGraph:
    """Of a model, or of a function that gives one once somebody looks."""

    def __init__(self, source: Any) -> None:
        self.source = source

    @cached_property
    def model(self) -> Any:
        return self.source if isinstance(self.source, ov.Model) else self.source()

    def listing(self) -> list[Row]:
        """Values are named after their operators, since a transformation renames most nodes."""
        names: dict[int, str] = {}
        counts: dict[str, int] = {}
        rows = []
        for node in self.model.get_ordered_ops():
            label = label_of(node)
            role, counts[label] = ROLES.get(label, "operator"), counts.get(label, 0) + 1
            name = names[node.get_instance_id()] = f"{label.lower()}_{counts[label]}"
            used = tuple(names[x.get_node().get_instance_id()] for x in node.input_values())
            kind = ", ".join(map(_type, node.outputs()))
            rows.append((name, label, role, kind, used, _line(node, name, kind, used)))
        return rows

    def as_text(self) -> str:
        return "\n".join(row[-1] for row in self.listing())

    def stored_bytes(self) -> int:
        """Its weights, and its text in place of the .xml."""
        weights = (x for x in self.model.get_ops() if x.get_type_name() == "Constant")
        return sum(x.get_byte_size() for x in weights) + len(self.as_text())


class CompiledKernels(OpenVinoGraph):
    """The graph that a plugin runs. `static` compiles the same model at the example's sizes."""

    def __init__(self, runtime: Any, module: Any, static: Callable[[], Any]) -> None:
        super().__init__(runtime.get_runtime_model)
        self.module, self.static = module, static

    def stored_bytes(self) -> int:
        return OpenVinoGraph(self.module).stored_bytes()

    def figures(self) -> dict[str, float]:
        kernels = sum(ROLES.get(label_of(x)) is None for x in self.model.get_ops())
        sized = self.static().get_runtime_model() if self.module.is_dynamic() else self.model
        return {"bytes": self.stored_bytes(), "kernels": kernels, "memory": _most_alive(sized)}


def label_of(node: Any) -> str:
    facts = node.get_rt_info()
    return str(facts["layerType"].astype(str) if "layerType" in facts else node.get_type_name())


def _type(port: Any) -> str:
    return f"{port.get_element_type().get_type_name()}{port.get_partial_shape()}"


def _line(node: Any, name: str, kind: str, used: tuple[str, ...]) -> str:
    label = label_of(node)
    if (role := ROLES.get(label)) == "output":
        return f"return {', '.join(used)}"
    if role:
        is_number = label == "Constant" and math.prod(node.get_output_shape(0)) == 1
        return f"{name}: {kind}" + (f" = {node.get_value_strings()[0]}" if is_number else "")
    return f"{name}: {kind} = {label}({', '.join([*used, *_attributes(node)])})"


def _attributes(node: Any) -> list[str]:
    try:
        found = node.get_attributes().items()
    except Exception:  # of a type that Python has no form for
        return []
    plain = ((k, v) for k, v in found if re.fullmatch(r"[\w\[\], .+-]{1,60}", str(v)))
    return [f"{name}={value}" for name, value in plain if name != "auto_broadcast"]


def _most_alive(model: Any) -> float:
    """The bytes of the values that are yet to be read, at their most. Weights are left out."""
    nodes = [x for x in model.get_ops() if ROLES.get(label_of(x)) != "weight"]
    nodes.sort(key=lambda x: int(x.get_rt_info()["execOrder"].astype(str)))
    steps = {x.get_instance_id(): step for step, x in enumerate(nodes)}
    alive = [0.0] * len(nodes)
    for step, node in enumerate(nodes):
        for port in node.outputs() if ROLES.get(label_of(node)) != "output" else ():
            if port.get_partial_shape().is_dynamic:
                return math.nan
            readers = (steps[x.get_node().get_instance_id()] for x in port.get_target_inputs())
            size = math.prod(port.get_shape()) * port.get_element_type().size
            for during in range(step, max(readers, default=step) + 1):
                alive[during] += size
    return max(alive, default=math.nan)
