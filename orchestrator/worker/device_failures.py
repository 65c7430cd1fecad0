"""Put the blame for a GPU's errors where it belongs."""

from __future__ import annotations

import re
from dataclasses import replace

import torch

from orchestrator.model.device_names import OUT_OF_MEMORY
from orchestrator.model.reports import Failure, Report, Signature
from orchestrator.worker.portable.placement import is_using_gpu

NO_ROOM = re.compile(
    r"(CUDA|HIP|XPU|MPS backend)( driver error:| error:|\]:)? out of memory"
    r"|_STATUS_\w*ALLOC\w*_FAILED|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation"
)
KERNEL_FAULT = re.compile(
    r"device-side assert triggered|an illegal (memory access|instruction) was encountered"
    r"|misaligned address|unspecified launch failure"
)
_shortages: list[str] = []
_earlier_shortages = 0  # of a caller of assert_matches


def reassigned(failure: Failure, report: Report) -> Failure:
    signature = failure.signature
    if fault := KERNEL_FAULT.search(failure.message):
        # Kernels run behind the program, so who raised the error says nothing of it. After a graph
        # break, it may be the compiler, at work on the next graph.
        signature = replace(signature, cause=fault[0])
        if failure.kind in ("compile", "infrastructure") and "run" in report.stage_seconds:
            signature = replace(signature, kind="run", stage="run")
        return replace(failure, signature=signature)
    if NO_ROOM.search(failure.message) or _times_torch_ran_out() > _earlier_shortages:
        signature = replace(signature, kind="infrastructure", cause=OUT_OF_MEMORY)
        return replace(failure, signature=signature, message=f"{OUT_OF_MEMORY}: {failure.message}")
    return failure


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or bool(NO_ROOM.search(str(error)))


def note_if_out_of_memory(error: BaseException) -> None:
    """The judge goes on after many an error, and must not pass what it left out for this one."""
    if is_out_of_memory(error):
        _shortages.append(f"{error!s:.300}")


def begin_judging() -> None:
    global _earlier_shortages
    _shortages.clear()
    _earlier_shortages = _times_torch_ran_out()


def settle(report: Report) -> None:
    """Once the judge is done."""
    if _shortages and not (report.failure and KERNEL_FAULT.search(report.failure.message)):
        signature = Signature("infrastructure", "run", OUT_OF_MEMORY)
        report.failure = Failure(signature, f"{OUT_OF_MEMORY}: {_shortages[0]}")
    elif report.failure:
        report.failure = reassigned(report.failure, report)


def _times_torch_ran_out() -> int:
    """Whoever caught that error went on another way, such as the judge without its float64 run."""
    try:
        return int(is_using_gpu() and torch.cuda.memory_stats().get("num_ooms", 0))
    except RuntimeError:  # the failure itself has ruined the CUDA context
        return 0
