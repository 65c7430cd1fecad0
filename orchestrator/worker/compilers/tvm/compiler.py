"""Apache TVM: import to Relax, optimise, build, and run on the virtual machine."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import tvm
from tvm import relax
from tvm.relax.frontend.torch import from_exported_program

from orchestrator.model.blame import Part
from orchestrator.model.trials import Stage
from orchestrator.worker.compilers.base import Function
from orchestrator.worker.compilers.excerpts import excerpt
from orchestrator.worker.compilers.live import LiveScript
from orchestrator.worker.compilers.names import require, resolve, unknown
from orchestrator.worker.compilers.script import Script, Traits
from orchestrator.worker.compilers.staged import FLAT_INPUTS, StagedCompiler, flat_inputs
from orchestrator.worker.compilers.tvm import tracing
from orchestrator.worker.compilers.tvm.converters import Converters
from orchestrator.worker.compilers.tvm.handlers import Handlers
from orchestrator.worker.failures import CannotRun, Failed
from orchestrator.worker.journal import Journal
from orchestrator.worker.literals import call, literal
from orchestrator.worker.portable.case import Call, Case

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
UP_TO_EXPORT, UP_TO_IMPORT = 1, 2  # as numbers of stages
LACKS_OPERATOR = re.compile(r"unsupported|not supported|not implemented|only supports?", re.I)

# Without these, checks would be held to the repr of an artifact.
AS_TEXT = ("tvm:IRModule.script", "tvm.relax:VMExecutable.as_text")
NESTED_TO_TORCH = (
    "def to_torch(y):",
    '    if hasattr(y, "__dlpack__"):',
    "        return [torch.from_dlpack(y)]",
    "    is_nested = isinstance(y, Sequence) and not isinstance(y, str)",
    "    return [z for part in y for z in to_torch(part)] if is_nested else [y]",
    "",
)


class Tvm(StagedCompiler):
    handlers: Handlers | None = None  # in a probe that is traced, or that ends at the import

    @classmethod
    def warm_up(cls, model: Any, inputs: tuple[Any, ...], exported: Any) -> None:
        # Built but never run: the runtime's thread pool would not survive a fork.
        relax.build(from_exported_program(exported), "llvm")

    def is_unsupported(self, error: Exception) -> bool:
        said_so = isinstance(error, NotImplementedError) or LACKS_OPERATOR.search(str(error)[:500])
        return self.journal.stage == "import" and bool(said_so)

    def compile(self, case: Case, model: Any, journal: Journal, eager_stream: bool) -> Function:
        compiled = super().compile(case, model, journal, eager_stream)
        if not (handlers := self.handlers):
            return compiled
        audit = handlers.require_right_import if self._ends_at_import() else handlers.audit

        def audited(*args: Any, **kwargs: Any) -> Any:
            audit(self._flat(Call(args, kwargs)))
            return compiled(*args, **kwargs)

        return audited

    def failed_while_running(self, error: Exception, journal: Journal) -> Failed:
        if isinstance(error, CannotRun):
            raise error
        return super().failed_while_running(error, journal)

    def blame(self, shows: Callable[..., bool | None]) -> str | None:
        """A module runs only once it is built, so the passes are left out, not stopped after."""
        if self.optimizes() and shows(replace(self.backend, passes=(), opt_level=0)) is False:
            return "optimize"
        if shows(replace(self.backend, stop=UP_TO_EXPORT)):
            return "export"
        # However an import is wrong, it is so before anything is built.
        shown = shows(replace(self.backend, stop=UP_TO_IMPORT), anyhow=True)
        return None if shown is None else "import" if shown else self.stages[-1].name

    def known_parts(self) -> Collection[str]:
        return [*LEVELS[-1], *self._listed_passes(), *tracing.build_passes()]

    def workaround(self, names: tuple[str, ...]) -> str:
        backend = replace(self.backend, disable=(*self.backend.disable, *names))

        def define(script: Script) -> None:
            script.add(f"# From the Relax `module` to its executable, without {', '.join(names)}.")
            script.artifact, without = "module", Tvm(backend)
            for stage in (x for x in backend.stages if x.name in ("optimize", "build")):
                without.define_stage(stage, script)

        return excerpt(define)

    def passes(self) -> Sequence[str]:
        return [name for name in self._listed_passes() if name not in self.backend.disable]

    def optimizes(self) -> bool:
        return bool(self.passes()) and any(stage.name == "optimize" for stage in self.stages)

    def define_import(self, script: Script) -> None:
        script.use("tvm.relax.frontend.torch", "from_exported_program")
        script.assign("module", "from_exported_program(exported)")

    def define_optimize(self, script: Script) -> None:
        if self.passes():
            _use_tvm(script)
            script.add(f"with {self._context(script, self._in_optimize)}, {self._target()}:")
        for name in self.passes():
            maker = script.use_own(name) if ":" in name else f"relax.transform.{name}"
            script.add(f"    module = {maker}()(module)")

    def define_build(self, script: Script) -> None:
        _use_tvm(script)
        line = f"executable = relax.build(module, {self._target()})"
        if self._context_settings() or self._traces(script):
            script.add(f"with {self._context(script, tracing.in_build)}:", f"    {line}")
        else:
            script.add(line)
        script.artifact = "executable"

    def define_threads(self, script: Script) -> None:
        script.imports.append("import os")
        script.add(f'os.environ["TVM_NUM_THREADS"] = "{self.backend.threads}"')

    def define_call(self, script: Script) -> str:
        self.is_flat = script.artifact == "executable"
        if self._ends_at_import():
            return "exported.module()"  # what the module computes, if the audit lets it run
        if not self.is_flat:
            return super().define_call(script)
        _use_tvm(script)
        self.define_threads(script)
        device = self.backend.device
        device = "tvm.cpu()" if device == "cpu" else call("tvm.device", literal(device))
        script.add(f'main = relax.VirtualMachine(executable, {device})["main"]', "")
        results = '[torch.from_dlpack(y) if hasattr(y, "shape") else y for y in outputs]'
        if script.traits.original:
            script.use("collections.abc", "Sequence")
            script.add(*NESTED_TO_TORCH)
            results = "to_torch(outputs)"
        if script.traits.keywords:
            script.use("torch.utils._pytree", "tree_leaves")
            script.add("def compiled(*inputs, **given):")
            script.add(f"    inputs = filter(torch.is_tensor, {FLAT_INPUTS})")
        else:
            script.add("def compiled(*inputs):")
        # A new copy is contiguous and aligned to 64 bytes, as from_dlpack needs.
        copy = "x.detach().clone(memory_format=torch.contiguous_format)"
        script.add(f"    copies = [{copy} for x in inputs]")
        script.add("    outputs = main(*map(tvm.runtime.from_dlpack, copies))")
        script.add(f"    return {results}", "")
        return "compiled"

    def machine(self, executable: Any) -> Function:
        """From a list of tensors to a flat list of results, both on the CPU."""
        script = LiveScript(Traits(original=True), executable=executable)
        script.artifact = "executable"
        script.finish(self.define_call(script))
        compiled = script.run()

        def run(inputs: list[Any]) -> list[Any]:
            outputs = compiled(*(x.to(self.backend.device) for x in inputs))
            return [y.cpu() if hasattr(y, "cpu") else y for y in outputs]

        return run

    def variable_after(self, stage: str, script: Script) -> str:
        return {"export": "exported", "build": "executable"}.get(stage, "module")

    def before_stage(self, stage: Stage) -> None:
        if self.checks_of(stage):
            require(*AS_TEXT)
        if stage.name == "optimize" and not stage.function:
            for name in self.passes():
                make_pass(name)
            # Wrong settings fail at this stage, even if it has no pass to run.
            tvm.transform.PassContext(**self._context_settings())
            tvm.target.Target(self.backend.target)

    def after_stage(self, stage: Stage, script: LiveScript, artifact: Any) -> None:
        if self.handlers and stage.name == "import" and isinstance(artifact, tvm.IRModule):
            self.handlers.after_import(artifact)

    def can_run(self, artifact: Any) -> bool:
        return self._ends_at_import() or not isinstance(artifact, tvm.IRModule)

    @contextmanager
    def compiling(self) -> Iterator[None]:
        if self.backend.traced or self._ends_at_import():
            converters = Converters() if self._imports() else None
            self.handlers = Handlers(self.journal, converters, lambda: self._flat(self.example))
        with super().compiling(), self.handlers.watching() if self.handlers else nullcontext():
            yield

    def _imports(self) -> bool:
        """A Relax case starts there, and a function of the user's own may do anything."""
        return any(x.name == "import" and not x.function for x in self.running[1:])

    def _ends_at_import(self) -> bool:
        return self.backend.stop == UP_TO_IMPORT and self._imports()

    def _flat(self, call: Call) -> list[Any]:
        return flat_inputs(self.exported.call_spec.in_spec, self.example, call)

    def _listed_passes(self) -> Sequence[str]:
        given = self.backend.passes
        return LEVELS[self.backend.opt_level or 0] if given is None else given

    def _in_optimize(self) -> dict[str, list[Part]]:
        return tracing.listed(self.journal, [(x, _find_pass(x)) for x in self.passes()])

    def _traces(self, script: Script) -> bool:
        return script.is_live and bool(self.handlers and not self.handlers.is_wrong_as_imported)

    def _context_settings(self) -> dict[str, Any]:
        known = tracing.build_passes() if self.backend.disable else {}
        disabled = [known[name] for name in self.backend.disable if name in known]
        settings = {
            "opt_level": self.backend.opt_level,
            "disabled_pass": disabled or None,
            "config": self.backend.options or None,
        }
        return {name: value for name, value in settings.items() if value is not None}

    def _context(self, script: Script, parts: Callable[[], dict[str, list[Part]]]) -> str:
        if not self._traces(script):
            return call("tvm.transform.PassContext", **self._context_settings())
        script.given("tracer", "", lambda: tracing.PassInstrument(self.journal, parts()))
        return call("tvm.transform.PassContext", "instruments=[tracer]", **self._context_settings())

    def _target(self) -> str:
        return call("tvm.target.Target", literal(self.backend.target))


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


def _use_tvm(script: Script) -> None:
    script.imports.append("import tvm")
    script.use("tvm", "relax")
