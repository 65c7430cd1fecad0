"""Keep CUDA out of the processes that fork, and open it in those that run a test.

A fork cannot use CUDA once its parent has initialised the driver. Tracing does that wherever torch
sees a GPU, even for a model on the CPU.
"""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from orchestrator.model.device_names import is_cpu
from orchestrator.model.trials import Backend
from orchestrator.worker.failures import CannotRun, Failed

VISIBLE = "CUDA_VISIBLE_DEVICES"
HIDDEN = "CUDA is hidden from this process"
_is_spoilt = False


def count_gpus_without_driver() -> None:
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"


def hide_gpus() -> None:
    """From torch alone, here and in all forks, so that work for the CPU takes no room on a GPU."""
    import torch

    if torch.cuda.is_available():
        torch.cuda.is_available = lambda: False
        torch.cuda.device_count = lambda: 0
        torch.cuda._lazy_init = _want_gpu


def _want_gpu() -> NoReturn:
    # As on a machine with no GPU. Inductor asks for one to see if it is there, and catches this.
    raise RuntimeError(f"{HIDDEN}, which forks or was forked")


def missed_gpu(*errors: str) -> bool:
    """Whether these texts tell of something that failed only because the GPUs are hidden."""
    return any(HIDDEN in text for text in errors)


@contextmanager
def driver_blindfolded() -> Iterator[None]:
    """For native code, which asks the driver itself."""
    before, os.environ[VISIBLE] = os.environ.get(VISIBLE), ""
    try:
        yield
    finally:
        os.environ.pop(VISIBLE, None)
        if before is not None:
            os.environ[VISIBLE] = before


def cuda_is_initialised() -> bool:
    """By torch or by any other library."""
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        return True
    try:
        driver = ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
    except OSError:
        return False
    # Until cuInit has succeeded, this call fails, and changes nothing.
    return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0)


def spoil_forks() -> None:
    """A case broke off here where it asked for CUDA, so a fork could not load it again."""
    global _is_spoilt
    _is_spoilt = True


def is_tainted() -> bool:
    """Whether forks must start afresh."""
    return _is_spoilt or cuda_is_initialised()


def forks_can_use_gpu() -> bool:
    import torch

    return torch.cuda._lazy_init is not _want_gpu and not cuda_is_initialised()


def open_device(backend: Backend) -> None:
    """Before the case loads: its seeds then reach the device, and its `.cuda()` means this one."""
    import torch

    if is_cpu(backend.device):
        return
    kind, _, index = backend.device.partition(":")
    module: Any = getattr(torch, kind, None)
    if not hasattr(module, "device_count") or module.device_count() <= int(index or 0):
        reason = f'there is no device "{backend.device}" for torch {torch.__version__} here'
        if backend.required:
            raise Failed.because("infrastructure", None, f"{reason}, and the backend requires it")
        raise CannotRun(reason)
    if index and hasattr(module, "set_device"):
        module.set_device(int(index))
    # A device that is full or broken says so here, where no case or compiler takes the blame.
    torch.ones(1, device=backend.device).cpu()
