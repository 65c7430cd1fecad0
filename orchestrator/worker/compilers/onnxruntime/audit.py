"""Tell a wrong translation from a wrong kernel, by what ONNX's reference evaluator computes."""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import onnxruntime as ort
import torch
from onnx.reference import ReferenceEvaluator

from orchestrator.model.blame import RULE, Part
from orchestrator.worker.compilers.onnxruntime import calls, parts
from orchestrator.worker.compilers.opinions import TRANSLATE, UNSURE, Opinions, distance
from orchestrator.worker.portable.onnx_graphs import CPU

SESSION = "session"
REFUSALS = ("INVALID_GRAPH", "INVALID_PROTOBUF", "Type Error", "InferenceError")
KERNEL_OWNER = "a kernel of ONNX Runtime"


def warm_up() -> None:
    """The evaluator imports all of its operators as it is first made."""
    ReferenceEvaluator(onnx.parser.parse_model(parts.IDENTITY))


def stage_at_fault(model: Any, exported: Any, opinions: Opinions) -> tuple[str | None, list[Part]]:
    """Of the graph as it was translated, on no optimizer. With the kernels to blame."""
    names = [x.name for x in model.graph.input]
    feed = dict(zip(names, opinions.tensors(names), strict=True))
    refusal = ""
    try:
        error = opinions.error_of(_run(model, feed))
    except Exception as raised:
        error, refusal = math.inf, str(raised)
    if error <= 1:
        return None, []
    if any(text in refusal for text in REFUSALS):
        return TRANSLATE, []
    try:
        with np.errstate(all="ignore"):
            arrays = {name: _to_numpy(x) for name, x in feed.items()}
            values = ReferenceEvaluator(model).run(None, arrays, intermediate=True)
        outputs = [_to_torch(values[x.name]) for x in model.graph.output]
    except Exception as raised:
        is_lacking = isinstance(raised, NotImplementedError)
        return TRANSLATE if refusal and not is_lacking else UNSURE, []
    if not opinions.clears(outputs, error):
        arrays = {name: x for name, x in values.items() if hasattr(x, "dtype")}
        opinions.find_wrong_node(exported, {name: _to_torch(x) for name, x in arrays.items()})
        return TRANSLATE, []
    nodes = [x for x in model.graph.node if x.op_type != "Constant"]
    if refusal:
        wrong = [x for x in nodes if f"{x.op_type} node" in refusal or f"'{x.name}'" in refusal]
    else:
        wrong = _first_wrong(model, nodes, feed, values)
    return SESSION, [_kernel(x, values) for x in wrong or nodes]


def _run(model: Any, feed: dict[str, torch.Tensor]) -> list[torch.Tensor]:
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = ort.InferenceSession(model.SerializeToString(), options, [CPU])
    return calls.run_session(session, list(feed.values()))


def _first_wrong(model: Any, nodes: list[Any], feed: dict, values: dict[str, Any]) -> list[Any]:
    made = [(x, name) for x in nodes for name in x.output if hasattr(values.get(name), "dtype")]
    tapped = onnx.ModelProto()
    tapped.CopyFrom(model)
    del tapped.graph.output[:]
    tapped.graph.output.extend(onnx.ValueInfoProto(name=name) for _, name in made)
    for (node, name), actual in zip(made, _run(tapped, feed), strict=True):
        if distance([actual], [_to_torch(values[name])]) > 1:
            return [node]
    return []


def _kernel(node: Any, values: dict[str, Any]) -> Part:
    dtype = getattr(values.get(node.input[0]), "dtype", "") if node.input else ""
    return Part(node.op_type, "", RULE, optional=False, subject=str(dtype), owner=KERNEL_OWNER)


def _to_numpy(x: torch.Tensor) -> Any:
    """ml_dtypes has the floats that NumPy lacks, under torch's names."""
    if own := getattr(ml_dtypes, str(x.dtype).removeprefix("torch."), None):
        return x.view(getattr(torch, f"int{8 * x.itemsize}")).numpy().view(own)
    return x.numpy()


def _to_torch(array: Any) -> torch.Tensor:
    array = np.array(array)
    if hasattr(ml_dtypes, name := array.dtype.name):
        return torch.from_numpy(array.view(f"int{8 * array.itemsize}")).view(getattr(torch, name))
    return torch.from_numpy(array)
