"""The parts of onnxscript and ONNX Runtime that `disable` takes, and how to switch them off."""

from __future__ import annotations

import functools
import os
import pkgutil
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import onnx
import onnxruntime as ort

from orchestrator.model.blame import PASS, RULE, Part
from orchestrator.worker.compilers.names import require
from orchestrator.worker.compilers.onnxruntime import private
from orchestrator.worker.compilers.places import place_of
from orchestrator.worker.compilers.script import Patch, Script
from orchestrator.worker.portable.onnx_graphs import CPU

APPLIED = re.compile(r"GraphTransformer (\S+) modified: (\d)")
IDENTITY = '<ir_version: 10, opset_import: ["": 18]> main (float x) => (float y) {y = Relu(x)}'


@functools.cache
def of_onnxscript() -> dict[str, Part]:
    require(*private.PART_NAMES)
    found = [
        Part(name, place_of(private.code_of(rule)), RULE, owner="a rule of onnxscript")
        for name, (*_, rule) in private.rules().items()
    ]
    for kind in map(pkgutil.resolve_name, private.PASSES):
        found.append(Part(kind.__name__, place_of(kind), PASS, owner="a pass of onnxscript"))
    return {part.name: part for part in found}


@functools.cache
def of_runtime() -> dict[str, Part]:
    """ONNX Runtime ignores a name that it does not have, and only its log lists them."""
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 1, 1
    with native_log() as log:
        ort.InferenceSession(onnx.parser.parse_model(IDENTITY).SerializeToString(), options, [CPU])
    owner, found = "an optimizer of ONNX Runtime", dict[str, Part]()
    for name, _ in APPLIED.findall(log[0]):
        rules = private.RULE_HOLDERS.get(name, ())
        found |= {rule: Part(rule, "", RULE, within=name, owner=owner) for rule in rules}
        found[name] = Part(name, "", PASS, optional=name not in private.ESSENTIAL, owner=owner)
    return found


@contextmanager
def native_log() -> Iterator[list[str]]:
    """Afterwards, the list holds what the block wrote to the descriptor of errors."""
    texts: list[str] = []
    with tempfile.TemporaryFile() as file:
        before = os.dup(2)
        os.dup2(file.fileno(), 2)
        try:
            yield texts
        finally:
            os.dup2(before, 2)
            os.close(before)
            file.seek(0)
            texts.append(file.read().decode(errors="replace"))


def optimizers_among(names: Iterable[str]) -> list[str]:
    return [name for name in names if name in of_runtime()]


def patches(script: Script, names: Iterable[str]) -> list[Patch]:
    """onnxscript has no setting for a rule or a pass, so one of its methods is replaced."""
    found = []
    for name in (x for x in names if x in of_onnxscript()):
        if name in (rules := private.rules()):
            module, variable, _ = rules[name]
            script.use(module, variable)
            found.append((f"{variable}.{private.REPLACEMENT}", private.REPLACE, "lambda _: None"))
        else:
            script.use_name(next(x for x in private.PASSES if x.endswith(f":{name}")))
            script.use("onnx_ir.passes", "PassResult")
            found.append((name, "call", "lambda _, model: PassResult(model, False)"))
    return found
