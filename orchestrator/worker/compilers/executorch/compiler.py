"""ExecuTorch's stages. What they make runs on the real runtime, from its serialized bytes."""

from __future__ import annotations

import copy
import re
from typing import Any

import torch
from executorch import exir
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass

from orchestrator.protocol import DUMPS, Stage
from orchestrator.worker.compilers.base import Function, resolve
from orchestrator.worker.compilers.executorch import runtime as edge_runtime
from orchestrator.worker.compilers.script import Script, call, literal
from orchestrator.worker.compilers.staged import StagedCompiler
from orchestrator.worker.failures import Failed
from orchestrator.worker.portable import edge_passes, views
from orchestrator.worker.portable.case import Call

LACKS_OPERATOR = re.compile(r"not in Core ATen|not Aten Canonical|Missing out variants|0x:?14\b")
# As in ExecuTorch's own harness: many operators outside the core set have kernels all the same.
EDGE_CONFIG = {"_check_ir_validity": False}
VARIABLES = {"quantize": "model", "export": "exported", "to_executorch": "program"}

Options = dict[str, Any] | None
Passes = list[dict[str, Any]]


class ExecuTorch(StagedCompiler):
    promised = frozenset({"mutation"})
    on_runtime = False  # in its script
    etrecord = golden = False

    @classmethod
    def warm_up(cls, model: Any, inputs: tuple[Any, ...], exported: Any) -> None:
        # Lowered but never run: the runtime's thread pool would not survive a fork.
        exir.to_edge_transform_and_lower(
            exported, partitioner=[XnnpackPartitioner()]
        ).to_executorch()

    def is_unsupported(self, error: Exception) -> bool:
        return bool(LACKS_OPERATOR.search(str(error)))

    def returns_list(self) -> bool:
        return self.on_runtime

    def arranged(self, example: Call) -> Call:
        if isinstance(self.dynamic_shapes, torch.export.ShapesCollection):
            return example
        return edge_runtime.arranged(example)

    def write_arrangement(self, script: Script) -> None:
        edge_runtime.write_arrangement(script)

    def after_stage(self, stage: Stage, artifact: Any) -> None:
        """Here, so that it holds as well for a function in the stage's place."""
        if stage.name == "quantize":
            from orchestrator.worker.compilers.executorch.quantization import output_steps

            self.reference, self.steps = copy.deepcopy(artifact), output_steps(artifact)
        if isinstance(artifact, exir.EdgeProgramManager):
            self.journal.report.metrics["delegated"] = views.delegated_in(artifact)
            self.journal.report.metrics["undelegated"] = len(views.operators_of(artifact))
        if stage.name == "to_executorch" and self.etrecord:
            (self.journal.folder / DUMPS).mkdir(exist_ok=True)
            artifact.get_etrecord().save(str(self.journal.folder / DUMPS / "etrecord.bin"))

    def write_after_stage(self, stage: Stage, script: Script) -> None:
        if stage.name == "quantize":
            script.imports.append("import copy")
            script.add("global reference", "reference = copy.deepcopy(model)")
            script.sets_reference = True

    def do_quantize(self, model: Any, **options: Any) -> Any:
        from orchestrator.worker.compilers.executorch import quantization

        self.exported = self.do_export(model)
        return quantization.quantize(self.exported.module(), self.case, **options)

    def write_quantize(self, script: Script, **options: Any) -> None:
        from orchestrator.worker.compilers.executorch import quantization

        self.write_export(script)
        quantization.write_quantize(script, **options)

    def do_run_passes(self, artifact: Any, passes: Passes) -> Any:
        for one in passes:
            _find_pass(one["name"])
            artifact = edge_passes.run_pass(artifact, one["name"], **one["options"])
        return artifact

    def write_run_passes(self, script: Script, passes: Passes) -> None:
        script.use_portable("edge_passes", "run_pass")
        script.needs_project = True
        for one in passes:
            line = call("run_pass", script.artifact, literal(one["name"]), **one["options"])
            script.assign(script.artifact, line)

    def do_to_edge(self, exported: Any, etrecord: bool) -> Any:
        self.etrecord, config = etrecord, exir.EdgeCompileConfig(**EDGE_CONFIG)
        return exir.to_edge(exported, compile_config=config, generate_etrecord=etrecord)

    def write_to_edge(self, script: Script, etrecord: bool) -> None:
        script.assign("edge", call("exir.to_edge", script.artifact, _write_config(script)))

    def do_partition(self, edge: Any, partitioner: str, options: Options = None) -> Any:
        for one in _partitioners(partitioner, options):
            edge = edge.to_backend(one)
        return edge

    def write_partition(self, script: Script, partitioner: str, options: Options = None) -> None:
        if partitioner != "none":
            script.assign(
                "edge", f"edge.to_backend({_write_partitioner(script, partitioner, options)})"
            )

    def do_to_edge_transform_and_lower(
        self,
        exported: Any,
        etrecord: bool,
        partitioner: str,
        options: Options = None,
        passes: Passes | None = None,
    ) -> Any:
        self.etrecord = etrecord
        for one in passes or ():
            _find_pass(one["name"])
        made = [edge_passes.make_pass(x["name"], exported, **x["options"]) for x in passes or ()]
        return exir.to_edge_transform_and_lower(
            exported,
            transform_passes=made or None,
            partitioner=_partitioners(partitioner, options),
            compile_config=exir.EdgeCompileConfig(**EDGE_CONFIG),
            generate_etrecord=etrecord,
        )

    def write_to_edge_transform_and_lower(
        self,
        script: Script,
        etrecord: bool,
        partitioner: str,
        options: Options = None,
        passes: Passes | None = None,
    ) -> None:
        arguments = [script.artifact, _write_config(script)]
        if partitioner != "none":
            script.add(f"partitioners = [{_write_partitioner(script, partitioner, options)}]")
            arguments.append("partitioner=partitioners")
        if passes:
            script.use_portable("edge_passes", "make_pass")
            script.needs_project = True
            made = [
                call("make_pass", literal(x["name"]), "exported", **x["options"]) for x in passes
            ]
            arguments.append(f"transform_passes=[{', '.join(made)}]")
        script.assign("edge", call("exir.to_edge_transform_and_lower", *arguments))

    def do_to_executorch(self, edge: Any) -> Any:
        # Without this pass a mutated buffer loses its initial value.
        state = list(edge.exported_program().graph_signature.buffers_to_mutate.values())
        passes = [InitializedMutableBufferPass([""])] if state else []
        return edge.to_executorch(exir.ExecutorchBackendConfig(passes=passes))

    def write_to_executorch(self, script: Script) -> None:
        config = ""
        if script.traits.has_state:
            script.use(InitializedMutableBufferPass.__module__, "InitializedMutableBufferPass")
            config = 'exir.ExecutorchBackendConfig(passes=[InitializedMutableBufferPass([""])])'
        script.assign("program", f"edge.to_executorch({config})")

    def do_serialize(self, program: Any, golden: bool) -> Any:
        self.golden = golden
        return program

    def write_serialize(self, script: Script, golden: bool) -> None:
        pass

    def load(self, artifact: Any) -> Function:
        if isinstance(artifact, exir.EdgeProgramManager):
            # A delegate runs only on the runtime.
            if not (views.delegated_in(artifact) if self.backend.stop else self._partitions()):
                return artifact.exported_program().module()
            artifact = self.do_to_executorch(artifact)
        if not isinstance(artifact, exir.ExecutorchProgramManager | bytes):
            return super().load(artifact)
        return edge_runtime.load(self, views.bytes_of(artifact))

    def write_load(self, script: Script) -> str:
        if script.artifact in ("model", "exported"):
            return super().write_load(script)
        if script.artifact == "edge":
            if not self._partitions():
                return "edge.exported_program().module()"
            self.write_to_executorch(script)
        self.on_runtime = True
        return edge_runtime.write_load(script, self.backend.runner)

    def variable_after(self, stage: str, script: Script) -> str:
        if stage in ("run_passes", "serialize"):
            return script.artifact if stage == "run_passes" else "data"
        return VARIABLES.get(stage, "edge")

    def _partitions(self) -> bool:
        stages = (x for x in self.stages if x.name in ("partition", "to_edge_transform_and_lower"))
        return any(stage.options.get("partitioner") != "none" for stage in stages)


def _partitioners(name: str, options: Options) -> list[Any]:
    if name == "none":
        return []
    made = (XnnpackPartitioner if name == "xnnpack" else resolve(name))(**(options or {}))
    return made if isinstance(made, list) else [made]


def _write_partitioner(script: Script, name: str, options: Options) -> str:
    if name != "xnnpack":
        return call(script.use_own(name), **(options or {}))
    script.use(XnnpackPartitioner.__module__, "XnnpackPartitioner")
    return call("XnnpackPartitioner", **(options or {}))


def _write_config(script: Script) -> str:
    script.use("executorch", "exir")
    script.add(call("config = exir.EdgeCompileConfig", **EDGE_CONFIG))
    return "compile_config=config"


def _find_pass(name: str) -> None:
    try:
        edge_passes.find_pass(name)
    except (ImportError, AttributeError) as error:
        raise Failed.because("infrastructure", None, f'cannot load "{name}": {error}') from error
