"""ExecuTorch's stages. What they make runs on the real runtime, from its serialized bytes."""

from __future__ import annotations

import copy
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from executorch import exir
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from torch.utils import _pytree as pytree

from orchestrator.model.built_in import BUILT_IN
from orchestrator.model.requests import DUMPS
from orchestrator.model.trials import Stage
from orchestrator.worker.compilers.excerpts import excerpt
from orchestrator.worker.compilers.executorch import (
    golden,
    methods,
    parts,
    private,
    quantization,
    runtime,
)
from orchestrator.worker.compilers.executorch.kernels import kernels_of
from orchestrator.worker.compilers.executorch.parts import PARTITIONING
from orchestrator.worker.compilers.executorch.tracing import PartRecorder, graph_text
from orchestrator.worker.compilers.live import LiveScript
from orchestrator.worker.compilers.names import missing_name, require
from orchestrator.worker.compilers.script import Script
from orchestrator.worker.compilers.staged import StagedCompiler, flat_inputs
from orchestrator.worker.failures import Failed
from orchestrator.worker.literals import call, literal
from orchestrator.worker.portable import edge_passes, inspection

# 0x14 is the runtime's code for a missing kernel.
LACKS_OPERATOR = re.compile(r"not in Core ATen|not Aten Canonical|Missing out variants|0x:?14\b")
NOTHING_DELEGATED = "nothing was delegated, so only portable kernels were judged"
VARIABLES = {"quantize": "model", "export": "exported", "to_executorch": "program"}

Options = dict[str, Any] | None
Passes = list[dict[str, Any]]


