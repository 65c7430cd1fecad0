"""OpenVINO: translate with its PyTorch front end, transform, and compile for a device."""

from __future__ import annotations

import os

from orchestrator.model.built_in import BUILT_IN

os.environ.update(dict.fromkeys(BUILT_IN["openvino"].no_telemetry.values(), "1"))

import copy
import re
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import openvino as ov
import torch
from openvino.frontend.pytorch.fx_decoder import TorchFXPythonDecoder

from orchestrator.model.blame import SUBSYSTEM, Part
from orchestrator.model.trials import Stage
from orchestrator.worker.compilers import calibrating, detours, flat_calls
from orchestrator.worker.compilers.base import Loss
from orchestrator.worker.compilers.excerpts import excerpt
from orchestrator.worker.compilers.openvino import audit, calls
from orchestrator.worker.compilers.openvino.audit import COMPILE, TRANSFORM
from orchestrator.worker.compilers.opinions import TRANSLATE, Opinions
from orchestrator.worker.compilers.script import Script
from orchestrator.worker.compilers.translating import TranslatingCompiler
from orchestrator.worker.failures import Failed
from orchestrator.worker.journal import Journal
from orchestrator.worker.literals import call, literal
from orchestrator.worker.portable.openvino_graphs import OpenVinoGraph
from orchestrator.worker.portable.variation import weights_of

LACKS_OPERATOR = re.compile(
    r"No conversion rule found|Unsupported operation of type|doesn't support Parameter operation"
    r"|\[PyTorch Frontend\][^\n]*(?i:unsupported|not support|only support)"
    r"|is not implemented for this FrontEnd"
)
NO_RULE = re.compile(r"No conversion rule found for operations: .*")
PROVIDERS = {"cpu": "CPU", "xpu": "GPU"}
# The parts of the CPU plugin that have a switch, and the property that is that switch.
SWITCHES = {"Snippets": {"SNIPPETS_MODE": "DISABLE"}, "LowPrecision": {"LP_TRANSFORMS_MODE": "NO"}}
NAMES = '[min(x.get_names(), key=len, default="") for x in module.inputs]'
STAGES_OF_A_FILE = ("export", "trace", TRANSLATE, TRANSFORM, "quantize", "save")


