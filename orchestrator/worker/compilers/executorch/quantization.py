"""ExecuTorch's `quantize` stage: PT2E int8, calibrated on the case's own seeded inputs."""

from __future__ import annotations

import importlib
from typing import Any

from executorch.backends.transforms.duplicate_dynamic_quant_chain import (
    DuplicateDynamicQuantChainPass,
)
from executorch.backends.xnnpack.quantizer import xnnpack_quantizer
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from orchestrator.worker.compilers.base import resolve
from orchestrator.worker.compilers.script import Script, call
from orchestrator.worker.portable.case import Case
from orchestrator.worker.portable.views import name_of

# For what no delegate claims. The kernels' library links to the runtime's, which must come first.
KERNELS = ("executorch.extension.pybindings.portable_lib", "executorch.kernels.quantized")
for library in KERNELS:
    importlib.import_module(library)


def quantize(
    module: Any,
    case: Case,
    quantizer: str,
    dynamic: bool,
    per_channel: bool,
    calibration: int,
    options: dict[str, Any] | None = None,
) -> Any:
    if quantizer == "xnnpack":
        settings = {"is_per_channel": per_channel, "is_dynamic": dynamic, **(options or {})}
        config = xnnpack_quantizer.get_symmetric_quantization_config(**settings)
        chosen = xnnpack_quantizer.XNNPACKQuantizer().set_global(config)
    else:
        chosen = resolve(quantizer)(**(options or {}))
    state = [(x, x.clone()) for x in module.buffers()]
    prepared = prepare_pt2e(module, chosen)
    for run in range(calibration):
        for inputs in case.calls(run):
            inputs.on(prepared)
        _restore(state)
    converted = convert_pt2e(prepared)
    # Its constant folding runs operators that write to buffers.
    _restore(state)
    DuplicateDynamicQuantChainPass()(converted)
    return converted


def _restore(state: list[tuple[Any, Any]]) -> None:
    """Quantizing must leave nothing behind in a KV cache."""
    for buffer, initial in state:
        buffer.copy_(initial)


def write_quantize(
    script: Script,
    quantizer: str,
    dynamic: bool,
    per_channel: bool,
    calibration: int,
    options: dict[str, Any] | None = None,
) -> None:
    if quantizer == "xnnpack":
        settings = {"is_per_channel": per_channel, "is_dynamic": dynamic, **(options or {})}
        script.use(
            xnnpack_quantizer.__name__, "XNNPACKQuantizer", "get_symmetric_quantization_config"
        )
        script.add(call("config = get_symmetric_quantization_config", **settings))
        chosen = "XNNPACKQuantizer().set_global(config)"
    else:
        chosen = call(script.use_own(quantizer), **(options or {}))
    script.use(prepare_pt2e.__module__, "convert_pt2e", "prepare_pt2e")
    script.use(DuplicateDynamicQuantChainPass.__module__, "DuplicateDynamicQuantChainPass")
    traits = script.traits
    script.add("module = exported.module()")
    script.add(*["state = [(x, x.clone()) for x in module.buffers()]"] * traits.has_state)
    script.add(f"prepared = prepare_pt2e(module, {chosen})", f"for run in range({calibration}):")
    if traits.original:
        script.add("    for call in case.calls(run):", "        call.on(prepared)")
    elif traits.sequence:
        script.add("    for call in get_calls():", "        prepared(*call)")
    else:
        script.add("    prepared(*get_inputs())")
    restore = ["for buffer, initial in state:", "    buffer.copy_(initial)"] * traits.has_state
    script.add(*(f"    {line}" for line in restore))
    script.add(*(f"import {library}" for library in KERNELS))
    script.assign("model", "convert_pt2e(prepared)")
    script.add(*restore, "DuplicateDynamicQuantChainPass()(model)")


def output_steps(module: Any) -> list[float]:
    """The scale of each output's last quantization, or 0 if it was computed in floats since."""
    if not hasattr(module, "graph"):
        return []
    (output,) = module.graph.find_nodes(op="output")
    steps = []
    for node in output.args[0]:
        while len(getattr(node, "all_input_nodes", ())) == 1 and "dequantize" not in name_of(node):
            node = node.all_input_nodes[0]
        is_quantized = hasattr(node, "target") and "dequantize_per_tensor.default" in name_of(node)
        steps.append(float(node.args[1]) if is_quantized else 0.0)
    return steps
