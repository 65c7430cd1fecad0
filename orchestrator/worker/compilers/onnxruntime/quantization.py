"""The stage `quantize`: ONNX Runtime's own int8, calibrated on the case's inputs."""

from __future__ import annotations

from typing import Any

from orchestrator.worker.compilers import calibrating, flat_calls
from orchestrator.worker.compilers.script import Script
from orchestrator.worker.literals import call

# A file that has one of these lost precision when it was made.
OPERATORS = {
    *("DequantizeLinear", "DynamicQuantizeLinear", "QuantizeLinear", "MatMulInteger"),
    *("DynamicQuantizeMatMul", "DynamicQuantizeLSTM", "MatMulNBits", "GatherBlockQuantized"),
}
# The quantizer transposes weights, and then takes the exporter's notes of their shapes for wrong.
FORGET_SHAPES = ("original = onnx.load(path)", 'original.graph.ClearField("value_info")')


def define(
    script: Script,
    dynamic: bool = False,
    per_channel: bool = False,
    calibration: int = 8,
    options: dict[str, Any] | None = None,
) -> None:
    script.imports.append("import onnx")
    script.add(*FORGET_SHAPES)
    script.add('path = path.with_name("quantized.onnx")')
    settings = {"per_channel": per_channel, "use_external_data_format": True, **(options or {})}
    if dynamic:
        script.use("onnxruntime.quantization", "quantize_dynamic")
        script.add(call("quantize_dynamic", "original", "path", **settings))
        return
    script.use("onnxruntime.quantization", "quantize_static")
    script.use("types", "SimpleNamespace")
    parameters, tensors = flat_calls.define_inputs(script, "[x.name for x in original.graph.input]")
    script.add("feeds = []", "", f"def prepared({parameters}):")
    script.add(f"    arrays = (x.numpy(force=True).copy() for x in {tensors})")
    script.add("    feeds.append(dict(zip(names, arrays)))", "")
    calibrating.define(script, calibration)
    script.add("reader = SimpleNamespace(get_next=lambda: feeds.pop() if feeds else None)")
    script.add(call("quantize_static", "original", "path", "reader", **settings))
