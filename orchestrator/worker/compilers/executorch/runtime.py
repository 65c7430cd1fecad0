"""Run a .pte on ExecuTorch's runtime, or through the user's own runner."""

from __future__ import annotations

import copy
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from executorch.extension.pybindings import portable_lib
from executorch.runtime import Runtime
from torch.utils import _pytree as pytree

from orchestrator.protocol import DUMPS
from orchestrator.worker.compilers.base import Function, resolve
from orchestrator.worker.compilers.script import Script
from orchestrator.worker.compilers.staged import FLAT_INPUTS
from orchestrator.worker.portable.case import Call

if TYPE_CHECKING:
    from orchestrator.worker.compilers.executorch.compiler import ExecuTorch


def arranged(call: Call) -> Call:
    """The runtime refuses any strides but these two."""
    return pytree.tree_map_only(
        torch.Tensor, lambda x: x.contiguous(memory_format=_format(x)), call
    )


def write_arrangement(script: Script) -> None:
    if script.traits.strided:
        script.add(
            "def packed(x):",
            "    if not torch.is_tensor(x) or x.is_contiguous(memory_format=torch.channels_last):",
            "        return x",
            "    return x.contiguous()",
            "",
            "inputs = tuple(map(packed, inputs))",
        )
    if script.traits.strided and script.traits.keywords:
        script.add("keywords = {name: packed(x) for name, x in keywords.items()}")


def load(compiler: ExecuTorch, data: bytes) -> Function:
    journal, backend = compiler.journal, compiler.backend
    journal.report.metrics["bytes"] = len(data)
    folder = journal.folder / DUMPS if compiler.golden else journal.folder
    path = folder / f"{compiler.case.name}.pte"
    if backend.runner or compiler.golden:
        folder.mkdir(exist_ok=True)
        path.write_bytes(data)
    if compiler.golden:
        _write_golden_files(compiler, path)
    execute = _runner(compiler, path) if backend.runner else _method(compiler, data)
    examples = compiler.flat_inputs(*compiler.example)
    count = compiler.exported.call_spec.out_spec.num_leaves
    mutated = _mutated_inputs(compiler.exported)

    def compiled(*args: Any, **kwargs: Any) -> Any:
        given = compiler.flat_inputs(args, kwargs)
        # It would silently misread a memory format other than the one that it was exported with.
        inputs = [
            x.detach().clone(memory_format=_format(like)) if torch.is_tensor(x) else x
            for x, like in zip(given, examples, strict=True)
        ]
        outputs = pytree.tree_leaves(execute(*inputs))
        # Mutated inputs come first among the outputs.
        if len(outputs) == count + len(mutated):
            for index in mutated:
                given[index].detach().copy_(outputs.pop(0))
        return compiler.structured(outputs)

    return compiled


def write_load(script: Script, runner: str | None) -> str:
    traits = script.traits
    data = "data" if script.artifact == "data" else "program.buffer"
    if runner:
        script.use("pathlib", "Path")
        script.add(f'Path("model.pte").write_bytes({data})')
        script.add(f'execute = {script.use_own(runner)}(str(Path("model.pte").absolute()))')
        run = "execute(*inputs)"
    else:
        script.use("executorch.runtime", "Runtime")
        script.add(f'method = Runtime.get().load_program({data}).load_method("forward")')
        run = "method.execute(inputs)"
    if not (traits.keywords or traits.strided or traits.mutates_inputs):
        script.imports += ["from torch.utils._pytree import tree_leaves"] * bool(runner)
        return f"lambda *inputs: tree_leaves({run})" if runner else f"lambda *inputs: {run}"
    script.use("torch.utils._pytree", "tree_leaves")
    if traits.keywords:
        script.add("", "def compiled(*inputs, **given):", f"    given = {FLAT_INPUTS}")
    else:
        script.add("", "def compiled(*given):")
    script.add(f"    inputs = list({'map(packed, given)' if traits.strided else 'given'})")
    script.add(f"    outputs = tree_leaves({run})")
    if traits.mutates_inputs:
        script.add(
            "    signature = exported.run_decompositions({}).graph_signature",
            "    for name in signature.user_inputs_to_mutate.values():  # these come first",
            "        given[signature.user_inputs.index(name)].copy_(outputs.pop(0))",
        )
    script.add("    return outputs", "")
    return "compiled"


def _method(compiler: ExecuTorch, data: bytes) -> Function:
    portable_lib._unsafe_reset_threadpool(compiler.backend.threads)
    try:
        program = Runtime.get().load_program(data)
        method = program.load_method("forward")
    except Exception as error:
        if compiler.is_unsupported(error):
            raise
        compiler.journal.enter("run")
        raise compiler.journal.failed(error, "run") from error
    return lambda *inputs: (program, method.execute(inputs))[1]


def _runner(compiler: ExecuTorch, path: Path) -> Function:
    make = resolve(compiler.backend.runner or "")
    with compiler.journal.step("run", "run"):
        return make(str(path))


def _mutated_inputs(exported: Any) -> list[int]:
    """Only a functional program's signature names them, and making one is slow."""
    writes = any(
        getattr(getattr(node.target, "_schema", None), "is_mutable", False)
        for module in exported.graph_module.modules()
        for node in module.graph.nodes
    )
    signature = (exported.run_decompositions({}) if writes else exported).graph_signature
    names = [spec.arg.name for spec in signature.input_specs if spec.kind.name == "USER_INPUT"]
    return [names.index(name) for name in signature.user_inputs_to_mutate.values()]


def _format(x: torch.Tensor) -> torch.memory_format:
    is_last = x.is_contiguous(memory_format=torch.channels_last) and not x.is_contiguous()
    return torch.channels_last if is_last else torch.contiguous_format


def _write_golden_files(compiler: ExecuTorch, pte: Path) -> None:
    """The first call's inputs, and the reference's outputs, in the order of the .pte's."""
    with compiler.journal.step("reference", "parse"):
        first = compiler.case.calls()[0]
        _write_golden(pte, "input", compiler.flat_inputs(*first))
        reference = copy.deepcopy(compiler.reference) or compiler.case.model()
        _write_golden(pte, "expected_output", pytree.tree_leaves(first.on(reference)))
    compiler.journal.enter(compiler.stages[-1].name)


def _write_golden(pte: Path, what: str, values: list[Any]) -> None:
    tensors = [x for x in values if isinstance(x, torch.Tensor)]
    for index, x in enumerate(tensors):
        number = f"_{index}" if len(tensors) > 1 else ""
        in_memory_order = x.permute(0, 2, 3, 1) if _format(x) == torch.channels_last else x
        data = in_memory_order.detach().contiguous().flatten().view(torch.uint8).numpy().tobytes()
        pte.with_name(f"{pte.stem}_{what}{number}.bin").write_bytes(data)
