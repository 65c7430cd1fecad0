"""The figures of a compiled model that have no noise: its size, its memory and its kernels."""

from __future__ import annotations

import itertools
import math
import re
import tempfile
import tracemalloc
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

ARTIFACTS: list[Any] = []  # what a script's stages made
LEAST_PYTHON_BYTES = 2**20  # below this, what Python allocates is the interpreter's own
VM_CALL = re.compile(r"^\s+call\s+(?!vm\.builtin\.)", re.MULTILINE)
VM_STORAGE = re.compile(r"vm\.builtin\.alloc_storage in: %vm, (\S+),")
VM_CONSTANT = re.compile(r'"ErrorContext.*?\) "|"[^"]*"|\w*\[[^\]]*\]|[^\s,]+')
KERNEL_CALL = re.compile(
    r"^\s+(?:\w+ = )?(?:cpp_fused\w*|triton_\w+\.run|extern_kernels\.\w+|torch\.ops\.[\w.]+)\(",
    re.MULTILINE,
)
# By ExecuTorch's number of the dtype.
ELEMENT_BYTES = {0: 1, 1: 1, 2: 2, 4: 8, 5: 2, 7: 8, 9: 8, 10: 16, 11: 1, 12: 1, 13: 1, 15: 2}


def figures_of(artifacts: Sequence[Any], compiled: Any, link: bool = True) -> dict[str, float]:
    """From what the stages made, in order. Without `link`, no library is built just to weigh it."""
    found: dict[str, float] = {}
    if isinstance(compiled, torch.nn.Module):
        found["bytes"] = _weights(compiled)
    for artifact in artifacts:
        if hasattr(artifact, "executorch_program"):
            found |= _planned(artifact.executorch_program)
        elif hasattr(artifact, "export_library") and hasattr(artifact, "stats"):
            found |= _virtual_machine(artifact)
        elif isinstance(artifact, list) and artifact and isinstance(artifact[0], str):
            calls = (code.partition("def call(")[2].partition("\ndef ")[0] for code in artifact)
            found["kernels"] = sum(len(KERNEL_CALL.findall(text)) for text in calls)
        elif hasattr(artifact, "figures"):
            found |= artifact.figures()
        if (size := _size(artifact, link)) is not None:
            found["bytes"] = size
    for artifact in (*artifacts, compiled):
        if isinstance(declared := getattr(artifact, "measures", None), dict):
            found |= declared
    return found


def peak_memory(run: Callable[[], Any]) -> int:
    """The most that `run` holds at once, of what torch and NumPy allocate for it."""
    profiler = torch._C._profiler
    switches = {"report_input_shapes": False, "profile_memory": True, "with_stack": False}
    settings = profiler.ProfilerConfig(
        profiler.ProfilerState.CPU,
        **switches,
        with_flops=False,
        with_modules=False,
        experimental_config=profiler._ExperimentalConfig(),
    )
    # The newer profiler starts threads and looks for GPUs.
    torch.autograd._enable_profiler_legacy(settings)
    tracemalloc.start()
    try:
        run()
    finally:
        python = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        threads = torch.autograd._disable_profiler_legacy()
    events = [x for thread in threads for x in thread if x.kind() == "memory_alloc"]
    events.sort(key=lambda event: event.start_us())
    sizes = (x.cpu_memory_usage() + x.cuda_memory_usage() for x in events)
    peak: int = max(itertools.accumulate(sizes, initial=0))
    return peak + (python if python >= LEAST_PYTHON_BYTES else 0)


def assert_figure(name: str, passes: Any, at_most: float) -> None:
    found = figures_of(ARTIFACTS, passes.function).get(name)
    if found is None and name == "memory":
        passes.run()
        passes.restore()
        found = peak_memory(passes.run)
    assert found is not None, f"the compiler gives no figure for {name}"
    assert found <= at_most, f"check {name}: {found:,.0f}, and {at_most:,.0f} are allowed"


def _weights(module: torch.nn.Module) -> int:
    loose = (y for x in module.modules() for y in vars(x).values() if torch.is_tensor(y))
    tensors = {id(x): x for x in (*module.parameters(), *module.buffers(), *loose)}
    return sum(x.numel() * x.element_size() for x in tensors.values())


def _size(artifact: Any, link: bool) -> int | None:
    if hasattr(artifact, "export_library") and link:
        with tempfile.TemporaryDirectory() as folder:
            artifact.export_library(f"{folder}/library.so")
            return Path(folder, "library.so").stat().st_size
    if hasattr(artifact, "SerializeToString"):
        return len(artifact.SerializeToString())
    data = getattr(artifact, "buffer", artifact)
    if isinstance(data, Path) and data.is_file():
        return data.stat().st_size
    return len(data) if isinstance(data, bytes | bytearray) else None


def _planned(program: Any) -> dict[str, float]:
    """Of an ExecuTorch program. What a delegate does inside is not in its plan."""
    found = {"memory": 0.0, "kernels": 0.0, "bytes_moved": 0.0}
    for plan in program.execution_plan:
        found["memory"] += sum(plan.non_const_buffer_sizes)
        steps = (x.instr_args for chain in plan.chains for x in chain.instructions)
        for step in (step for step in steps if hasattr(step, "args")):
            values = (plan.values[index].val for index in set(step.args))
            tensors = (x for x in values if hasattr(x, "sizes"))
            found["kernels"] += 1
            found["bytes_moved"] += sum(
                math.prod(x.sizes) * ELEMENT_BYTES.get(int(x.scalar_type), 4) for x in tensors
            )
    return found


def _virtual_machine(executable: Any) -> dict[str, float]:
    """Of a Relax executable. With dynamic shapes, its memory cannot be known."""
    text, found = executable.as_text(), dict[str, float]()
    found["kernels"] = len(VM_CALL.findall(text))
    pool = re.search(r"Constant pool \(# (\d+)\): \[(.*)\]\n", executable.stats())
    constants = VM_CONSTANT.findall(pool[2]) if pool else []
    named = {f"c[{index}]": value for index, value in enumerate(constants)}
    storages = (named.get(name, "") for name in VM_STORAGE.findall(text))
    sizes = [re.fullmatch(r"shapetuple\[(\d+)\]", storage) for storage in storages]
    is_planned = pool and len(constants) == int(pool[1]) and all(sizes)
    found["memory"] = sum(int(size[1]) for size in sizes if size) if is_planned else math.nan
    return found