class ExecuTorch(StagedCompiler):
    promised = frozenset({"mutation"})
    runs_files: ClassVar[dict[str, tuple[str, ...]]] = {
        **StagedCompiler.runs_files,
        ".pte": tuple(BUILT_IN["executorch"].order),
    }

    @classmethod
    def warm_up(cls, model: Any, inputs: tuple[Any, ...], exported: Any) -> None:
        # Lowered but never run: the runtime's thread pool would not survive a fork.
        exir.to_edge_transform_and_lower(
            exported, partitioner=[XnnpackPartitioner()]
        ).to_executorch()
        require(*private.NAMES, private.KEEP_STATE, private.RESET_THREADS, "executorch.runtime")

    def is_unsupported(self, error: Exception) -> bool:
        return bool(LACKS_OPERATOR.search(str(error)))

    def why_not_several_methods(self) -> str | None:
        if self.file:
            return "a built file to run"
        return "a planted fault" if self.planting else methods.obstacle(self.backend, self.running)

    def known_parts(self) -> Collection[str]:
        return [*parts.switches(), *self._own_passes()]

    def workaround(self, names: tuple[str, ...]) -> str:
        def define(script: Script) -> None:
            own = [name for name in names if name in self._own_passes()]
            script.add(*(f"# Leave {name} out of the passes that you run." for name in own))
            script.patch_for_good(parts.patches(script, names))

        return excerpt(define)

    @contextmanager
    def compiling(self) -> Iterator[None]:
        tracing = PartRecorder(self.journal).watching() if self.backend.traced else nullcontext()
        with super().compiling(), tracing:
            yield

    def define_start(self, script: Script) -> None:
        if not script.traits.methods:
            runtime.define_input_layouts(script)

    def define_stage(self, stage: Stage, script: Script) -> None:
        with script.patched(parts.patches(script, self.backend.disable, stage.name)):
            super().define_stage(stage, script)
        # Here, so that it holds as well for a function in the stage's place.
        if stage.name == "quantize":
            script.imports.append("import copy")
            script.add("global reference", "reference = copy.deepcopy(model)")
            script.sets_reference = True

    def define_export(self, script: Script, strict: bool = False) -> None:
        if script.traits.methods:
            methods.define_export(script, strict)
        else:
            super().define_export(script, strict)

    def define_file(self, script: Script) -> None:
        script.add(*(f"import {library}" for library in quantization.KERNELS))
        script.assign("program", "path.read_bytes()")

    def define_quantize(self, script: Script, **options: Any) -> None:
        self.define_export(script)
        quantization.define(script, **options)

    def define_run_passes(self, script: Script, passes: Passes) -> None:
        _use_passes(script, "run_pass")
        for one in self._enabled(passes):
            line = call("run_pass", script.artifact, literal(one["name"]), **one["options"])
            script.assign(script.artifact, line)

    def define_to_edge(self, script: Script, etrecord: bool = False) -> None:
        script.assign("edge", call("exir.to_edge", *_edge_arguments(script, etrecord)))

    def define_partition(
        self, script: Script, partitioner: str = "xnnpack", options: Options = None
    ) -> None:
        if partitioner == "xnnpack":
            script.assign("edge", f"edge.to_backend({_xnnpack(script, options)})")
        elif partitioner != "none":
            _define_partitioners(script, partitioner, options)
            script.add(
                "for partitioner in partitioners:", "    edge = edge.to_backend(partitioner)"
            )

    def define_to_edge_transform_and_lower(
        self,
        script: Script,
        etrecord: bool = False,
        partitioner: str = "xnnpack",
        options: Options = None,
        passes: Passes | None = None,
    ) -> None:
        arguments = _edge_arguments(script, etrecord)
        if partitioner != "none":
            _define_partitioners(script, partitioner, options)
            arguments.append("partitioner=partitioners")
        if passes := self._enabled(passes or []):
            _use_passes(script, "make_pass")
            made = [
                call("make_pass", literal(x["name"]), "exported", **x["options"]) for x in passes
            ]
            arguments.append(f"transform_passes=[{', '.join(made)}]")
        script.assign("edge", call("exir.to_edge_transform_and_lower", *arguments))

    def define_to_executorch(self, script: Script) -> None:
        if script.traits.methods:
            methods.define_to_executorch(script)
            return
        if not script.traits.has_state:
            script.assign("program", "edge.to_executorch()")
            return
        # Without this pass a mutated buffer loses its initial value.
        script.use("executorch", "exir")
        script.add("mutated = edge.exported_program().graph_signature.buffers_to_mutate")
        script.add(f'passes = [{script.use_name(private.KEEP_STATE)}([""])] if mutated else []')
        script.assign("program", "edge.to_executorch(exir.ExecutorchBackendConfig(passes=passes))")

    def define_serialize(self, script: Script, golden: bool = False) -> None:
        """The program has its bytes already."""

    def define_call(self, script: Script) -> str:
        if script.artifact == "edge":
            if not self._delegates(script):
                return "edge.exported_program().module()"
            with script.patched(parts.patches(script, self.backend.disable, "to_executorch")):
                self.define_to_executorch(script)
        if script.artifact != "program":
            return super().define_call(script)
        self.is_flat, data = not script.traits.methods, "program.buffer"
        if script.traits.built == ".pte":
            data = "program"
        elif any(x.function for x in self.running if x.name in ("to_executorch", "serialize")):
            data = 'getattr(program, "buffer", program)'
        with script.watched(self._loading_runtime):
            if script.traits.methods:
                return methods.define_call(script, data, self.backend.threads)
            if runner := self.backend.runner:
                script.use("pathlib", "Path")
                script.given("path", 'Path("model.pte").absolute()', self._path)
                script.add(f"path.write_bytes({data})")
                script.add(f"execute = {script.use_own(runner)}(str(path))")
                run = "execute(*inputs)"
            else:
                run = runtime.define_method(script, data, self.backend.threads)
        return runtime.define_call(script, run, is_list=not runner)

    def variable_after(self, stage: str, script: Script) -> str:
        if stage in ("run_passes", "serialize"):
            return script.artifact
        return VARIABLES.get(stage, "edge")

    def before_stage(self, stage: Stage) -> None:
        require(*private.NAMES)
        for one in () if stage.function else stage.options.get("passes", ()):
            try:
                edge_passes.find_pass(one["name"])
            except (ImportError, AttributeError) as error:
                message = f'cannot load "{one["name"]}": {error}'
                raise Failed.because("infrastructure", None, message) from error

    def after_stage(self, stage: Stage, script: LiveScript, artifact: Any) -> None:
        metrics = self.journal.report.metrics
        if script.traits.built == ".pte":
            return
        if stage.name == "quantize":
            self.reference = script.variables["reference"]
        # Naming the mutated inputs is slow, so the gate leaves those lines out where it can.
        if stage.name == "export" and not (script.traits.methods or private.may_mutate(artifact)):
            script.traits = replace(script.traits, mutates_inputs=False)
        if isinstance(artifact, exir.EdgeProgramManager):
            metrics["delegated"] = inspection.delegated_in(artifact)
            metrics["undelegated"] = len(inspection.operators_of(artifact))
            if _partitions(stage) and not (stage.function or metrics["delegated"]):
                caveats = self.journal.report.caveats
                if NOTHING_DELEGATED not in caveats:  # a varied run compiles again
                    caveats.append(NOTHING_DELEGATED)
        if stage.name == "to_executorch" and self.backend.traced:
            for kernel in kernels_of(artifact, graph_text(artifact)):
                self.journal.touched(kernel)
        if stage.name == "to_executorch" and self._asks_for("etrecord"):
            artifact.get_etrecord().save(str(self._dumps() / "etrecord.bin"))

    def can_run(self, artifact: Any) -> bool:
        kinds = (exir.EdgeProgramManager, exir.ExecutorchProgramManager, bytes)
        return isinstance(artifact, kinds) or callable(artifact)

    def _own_passes(self) -> list[str]:
        stages = (x for x in self.stages if not x.function)
        return [one["name"] for x in stages for one in x.options.get("passes") or ()]

    def _enabled(self, passes: Passes) -> Passes:
        return [one for one in passes if one["name"] not in self.backend.disable]

    def _delegates(self, script: Script) -> bool:
        """A delegate runs only on the runtime."""
        if self.backend.stop and isinstance(script, LiveScript):
            return bool(inspection.delegated_in(script.run()))
        return any(map(_partitions, self.running))

    @contextmanager
    def _loading_runtime(self, script: LiveScript) -> Iterator[None]:
        journal, data = self.journal, inspection.bytes_of(script.run())
        journal.report.metrics["bytes"] = len(data)
        if self._asks_for("golden"):
            self._write_golden_files(data)
        if self.backend.runner:
            journal.enter("run")
        try:
            yield
        except Failed:
            raise
        except Exception as error:
            # A kernel that the runtime lacks shows as it loads, and counts as unsupported.
            if not self.backend.runner and (self.is_unsupported(error) or missing_name(error)):
                raise
            journal.enter("run")
            raise journal.failed(error, "run") from error

    def _write_golden_files(self, data: bytes) -> None:
        """The first call's inputs, and the reference's outputs, in the order of the .pte's."""
        pte = self._path()
        pte.write_bytes(data)
        with self.journal.step("reference", "parse"):
            first = self.case.calls()[0]
            taken = pytree.tree_structure(tuple(self.example))
            golden.write(pte, "input", flat_inputs(taken, self.example, first))
            reference = copy.deepcopy(self.reference) or self.case.model()
            golden.write(pte, "expected_output", pytree.tree_leaves(first.on(reference)))
        self.journal.enter(self.stages[-1].name)

    def _asks_for(self, option: str) -> bool:
        return any(x.options.get(option) for x in self.running if not x.function)

    def _path(self) -> Path:
        folder = self._dumps() if self._asks_for("golden") else self.journal.folder
        return folder / f"{self.case.name}.pte"

    def _dumps(self) -> Path:
        (self.journal.folder / DUMPS).mkdir(exist_ok=True)
        return self.journal.folder / DUMPS


def _partitions(stage: Stage) -> bool:
    return stage.name in PARTITIONING and stage.options.get("partitioner") != "none"


def _edge_arguments(script: Script, etrecord: bool) -> list[str]:
    script.use("executorch", "exir")
    script.add(call("config = exir.EdgeCompileConfig", **private.EDGE_CONFIG))
    return ["exported", "compile_config=config", *(["generate_etrecord=True"] if etrecord else [])]


def _define_partitioners(script: Script, name: str, options: Options) -> None:
    if name == "xnnpack":
        script.add(f"partitioners = [{_xnnpack(script, options)}]")
        return
    script.add(f"partitioners = {call(script.use_own(name), **(options or {}))}")
    script.add("partitioners = partitioners if isinstance(partitioners, list) else [partitioners]")


def _xnnpack(script: Script, options: Options) -> str:
    script.use(XnnpackPartitioner.__module__, "XnnpackPartitioner")
    return call("XnnpackPartitioner", **(options or {}))


def _use_passes(script: Script, function: str) -> None:
    script.use_portable("edge_passes", function)
    script.needs_project = True
