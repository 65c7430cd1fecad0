"""ExecuTorch's `quantize` stage: PT2E int8, calibrated on the case's own inputs."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from orchestrator.worker.compilers import calibrating
from orchestrator.worker.compilers.executorch import private
from orchestrator.worker.compilers.live import LiveScript
from orchestrator.worker.compilers.script import Script
from orchestrator.worker.failures import Failed
from orchestrator.worker.literals import call, literal
from orchestrator.worker.portable.accuracy_modules import CannotKeep

XNNPACK = "executorch.backends.xnnpack.quantizer.xnnpack_quantizer"
# For what no delegate claims. The kernels' library links to the runtime's, which must come first.
KERNELS = ("executorch.extension.pybindings.portable_lib", "executorch.kernels.quantized")


def define(
    script: Script,
    quantizer: str = "xnnpack",
    dynamic: bool = False,
    per_channel: bool = False,
    calibration: int = 8,
    options: dict[str, Any] | None = None,
    keep_in_float: list[str] | None = None,
) -> None:
    script.add(*(f"import {library}" for library in KERNELS))
    if quantizer == "xnnpack":
        settings = {"is_per_channel": per_channel, "is_dynamic": dynamic, **(options or {})}
        script.use(XNNPACK, "XNNPACKQuantizer", "get_symmetric_quantization_config")
        script.add(call("config = get_symmetric_quantization_config", **settings))
        chosen = "XNNPACKQuantizer().set_global(config)"
    else:
        chosen = call(script.use_own(quantizer), **(options or {}))
    script.use("torchao.quantization.pt2e.quantize_pt2e", "convert_pt2e", "prepare_pt2e")
    script.add("module = exported.module()")
    restore = []
    if script.traits.has_state:
        # Quantizing must leave nothing behind in a KV cache, and constant folding writes too.
        script.add("state = [(x, x.clone()) for x in module.buffers()]")
        restore = ["for buffer, initial in state:", "    buffer.copy_(initial)"]
    if keep_in_float:
        script.use_portable("accuracy_modules", "keep_in_float")
        chosen = call("keep_in_float", chosen, literal(keep_in_float))
    with script.watched(_reporting_unknown_modules):
        script.add(f"prepared = prepare_pt2e(module, {chosen})")
    calibrating.define(script, calibration)
    script.add(*(f"    {line}" for line in restore))
    script.assign("model", "convert_pt2e(prepared)")
    script.add(*restore, f"{script.use_name(private.DUPLICATE_QUANTIZATION)}()(model)")


@contextmanager
def _reporting_unknown_modules(script: LiveScript) -> Iterator[None]:
    try:
        yield
    except CannotKeep as error:
        raise Failed.because("infrastructure", None, str(error)) from error
