"""Apache TVM: import to Relax, optimise, build, and run on the virtual machine."""

from __future__ import annotations

import importlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
import tvm
from tvm import relax
from tvm.relax.frontend.torch import from_exported_program

from orchestrator.protocol import Backend
from orchestrator.worker.compilers.base import Function, resolve, unknown
from orchestrator.worker.compilers.script import Script, call, literal
from orchestrator.worker.compilers.staged import StagedCompiler
from orchestrator.worker.failures import Failed

# TVM's own build runs the same passes at every opt_level, so the levels are spelled out here.
CLEAN_UP = ("CanonicalizeBindings", "EliminateCommonSubexpr", "DeadCodeElimination")
REORDER = ("CombineParallelMatmul", "AdjustMatmulOrder", "ReorderTakeAfterMatmul")
# DecomposeOpsForInference is in no level: it changes, on purpose, what a batch_norm computes.
LEGALIZE = ("LegalizeOps", "AnnotateTIROpPattern")
FUSE = ("FuseOps", "FuseTIR")
LEVELS = (
    (),
    CLEAN_UP,
    (*CLEAN_UP, *LEGALIZE, *FUSE),
    (*CLEAN_UP, *LEGALIZE, "FoldConstant", *FUSE),
    (*CLEAN_UP, *REORDER, *LEGALIZE, "FoldConstant", *FUSE),
)
LACKS_OPERATOR = re.compile(r"unsupported|not supported|not implemented|only supports?", re.I)


class Tvm(StagedCompiler):
    @classmethod
    def warm_up(cls, model: Any, inputs: tuple[Any, ...], exported: Any) -> None:
        # Built but never run: the runtime's thread pool would not survive a fork.
        relax.build(from_exported_program(exported), "llvm")
        importlib.import_module("orchestrator.worker.relax").warm_up()

    def is_unsupported(self, error: Exception) -> bool:
        said_so = isinstance(error, NotImplementedError) or LACKS_OPERATOR.search(str(error)[:500])
        return self.journal.stage == "import" and bool(said_so)

    def returns_list(self) -> bool:
        return self.stages[-1].name != "export"

    def blame(self, shows: Callable[[Backend], bool | None]) -> str:
        """A Relax module runs only once it is built, so the passes are left out instead."""
        if self.optimizes() and shows(replace(self.backend, passes=(), opt_level=0)) is False:
            return "optimize"
        exports = self.stages[0].name == "export"
        return (
            "export" if exports and shows(replace(self.backend, stop=1)) else self.stages[-1].name
        )

    def do_import(self, exported: Any) -> Any:
        return from_exported_program(exported)

    def write_import(self, script: Script) -> None:
        script.use("tvm.relax.frontend.torch", "from_exported_program")
        script.assign("module", f"from_exported_program({script.artifact})")

    def passes(self) -> Sequence[str]:
        given = self.backend.passes
        return LEVELS[self.backend.opt_level or 0] if given is None else given

    def optimizes(self) -> bool:
        return bool(self.passes()) and any(stage.name == "optimize" for stage in self.stages)

    def do_optimize(self, module: Any) -> Any:
        passes = [make_pass(name) for name in self.passes()]
        with self._context(), tvm.target.Target(self.backend.target):
            for one in passes:
                module = one(module)
        return module

    def write_optimize(self, script: Script) -> None:
        if self.passes():
            target = call("tvm.target.Target", literal(self.backend.target))
            script.add(f"with {self._context_text()}, {target}:")
        for name in self.passes():
            maker = script.use_own(name) if ":" in name else f"relax.transform.{name}"
            script.add(f"    module = {maker}()(module)")

    def do_build(self, module: Any) -> Any:
        with self._context():
            return relax.build(module, tvm.target.Target(self.backend.target))

    def write_build(self, script: Script) -> None:
        target = literal(self.backend.target)
        line = f"executable = relax.build(module, tvm.target.Target({target}))"
        script.add(*([f"with {self._context_text()}:", f"    {line}"] if self._tuned() else [line]))
        script.imports.append("import tvm")
        script.use("tvm", "relax")
        script.artifact = "executable"

    def load(self, artifact: Any) -> Function:
        if isinstance(artifact, torch.export.ExportedProgram | tvm.IRModule):
            return super().load(artifact)
        run = self.machine(artifact)

        def compiled(*args: Any, **kwargs: Any) -> Any:
            inputs = [x for x in self.flat_inputs(args, kwargs) if isinstance(x, torch.Tensor)]
            return self.structured(run(inputs))

        return compiled

    def machine(self, executable: Any) -> Function:
        """From a list of tensors to a flat list of results."""
        os.environ["TVM_NUM_THREADS"] = str(self.backend.threads)
        device = tvm.device(self.backend.device)
        main = relax.VirtualMachine(executable, device)["main"]
        return lambda inputs: list(_to_torch(main(*(_to_tvm(x) for x in inputs))))

    def write_load(self, script: Script) -> str:
        if script.artifact == "exported":
            return super().write_load(script)
        script.imports.append("import tvm")
        script.use("tvm", "relax")
        device = (
            "tvm.cpu()" if self.backend.device == "cpu" else f'tvm.device("{self.backend.device}")'
        )
        script.add(f'main = relax.VirtualMachine(executable, {device})["main"]', "")
        if script.traits.keywords:
            script.add("def compiled(*inputs, **keywords):")
            script.use("torch.utils._pytree", "tree_leaves")
            script.add("    inputs = filter(torch.is_tensor, tree_leaves((inputs, keywords)))")
        else:
            script.add("def compiled(*inputs):")
        copy = "x.detach().clone(memory_format=torch.contiguous_format)"
        script.add(f"    copies = [{copy} for x in inputs]")
        script.add("    outputs = main(*map(tvm.runtime.from_dlpack, copies))")
        script.add(
            '    return [torch.from_dlpack(y) if hasattr(y, "shape") else y for y in outputs]', ""
        )
        return "compiled"

    def variable_after(self, stage: str, script: Script) -> str:
        return {"export": "exported", "build": "executable"}.get(stage, "module")

    def _tuned(self) -> dict[str, Any]:
        settings = {"opt_level": self.backend.opt_level, "config": self.backend.options or None}
        return {name: value for name, value in settings.items() if value is not None}

    def _context(self) -> Any:
        return tvm.transform.PassContext(**self._tuned())

    def _context_text(self) -> str:
        return call("tvm.transform.PassContext", **self._tuned())


def make_pass(name: str) -> Any:
    """A pass that cannot be made says nothing of the compiler."""
    maker = _find_pass(name)
    try:
        return maker()
    except TypeError as error:
        message = f'the pass "{name}" must be made without arguments: {error}'
        raise Failed.because("infrastructure", "optimize", message) from error


def _find_pass(name: str) -> Any:
    if ":" in name:
        return resolve(name)
    if not hasattr(relax.transform, name):
        raise unknown("Relax pass", name, dir(relax.transform))
    return getattr(relax.transform, name)


def _to_tvm(x: torch.Tensor) -> Any:
    # A new copy is contiguous and aligned to 64 bytes, as from_dlpack needs.
    return tvm.runtime.from_dlpack(x.detach().clone(memory_format=torch.contiguous_format))


def _to_torch(value: Any) -> Iterator[Any]:
    if hasattr(value, "__dlpack__"):
        yield torch.from_dlpack(value)
    elif isinstance(value, Sequence) and not isinstance(value, str):
        for part in value:
            yield from _to_torch(part)
    else:
        yield value