class OpenVino(TranslatingCompiler):
    translator = "a translation of OpenVINO's PyTorch front end"
    either = "OpenVINO's PyTorch front end or its plugin"
    runs_files: ClassVar[dict[str, tuple[str, ...]]] = {
        **TranslatingCompiler.runs_files,
        **dict.fromkeys((".xml", ".onnx"), STAGES_OF_A_FILE),
    }

    @classmethod
    def warm_up(cls, model: Any, inputs: tuple[Any, ...], exported: Any) -> None:
        # Converted but never compiled: a plugin's threads would not survive a fork.
        ov.convert_model(TorchFXPythonDecoder.from_exported_program(exported))

    def is_unsupported(self, error: Exception) -> bool:
        return bool(LACKS_OPERATOR.search(str(error)))

    def failed_while_compiling(self, error: Exception, journal: Journal) -> Failed:
        # convert_model runs the front end too.
        if journal.stage == TRANSFORM and not _succeeds(self._read):
            journal.enter(TRANSLATE)
        failed = super().failed_while_compiling(error, journal)
        # The text begins with what went wrong for lack of that operator.
        if lacking := NO_RULE.search(str(error)):
            said = Failed.because(
                "unsupported", TRANSLATE, f"{failed.failure.exception}: {lacking[0]}"
            )
            failed = Failed(
                replace(failed.failure, signature=said.failure.signature, message=str(said))
            )
        return failed

    def audited_stages(self) -> Collection[str]:
        return TRANSLATE, TRANSFORM

    def stage_at_fault(self, opinions: Opinions) -> str | None:
        if "decoder" not in self.live.variables:
            return None
        read, transformed = self._read(), self._converted()
        stage, kernels = audit.stage_at_fault(read, transformed, self._compiled, opinions)
        if not self.backend.traced:
            return stage
        if stage == TRANSLATE:
            with suppress(Exception):
                values = audit.values_by_node(read, opinions)
                opinions.find_wrong_node(self.live.variables["exported"], values)
        parts = (
            audit.transformations(read, transformed, self._converted) if stage == TRANSFORM else []
        )
        graph = OpenVinoGraph(transformed).as_text()
        subject = " ".join(
            sorted({*audit.operators_of(transformed), *self.translated_operators().values()})
        )
        parts += [audit.kernel(x, self._device(), graph, subject) for x in kernels]
        if audit.SNIPPET in kernels:
            owner = "the code generator of OpenVINO's CPU plugin"
            parts.append(Part("Snippets", "", SUBSYSTEM, subject=subject, owner=owner))
        for part in parts:
            self.journal.touched(part)
        return stage

    def translations(self, wrong: Any = None) -> Iterator[Part]:
        yield from super().translations(wrong)
        operators = (x for x in self.translated_operators() if hasattr(x, "_schema"))
        if writes := sorted(str(x) for x in operators if x._schema.is_mutable):
            subject = " ".join(writes)
            yield Part(detours.IN_PLACE, "", SUBSYSTEM, subject=subject, owner=self.translator)

    def known_parts(self) -> Collection[str]:
        translations = list(super().known_parts())
        return [*SWITCHES, *translations, *([detours.IN_PLACE] if translations else [])]

    def workaround(self, names: tuple[str, ...]) -> str:
        def define(script: Script) -> None:
            script.imports.append("import openvino as ov")
            if any(name.startswith(detours.PREFIX) for name in names):
                script.imports.append("import torch")
                script.add("# `exported` is what torch.export.export gave.")
                detours.define(script, names)
                script.add("module = ov.convert_model(exported)")
            if switched := _switched_off(names):
                device = literal(self._device())
                script.add(call("runtime = ov.compile_model", "module", device, literal(switched)))

        return excerpt(define)

    def input_shapes(self) -> list[list[int | str]]:
        shapes = (x.get_partial_shape() for x in self.live.variables["module"].inputs)
        ranked: Any = (shape if shape.rank.is_static else [] for shape in shapes)
        return [[x.get_length() if x.is_static else "" for x in shape] for shape in ranked]

    def define_trace(self, script: Script) -> None:
        script.use("openvino.frontend.pytorch.ts_decoder", "TorchScriptPythonDecoder")
        example = "inputs"
        if script.traits.keywords:
            script.imports.append("import inspect")
            example = "dict(zip(inspect.signature(model.forward).parameters, inputs)) | keywords"
            example = f"{example} if keywords else inputs"
        script.add(f"example = {example}")
        script.assign("decoder", "TorchScriptPythonDecoder(model, example_input=example)")

    def define_translate(self, script: Script, open_sizes: bool = False) -> None:
        """The front end runs inside convert_model. Only a look at its graph runs it alone."""
        script.imports.append("import openvino as ov")
        if script.artifact == "exported":
            script.use(TorchFXPythonDecoder.__module__, "TorchFXPythonDecoder")
            read = "TorchFXPythonDecoder.from_exported_program"
            script.assign("decoder", call(read, "exported", dynamic_shapes=open_sizes))

    def define_transform(self, script: Script) -> None:
        script.assign("module", self._conversion(script))

    def define_quantize(
        self,
        script: Script,
        weights_only: bool = False,
        calibration: int = 8,
        options: dict[str, Any] | None = None,
    ) -> None:
        script.imports.append("import nncf")
        if weights_only:
            script.assign(
                "module", call("nncf.compress_weights", "module.clone()", **options or {})
            )
            return
        parameters, tensors = flat_calls.define_inputs(script, NAMES)
        script.add("feeds = []", "", f"def prepared({parameters}):")
        script.add(f"    feeds.append([x.numpy(force=True).copy() for x in {tensors}])", "")
        calibrating.define(script, calibration)
        data = "nncf.Dataset(feeds)", "subset_size=len(feeds)"
        script.assign("module", call("nncf.quantize", "module.clone()", *data, **options or {}))

    def define_save(self, script: Script, compress_to_fp16: bool = True) -> None:
        script.use("pathlib", "Path")
        script.given("path", 'Path("model.xml")', self._new_path)
        script.add(call("ov.save_model", "module", "path", compress_to_fp16=compress_to_fp16))
        self.define_file(script)

    def define_file(self, script: Script) -> None:
        script.imports.append("import openvino as ov")
        script.assign("module", "ov.Core().read_model(path)")

    def define_compile(self, script: Script) -> None:
        script.add(f"config = {literal(self._properties())}")
        device = literal(self._provider())
        script.assign("runtime", call("ov.compile_model", "module", device, "config"))
        if ":" in self._provider():
            script.quote(calls.check_provider)
            with script.watched(self.checking_provider):
                script.add(call("check_provider", "runtime", literal(self._device())))

    def define_compiled(self, script: Script, is_exported: bool) -> None:
        if flat_calls.is_plain(script):
            script.add("", "def compiled(*inputs):")
            script.add("    outputs = runtime([x.numpy(force=True).copy() for x in inputs])")
            script.add("    return [torch.from_numpy(outputs[y]) for y in runtime.outputs]", "")
            return
        parameters, tensors = flat_calls.define_inputs(script, NAMES)
        restored = flat_calls.define_outputs(script, is_exported)
        script.quote(
            calls.types_beyond_numpy, calls.to_openvino, calls.from_openvino, calls.run_request
        )
        script.add("request = runtime.create_infer_request()", "", f"def compiled({parameters}):")
        script.add(f"    tensors = {tensors}")
        script.add(f"    return {restored('run_request(request, tensors)')}", "")

    def shown(self, stage: Stage, script: Script) -> str:
        if script.artifact == "exported":
            return script.artifact
        if stage.name == "trace":
            return "str(decoder.graph_element)"
        if stage.name == COMPILE:
            script.use_portable("openvino_graphs", "CompiledKernels")
            script.quote(calls.at_sizes)
            sized = f"at_sizes(module, {flat_calls.define_example(script, NAMES)})"
            static = call("lambda: ov.compile_model", sized, literal(self._provider()), "config")
            return call("CompiledKernels", "runtime", "module", static)
        script.use_portable("openvino_graphs", "OpenVinoGraph")
        if script.artifact == "module":
            return "OpenVinoGraph(module)"
        script.quote(calls.read_by_front_end)
        return "OpenVinoGraph(lambda: read_by_front_end(decoder))"

    def variable_after(self, stage: str, script: Script) -> str:
        known = {"export": "exported", "trace": "decoder", TRANSLATE: "decoder"}
        return known.get(stage, "runtime" if stage == COMPILE else "module")

    def loss_of(self, compiled: Callable[..., Any]) -> Loss | None:
        module = self.live.variables["module"]
        if "decoder" in self.live.variables and self.artifacts.keys() & {"quantize", "save"}:
            sides = module, self.artifacts[TRANSFORM].model
            return Loss(*(self._in_float(x) for x in sides)) if _is_lossy(module) else None
        if not (self.file and _is_lossy(module)):
            return None
        if _is_quantized(module):
            return Loss(compiled)
        model = self.live.variables["model"]
        return Loss(_with_half_weights(model), model)

    def _in_float(self, module: Any) -> Callable[..., Any]:
        exact = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}
        config = exact | SWITCHES["LowPrecision"] | {"INFERENCE_NUM_THREADS": self.backend.threads}
        return self.runner_with(module=module, runtime=ov.compile_model(module, "CPU", config))

    def _conversion(self, script: Script) -> str:
        is_traced = self.stages[0].name == "trace"
        line = f"ov.convert_model(decoder{', example_input=example' if is_traced else ''})"
        if not script.traits.keywords:
            return line
        script.quote(calls.without_constant_inputs)
        return f"without_constant_inputs({line})"

    def _converted(self) -> Any:
        return self.live.value_of(self._conversion(self.live))

    def _read(self) -> Any:
        return calls.without_constant_inputs(
            calls.read_by_front_end(self.live.variables["decoder"])
        )

    def _compiled(self, module: Any) -> Any:
        return ov.compile_model(module, self._provider(), self._properties())

    def _properties(self) -> dict[str, Any]:
        """By default a processor with bfloat16 would compute in that."""
        properties: dict[str, Any] = {}
        if self._device() != "NPU":
            properties["INFERENCE_PRECISION_HINT"] = "f32"
        if self._provider() == "CPU":
            properties["INFERENCE_NUM_THREADS"] = self.backend.threads
        return properties | self.backend.options | _switched_off(self.backend.disable)

    def _provider(self) -> str:
        return self.provider_for(PROVIDERS)

    def _device(self) -> str:
        """Of a list such as AUTO:GPU,CPU, the first."""
        return self._provider().rpartition(":")[2].partition(",")[0].partition("(")[0]

    def _new_path(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.journal.folder), "model.xml")


