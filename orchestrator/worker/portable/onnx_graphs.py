"""An ONNX model, and what ONNX Runtime makes of it, as checks, dumps and budgets look at them."""

from __future__ import annotations

import json
import math
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx_ir as ir
import onnxruntime as ort

LARGEST_MESSAGE = 2**31 - 2**24  # that protobuf writes, less some room for the graph
CPU = "CPUExecutionProvider"
WEIGHTS_FILE = "session.optimized_model_external_initializers_file_name"

Row = tuple[str, str, str, str, tuple[str, ...], str]  # name, label, role, type, inputs and text


class OnnxGraph:
    """Of a model, of its path, or of a function that gives a model once somebody looks."""

    suffix = ".onnx"

    def __init__(self, source: Any) -> None:
        self.source = source
        if isinstance(source, ir.Model):
            self.listing()  # now, since a later stage changes the model in place

    @cached_property
    def model(self) -> Any:
        if isinstance(self.source, Path):
            return ir.load(self.source)
        return self.source if isinstance(self.source, ir.Model) else self.source()

    def listing(self) -> list[Row]:
        return self._rows

    def as_text(self) -> str:
        return "\n".join(row[-1] for row in self._rows)

    def as_file(self) -> bytes:
        """Its text, if it is too large for one file."""
        if self._weight_bytes() > LARGEST_MESSAGE:
            return self.as_text().encode()
        ir.external_data.load_to_model(self.model)
        return bytes(ir.to_proto(self.model).SerializeToString())

    def stored_bytes(self) -> int:
        if not isinstance(self.source, Path):
            weights = self._weight_bytes()
            return weights if weights > LARGEST_MESSAGE else len(self.as_file())
        outside = {x.path for x in self._weights() if isinstance(x, ir.ExternalTensor)}
        return sum(Path(file).stat().st_size for file in (self.source, *outside))

    def _weights(self) -> list[Any]:
        values = (x for graph in self.model.graphs() for x in graph.initializers.values())
        return [x.const_value for x in values if x.const_value is not None]

    def _weight_bytes(self) -> int:
        return sum(x.nbytes for x in self._weights())

    @cached_property
    def _rows(self) -> list[Row]:
        graph = self.model.graph
        rows = [_leaf(x, "input") for x in graph.inputs]
        rows += [_leaf(x, "weight") for x in graph.initializers.values() if x not in graph.inputs]
        for body in (graph, *self.model.functions.values()):
            rows += map(row_of, body.all_nodes())
        results = tuple(map(_maker, graph.outputs))
        returned = f"return {', '.join(x.name for x in graph.outputs)}"
        return [*rows, ("(output)", "output", "output", "", results, returned)]


def row_of(node: Any) -> Row:
    used = [x for x in node.inputs if x is not None]
    arguments = [x.name if x is not None else "None" for x in node.inputs]
    arguments += [f"{name}={_attribute(x)}" for name, x in node.attributes.items()]
    kind = ", ".join(filter(None, map(_type, node.outputs)))
    made = ", ".join(x.name or "_" for x in node.outputs) + (f": {kind}" if kind else "")
    text = f"{made} = {node.op_type}({', '.join(arguments)})"
    return node.outputs[0].name, node.op_type, "operator", kind, tuple(map(_maker, used)), text


def _maker(value: Any) -> str:
    return str((node.outputs[0] if (node := value.producer()) else value).name)


def _leaf(value: Any, role: str) -> Row:
    constant = "" if value.const_value is None else _number(value.const_value)
    text = f"{value.name}: {_type(value)}" + (f" = {constant}" if constant else "")
    return value.name, value.name, role, _type(value), (), text


def _type(value: Any) -> str:
    return f"{value.dtype.name.lower()}{value.shape or ''}" if value.dtype else ""


def _number(tensor: Any) -> str:
    return str(tensor.numpy().flat[0]) if tensor.size == 1 else ""


def _attribute(attribute: Any) -> str:
    if attribute.value is None or attribute.type.name.startswith("GRAPH"):
        return "..."
    if attribute.type == ir.AttributeType.TENSOR:
        return _number(attribute.value) or "..."
    return str(list(x) if isinstance(x := attribute.value, tuple) else x)


@contextmanager
def changed(options: Any, **settings: Any) -> Iterator[Any]:
    before = {name: getattr(options, name) for name in settings}
    try:
        for name, value in settings.items():
            setattr(options, name, value)
        yield options
    finally:
        for name, value in before.items():
            setattr(options, name, value)


def optimized_graph(path: Path, options: Any, scratch: Path | str, **settings: Any) -> OnnxGraph:
    """It takes a session of its own, since one that saves its graph may choose other kernels."""

    def optimized() -> Any:
        saved = Path(tempfile.mkdtemp(dir=scratch), "optimized.onnx")
        options.add_session_config_entry(WEIGHTS_FILE, "optimized.onnx.data")
        with changed(options, optimized_model_filepath=str(saved), log_severity_level=3):
            ort.InferenceSession(path, options, **settings)
        return ir.load(saved)

    return OnnxGraph(optimized)


def placed_nodes(session: Any) -> list[tuple[str, str]]:
    """Each operator, and the provider that runs it."""
    parts = session.get_provider_graph_assignment_info()
    return [(node.op_type, part.ep_name) for part in parts for node in part.get_nodes()]


class SessionKernels:
    """What a session runs. Its text has, as calls, the operators that are left to the CPU."""

    def __init__(
        self, session: Any, path: Path, options: Any, run: Callable[[Any], Any], **settings: Any
    ) -> None:
        self.session, self.path, self.options = session, path, options
        self.run, self.settings = run, settings

    def as_text(self) -> str:
        placed = placed_nodes(self.session)
        return "\n".join(f"{x}{'()' if by == CPU else ''} on {by}" for x, by in placed) or "nothing"

    def stored_bytes(self) -> int:
        return OnnxGraph(self.path).stored_bytes()

    def figures(self) -> dict[str, float]:
        """The memory is the most that its allocator was asked for at once, in one more session."""
        with tempfile.TemporaryDirectory() as folder:
            profiling = {"enable_profiling": True, "profile_file_prefix": f"{folder}/profile"}
            with changed(self.options, **profiling):
                session = ort.InferenceSession(self.path, self.options, **self.settings)
            self.run(session)
            events = json.loads(Path(session.end_profiling()).read_bytes())
        kernels = [x["args"] for x in events if x["name"].endswith("_kernel_time")]
        held = [float(x.get("mem_bytes_requested_in_use", math.nan)) for x in kernels]
        memory = max(held, default=math.nan)
        return {"bytes": self.stored_bytes(), "kernels": len(kernels), "memory": memory}
