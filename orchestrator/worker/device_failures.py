"""Put the blame for a GPU's errors where it belongs."""

from __future__ import annotations

import re
from dataclasses import replace

import torch

from orchestrator.model.device_names import OUT_OF_MEMORY
from orchestrator.model.reports import Failure, Report
from orchestrator.worker.portable.placement import is_using_gpu

NO_ROOM = re.compile(
    r"(CUDA|HIP|XPU|MPS backend)( driver error:| error:|\]:)? out of memory"
    r"|_STATUS_\w*ALLOC\w*_FAILED|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation"
)
KERNEL_FAULT = re.compile(
    r"device-side assert triggered|an illegal (memory access|instruction) was encountered"
    r"|misaligned address|unspecified launch failure"
)


def reassigned(failure: Failure, report: Report) -> Failure:
    signature = failure.signature
    if fault := KERNEL_FAULT.search(failure.message):
        # Kernels run behind the program, so who raised the error says nothing of it. After a graph
        # break, it may be the compiler, at work on the next graph.
        signature = replace(signature, cause=fault[0])
        if failure.kind in ("compile", "infrastructure") and "run" in report.stage_seconds:
            signature = replace(signature, kind="run", stage="run")
        return replace(failure, signature=signature)
    if NO_ROOM.search(failure.message) or _ran_out_unseen():
        signature = replace(signature, kind="infrastructure", cause=OUT_OF_MEMORY)
        return replace(failure, signature=signature, message=f"{OUT_OF_MEMORY}: {failure.message}")
    return failure


def _ran_out_unseen() -> bool:
    """Whoever caught that error went on another way, such as the judge without its float64 run."""
    try:
        return is_using_gpu() and bool(torch.cuda.memory_stats().get("num_ooms"))
    except RuntimeError:  # the failure itself has ruined the CUDA context
        return False