def _switched_off(names: Collection[str]) -> dict[str, str]:
    return {key: x for name in names for key, x in SWITCHES.get(name, {}).items()}


def _succeeds(work: Callable[[], Any]) -> bool:
    try:
        work()
    except Exception:
        return False
    return True


def _stored_types(module: Any) -> set[str]:
    """Those of the weights that become floats as the model is loaded."""
    converts = (x for x in module.get_ops() if x.get_type_name() == "Convert")
    sources = (x.input_value(0).get_node() for x in converts if x.get_element_type().is_real())
    return {
        x.get_element_type().get_type_name() for x in sources if x.get_type_name() == "Constant"
    }


def _is_quantized(module: Any) -> bool:
    has_narrow_weights = _stored_types(module) & {"i8", "u8", "i4", "u4", "nf4"}
    return bool(has_narrow_weights) or "FakeQuantize" in audit.operators_of(module)


def _is_lossy(module: Any) -> bool:
    return "f16" in _stored_types(module) or _is_quantized(module)


def _with_half_weights(model: Any) -> Any:
    """As save_model stores them by default."""
    model = copy.deepcopy(model)
    for x in weights_of(model).values():
        rounded = x.data.half().to(x.dtype)
        x.data.copy_(torch.where(rounded.isfinite(), rounded, x.data))
    return model
