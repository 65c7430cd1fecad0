"""ONNX Runtime: translate to ONNX, rewrite with onnxscript, and run the saved file in a session."""

from __future__ import annotations

import os

from orchestrator.model.built_in import BUILT_IN

os.environ.update(dict.fromkeys(BUILT_IN["onnxruntime"].no_telemetry.values(), "1"))

import logging
import re
import tempfile
from collections.abc import Callable, Collection
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import onnx_ir as ir
import onnxruntime as ort
import torch

from orchestrator.model.trials import Stage
from orchestrator.worker.compilers import detours, flat_calls
from orchestrator.worker.compilers.base import Loss, OpenSizes
from orchestrator.worker.compilers.excerpts import excerpt
from orchestrator.worker.compilers.live import LiveScript
from orchestrator.worker.compilers.onnxruntime import (
    audit,
    calls,
    parts,
    private,
    quantization,
    tracing,
)
from orchestrator.worker.compilers.opinions import TRANSLATE, UNSURE, Opinions
from orchestrator.worker.compilers.places import place_of
from orchestrator.worker.compilers.script import Script
from orchestrator.worker.compilers.translating import TranslatingCompiler
from orchestrator.worker.failures import root_cause
from orchestrator.worker.literals import call, literal
from orchestrator.worker.portable.onnx_graphs import CPU, OnnxGraph, changed, placed_nodes

LACKS_OPERATOR = re.compile(r"No ONNX function found|: NOT_IMPLEMENTED :")
OPTIONAL = ("rewrite", "optimize")
PROVIDERS = {"cpu": CPU, "cuda": "CUDAExecutionProvider"}
NO_OPTIMIZERS = "ORT_DISABLE_ALL"
OPTIONS = "options = ort.SessionOptions()"
ASSIGNMENTS = "session.record_ep_graph_assignment_info"


