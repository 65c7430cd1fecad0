"""Tell the front end's fault from a transformation's and the plugin's, by Model.evaluate."""

from __future__ import annotations

import math
import os
import re
import tempfile
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from unittest import mock

import openvino as ov
import torch

from orchestrator.model.blame import PASS, RULE, Part
from orchestrator.worker.compilers.openvino import calls
from orchestrator.worker.compilers.opinions import TRANSLATE, UNSURE, Opinions, distance
from orchestrator.worker.portable.openvino_graphs import ROLES, OpenVinoGraph, label_of

TRANSFORM, COMPILE = "transform", "compile"
PROFILE = "OV_ENABLE_PROFILE_PASS"
CHANGED = re.compile(r"^t;(ov::[\w:]+);(?!Frontend)[^;]*;\d+;1$", re.MULTILINE)
# These say that they changed a graph when they have only annotated it, or another pass has.
ANNOTATING = re.compile(r"Symbol|::Mark|Init|Infer|SmartReshape|SDPAFusion|FusedNames|Validate")
SNIPPET = "Subgraph"  # a kernel that the plugin generates for several operators
NARROWING = "float64 computed as float32"
LAYOUT_ONLY = {"Reorder", *ROLES}


def stage_at_fault(
    read: Any, transformed: Any, compile_model: Callable[[Any], Any], opinions: Opinions
) -> tuple[str | None, list[str]]:
    """`read` is as the front end left it. With the plugin's kernels, if they are to blame."""
    tensors = opinions.tensors(list(map(name_of, transformed.inputs)))
    runtime = None
    try:
        runtime = compile_model(transformed)
        actual = calls.run_request(runtime.create_infer_request(), tensors)
        error = opinions.error_of(actual)
    except Exception:
        actual, error = [], math.inf
    if error <= 1:
        return None, []
    # Model.evaluate lacks many dtypes, and these two need no second opinion.
    expected = [torch.as_tensor(x) for x in opinions.expected if x is not None]
    if actual and [x.dtype for x in actual] != [x.dtype for x in expected]:
        return TRANSLATE, []
    if actual and distance(_narrowed(actual), _narrowed(expected)) <= 1:
        return COMPILE, [NARROWING]
    for stage, module in ((TRANSLATE, read), (TRANSFORM, transformed)):
        try:
            outputs = _evaluated(module, tensors)
        except Exception as raised:
            is_invalid = "While validating node" in str(raised)
            return stage if is_invalid else UNSURE, []
        if not opinions.clears(outputs, error):
            return stage, []
    graph = runtime.get_runtime_model() if runtime else transformed
    kernels = [x for x in operators_of(graph) if x not in LAYOUT_ONLY]
    with suppress(Exception):
        if len(kernels) > 1 and SNIPPET not in kernels:
            kernels = _first_wrong(transformed, compile_model, tensors) or kernels
    return COMPILE, kernels


def _narrowed(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    return [x.float() if x.dtype == torch.float64 else x for x in tensors]


def _first_wrong(module: Any, compile_model: Callable[[Any], Any], tensors: list) -> list[str]:
    """Empty if the plugin is right once every value is an output, which nothing is fused with."""
    module = module.clone()
    nodes = [x for x in module.get_ordered_ops() if label_of(x) not in ROLES]
    tapped = ov.Model([x.output(0) for x in nodes], module.get_parameters())
    actual = calls.run_request(compile_model(tapped).create_infer_request(), tensors)
    triples = zip(nodes, actual, _evaluated(tapped, tensors), strict=True)
    return [label_of(node) for node, x, y in triples if distance([x], [y]) > 1][:1]


def values_by_node(read: Any, opinions: Opinions) -> dict[str, torch.Tensor]:
    """The front end begins the name of each node with that of the node which it translates."""
    read = read.clone()
    last = {x.get_friendly_name().partition("/")[0]: x for x in read.get_ordered_ops()}
    made = {name: x for name, x in last.items() if "/" in x.get_friendly_name()}
    tapped = ov.Model([x.output(0) for x in made.values()], read.get_parameters())
    tensors = opinions.tensors(list(map(name_of, read.inputs)))
    return dict(zip(made, _evaluated(tapped, tensors), strict=True))


def name_of(port: Any) -> str:
    return str(min(port.get_names(), key=len, default=""))


def operators_of(module: Any) -> Counter[str]:
    return Counter(x for x in map(label_of, module.get_ordered_ops()) if x not in ROLES)


def _evaluated(module: Any, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    module = module.clone()
    for parameter, x in zip(module.get_parameters(), tensors, strict=True):
        parameter.set_partial_shape(ov.PartialShape(list(x.shape)))
        parameter.set_element_type(calls.to_openvino(x).element_type)
    module.validate_nodes_and_infer_types()
    outputs = [ov.Tensor(x.get_element_type(), [0]) for x in module.outputs]
    if not module.evaluate(outputs, list(map(calls.to_openvino, tensors))):
        raise NotImplementedError
    return list(map(calls.from_openvino, outputs))


def transformations(read: Any, transformed: Any, convert: Callable[[], Any]) -> list[Part]:
    """Those that changed the graph. OpenVINO names a group of them, and not the one inside."""
    names: list[str] = []
    with tempfile.TemporaryDirectory() as folder, suppress(Exception):
        with mock.patch.dict(os.environ, {PROFILE: f"{folder}/passes"}):
            convert()
        names = CHANGED.findall(Path(folder, "passes").read_text())
    names = [x for x in dict.fromkeys(names) if not ANNOTATING.search(x)]
    before, after = operators_of(read), operators_of(transformed)
    made = ", ".join(sorted(after - before))
    subject = f"made {made}" if made else f"removed {', '.join(sorted(before - after))}"
    owner, graph = f"a transformation of OpenVINO, which {subject}", OpenVinoGraph(transformed)
    return [
        Part(name, "", PASS, "", graph.as_text(), False, subject, owner=owner)
        for name in names or ["the transformations of convert_model"]
    ]


def kernel(name: str, device: str, graph: str, subject: str) -> Part:
    if name == NARROWING:
        return Part(name, "", RULE, optional=False, one_fault=True, owner=f"by the {device} plugin")
    owner = f"a kernel of OpenVINO's {device} plugin"
    return Part(name, "", RULE, "", graph, False, subject, owner=owner)
