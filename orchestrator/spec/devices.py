"""Which devices a backend may name. A misspelt one would skip its tests, and be green."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from orchestrator.model.errors import no_such
from orchestrator.spec.problems import Problem
from orchestrator.spec.tables import Backend

TORCH_DEVICES = {
    *("cpu", "cuda", "xpu", "mps", "mtia", "hpu", "xla", "ipu", "hip", "ve", "fpga", "maia"),
    *("lazy", "meta", "vulkan", "opencl", "opengl", "mkldnn", "ideep", "privateuseone"),
}
VENDORS_DEVICES = {"npu", "mlu", "musa", "gcu", "sdaa", "supa", "neuron", "tpu", "openreg"}
WORDS_FOR_CUDA = {"gpu", "nvidia", "rocm", "amd"}
# TVM's kinds of target, and the makers in its tags, whose code does not run on the CPU.
TARGET_DEVICES = {
    **dict.fromkeys(("cuda", "nvptx", "nvidia"), "cuda"),
    **{kind: kind for kind in ("rocm", "vulkan", "opencl", "metal", "webgpu", "hexagon")},
}


def check_device(backend: Backend) -> Iterator[Problem]:
    kind = backend.device.partition(":")[0]
    if kind in WORDS_FOR_CUDA:
        yield Problem(("device",), f'no device named "{kind}". Did you mean "cuda"?')
    elif kind not in TORCH_DEVICES | VENDORS_DEVICES and not backend.required:
        text = no_such("device", kind, TORCH_DEVICES)
        yield Problem(("device",), f"{text} One that a plug-in adds needs `required = true`")
    elif backend.compiler == "tvm":
        target = _target_kind(backend.target)
        if (served := TARGET_DEVICES.get(target, "cpu")) != kind:
            text = f'the target "{target}" builds for the device "{served}", not "{backend.device}"'
            yield Problem(("device",), f"{text}. Change `target` or `device`")


def _target_kind(target: str | dict[str, Any]) -> str:
    """Of a table, its JSON, a command line such as "llvm -mcpu=…", or a tag such as "nvidia/…"."""
    if isinstance(target, dict):
        return _target_kind(str(target.get("kind") or target.get("tag", "")))
    found = re.search(r'"(?:kind|tag)"\s*:\s*"([\w-]+)', target) or re.search(r"([\w-]+)", target)
    return found[1] if found else target