class OnnxRuntime(TranslatingCompiler):
    translator = "a translation of torch.onnx's exporter"
    either = "the exporter's translation or a kernel of ONNX Runtime"
    runs_files: ClassVar[dict[str, tuple[str, ...]]] = {
        **TranslatingCompiler.runs_files,
        ".onnx": ("export", TRANSLATE, "rewrite", "quantize"),
    }
    saved: Path | None = None  # the gate's own export, before it is quantized
    translated: Any = None  # the model before any rewrite, in a probe that asks whose fault it is

    @classmethod
    def warm_up(cls, model: Any, inputs: tuple[Any, ...], exported: Any) -> None:
        private.remember_repeated_work()
        # Each export would warn four times that torchvision is not installed.
        logging.getLogger(private.REGISTRY.partition(":")[0]).setLevel(logging.ERROR)
        torch.onnx.export(exported, verbose=False)
        audit.warm_up()

    def is_unsupported(self, error: Exception) -> bool:
        cause = root_cause(error)
        said_so = isinstance(cause, NotImplementedError) and self.journal.stage == TRANSLATE
        return said_so or bool(LACKS_OPERATOR.search(str(cause)))

    def blame(self, shows: Callable[..., bool | None]) -> str | None:
        def shows_without(*names: str) -> bool | None:
            stages = tuple(x for x in self.stages if x.name not in names)
            return stages == self.stages or shows(replace(self.backend, stages=stages))

        later = [x.name for x in self.stages if x.name in (*OPTIONAL, "quantize")]
        if not later or shows_without(*later) is not False:
            return super().blame(shows)
        return next(x for n, x in enumerate(later, 1) if shows_without(*later[n:]) is not False)

    def stage_at_fault(self, opinions: Opinions) -> str | None:
        if self.translated is None:
            return None if self.file else UNSURE
        decomposed = self.live.variables["program"].exported_program
        stage, kernels = audit.stage_at_fault(self.translated, decomposed, opinions)
        for kernel in kernels:
            self.journal.touched(replace(kernel, after=self.artifacts[TRANSLATE].as_text()))
        return stage

    def translated_operators(self) -> dict[Any, str]:
        """Also those that the exporter has decomposed the model's into."""
        program = self.live.variables.get("program")
        decomposed = detours.operators_in(getattr(program, "exported_program", None))
        return decomposed or super().translated_operators()

    def translation_of(self, operator: Any) -> str:
        opset = next((x.options.get("opset", 0) for x in self.stages if x.name == TRANSLATE), 0)
        found = private.translation_of(operator, max(opset or 20, 18))
        return place_of(found) if found else ""

    def known_parts(self) -> Collection[str]:
        optimizers = [name for name, part in parts.of_runtime().items() if part.optional]
        return [*parts.of_onnxscript(), *optimizers, *super().known_parts()]

    def workaround(self, names: tuple[str, ...]) -> str:
        def define(script: Script) -> None:
            if patches := parts.patches(script, names):
                script.add("# Before torch.onnx.export:")
                script.patch_for_good(patches)
            if any(name.startswith(detours.PREFIX) for name in names):
                script.imports.append("import torch")
                script.add("# `exported` is what torch.export.export gave.")
                detours.define(script, names)
                script.add("program = torch.onnx.export(exported)")
            if optimizers := parts.optimizers_among(names):
                script.imports.append("import onnxruntime as ort")
                script.add(
                    call("session = ort.InferenceSession", "path", disabled_optimizers=optimizers)
                )

        return excerpt(define)

    def open_sizes(self) -> OpenSizes:
        found = super().open_sizes()
        if not (self.file and self.is_flat):
            return found
        ranges = ir.load(self.file).graph.metadata_props.get(private.RANGES, "")
        ends = (x for pair in re.findall(r"VR\[(\w+), (\w+)\]", ranges) for x in pair)
        return replace(found, bounds=found.bounds | set(map(int, filter(str.isdigit, ends))))

    def input_shapes(self) -> list[list[int | str]]:
        inputs = self.live.variables["session"].get_inputs()
        return [["" if size is None else size for size in x.shape] for x in inputs]

    def define_translate(self, script: Script, opset: int | None = None) -> None:
        settings = {"opset_version": opset} if opset else {}
        line = call("torch.onnx.export", "exported", optimize=False, verbose=False, **settings)
        script.assign("program", line)

    def define_rewrite(self, script: Script) -> None:
        traced = tracing.rewriting(self.journal) if self._traces(script) else nullcontext()
        patches = parts.patches(script, self.backend.disable)
        with script.watched(lambda _: traced), script.patched(patches):
            script.add("program.optimize()")

    def define_quantize(self, script: Script, **options: Any) -> None:
        quantization.define(script, **options)

    def define_optimize(self, script: Script, level: str = "all") -> None:
        """ONNX Runtime optimizes as it makes the session."""

    def define_session(self, script: Script, provider_options: Any = None) -> None:
        def traced(live: LiveScript) -> Any:
            return tracing.optimizing(self.journal, live.variables["options"], self.backend.disable)

        is_traced = self._traces(script) and self.runs("optimize", script)
        with script.watched(traced) if is_traced else nullcontext():
            script.assign(
                "session", call("ort.InferenceSession", "path", "options", **self._settings())
            )
        if self._provider() != CPU:
            script.quote(calls.check_provider)
            with script.watched(self.checking_provider):
                script.add(call("check_provider", "session", literal(self._provider())))

    def define_stage(self, stage: Stage, script: Script) -> None:
        if stage.name in ("quantize", "optimize", "session") and script.artifact == "program":
            script.use("pathlib", "Path")
            script.given("path", 'Path("model.onnx")', self._new_path)
            script.add("program.save(path)")
            script.artifact = "path"
        if stage.name in ("optimize", "session") and OPTIONS not in script.lines:
            self._define_options(script)
        super().define_stage(stage, script)

    def define_compiled(self, script: Script, is_exported: bool) -> None:
        parameters, tensors = flat_calls.define_inputs(
            script, "[x.name for x in session.get_inputs()]"
        )
        restored = flat_calls.define_outputs(script, is_exported)
        if flat_calls.is_plain(script):
            script.add("", f"def compiled({parameters}):")
            script.add(
                f"    feed = {{name: x.numpy(force=True) for name, x in zip(names, {tensors})}}"
            )
            script.add("    return [torch.from_numpy(y) for y in session.run(None, feed)]", "")
            return
        script.quote(calls.run_session)
        script.add("", f"def compiled({parameters}):", f"    tensors = {tensors}")
        script.add(f"    return {restored('run_session(session, tensors)')}", "")

    def shown(self, stage: Stage, script: Script) -> str:
        if script.artifact == "exported":
            return script.artifact
        if stage.name == "session":
            script.use_portable("onnx_graphs", "SessionKernels")
            names = "[x.name for x in session.get_inputs()]"
            script.quote(calls.run_session)
            run = f"lambda x: run_session(x, {flat_calls.define_example(script, names)})"
            return call("SessionKernels", "session", "path", "options", run, **self._settings())
        if stage.name == "optimize" and not stage.function:
            script.use_portable("onnx_graphs", "optimized_graph")
            script.given("scratch", '"."', lambda: self.journal.folder)
            return call("optimized_graph", "path", "options", "scratch", **self._settings())
        script.use_portable("onnx_graphs", "OnnxGraph")
        return f"OnnxGraph({'program.model' if script.artifact == 'program' else 'path'})"

    def variable_after(self, stage: str, script: Script) -> str:
        known = {"export": "exported", TRANSLATE: "program", "rewrite": "program"}
        return known.get(stage, "session" if stage == "session" else "path")

    def after_stage(self, stage: Stage, script: LiveScript, artifact: Any) -> None:
        report = self.journal.report
        if stage.name == TRANSLATE and self.is_audited and script.artifact == "program":
            with suppress(Exception):  # of 2 GB or more
                self.translated = artifact.model_proto
        if stage.name != "session":
            return
        if self.backend.traced and "optimize" in self.artifacts:
            with suppress(Exception):
                tracing.product(self.journal, self.artifacts["optimize"])
        if (provider := self._provider()) != CPU and not stage.function:
            left = [name for name, by in placed_nodes(artifact) if by != provider]
            report.metrics["delegated"] = len(placed_nodes(artifact)) - len(left)
            report.metrics["undelegated"] = len(left)
            if left:
                self.caveat(f"{provider} left to the CPU: {', '.join(dict.fromkeys(left))}")

    def loss_of(self, compiled: Callable[..., Any]) -> Loss | None:
        if "quantize" in self.artifacts and self.saved:
            return Loss(*map(self._unoptimized, (self.live.variables["path"], self.saved)))
        if self.file and self.file.suffix == ".onnx":
            operators = {row[1] for row in OnnxGraph(self.file).listing()}
            return Loss(compiled) if operators & quantization.OPERATORS else None
        return None

    def _unoptimized(self, path: Path) -> Callable[..., Any]:
        level = getattr(ort.GraphOptimizationLevel, NO_OPTIMIZERS)
        with changed(self.live.variables["options"], graph_optimization_level=level) as options:
            return self.runner_with(session=ort.InferenceSession(path, options, [CPU]))

    def _define_options(self, script: Script) -> None:
        script.imports.append("import onnxruntime as ort")
        script.add(OPTIONS, f"options.intra_op_num_threads = {self.backend.threads}")
        stage = self.runs("optimize", script)
        level = (
            f"ORT_ENABLE_{stage.options.get('level', 'all').upper()}" if stage else NO_OPTIMIZERS
        )
        if level != "ORT_ENABLE_ALL":
            script.add(f"options.graph_optimization_level = ort.GraphOptimizationLevel.{level}")
        entries = _dotted(self.backend.options)
        if script.is_live or self._provider() != CPU or self.checks_of(self.stages[-1]):
            entries[ASSIGNMENTS] = True
        for name, value in entries.items():
            text = str(int(value) if isinstance(value, bool) else value)
            script.add(call("options.add_session_config_entry", literal(name), literal(text)))

    def _settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = {"providers": [self._provider()], "enable_fallback": False}
        given = dict(self.stages[-1].options.get("provider_options", {}))
        if index := self.backend.device.partition(":")[2]:
            given.setdefault("device_id", index)
        if given:
            settings["provider_options"] = [given]
        if self.backend.disable and (names := parts.optimizers_among(self.backend.disable)):
            settings["disabled_optimizers"] = names
        return settings

    def _provider(self) -> str:
        return self.provider_for(PROVIDERS)

    def _traces(self, script: Script) -> bool:
        return script.is_live and self.backend.traced

    def _new_path(self) -> Path:
        self.saved = Path(tempfile.mkdtemp(dir=self.journal.folder), "model.onnx")
        return self.saved


def _dotted(options: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """TOML reads an unquoted session.x64quantprecision as a table."""
    flat: dict[str, Any] = {}
    for name, x in options.items():
        flat |= _dotted(x, f"{prefix}{name}.") if isinstance(x, dict) else {prefix + name: x}
    return flat
