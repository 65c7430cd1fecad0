"""Run eager in the program's own process, where there can be no fork, and leave no trace."""

from __future__ import annotations

import os
import random
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import torch

from orchestrator.worker.device_failures import is_out_of_memory
from orchestrator.worker.judge.precision import Precision
from orchestrator.worker.programs.tensors import span_length
from orchestrator.worker.recording.eager import Eager, T, Work
from orchestrator.worker.recording.sandbox import ACTS, CannotRunEager

ACTING_EVENTS = ("socket.", "subprocess.", "os.remove", "os.rename", "os.system", "shutil.")
_confined = threading.local()


class BesideProgram(Eager):
    def __init__(self) -> None:
        self.modes = _modes_of_now()

    def prepared(self) -> Any:
        """A context that gives the state before the call and the function to call, for one run."""
        raise NotImplementedError

    def context(self) -> Any:
        return self.modes()

    def apart(self, work: Work[T]) -> T:
        try:
            with self.context(), self.prepared() as (before, invoke), _without_acting():
                return work(before, invoke)
        except CannotRunEager:
            raise
        except Exception as error:
            if not is_out_of_memory(error):
                raise CannotRunEager(f"{type(error).__name__}: {error!s:.200}") from None
            if self.saves_on_host:
                raise
        # Eager keeps more for its backward pass than a compiler does.
        self.saves_on_host = True
        return self.apart(work)


def span_of(x: torch.Tensor) -> tuple[int, int]:
    """From its first element in its storage to just after its last."""
    start = int(x.storage_offset())
    return start, start + span_length(x)


def memory_of(x: torch.Tensor, span: tuple[int, int]) -> torch.Tensor:
    """Autograd knows nothing of a write to this."""
    return x.data.as_strided((span[1] - span[0],), (1,), span[0])


def is_plain(x: Any) -> bool:
    if type(x) not in (torch.Tensor, torch.nn.Parameter) or x.layout != torch.strided:
        return False
    is_special = x.is_nested or x.is_quantized or x.is_conj() or x.is_neg() or x.is_meta
    return x.numel() > 0 and not (is_special or torch._C._functorch.is_functorch_wrapped_tensor(x))


@contextmanager
def _without_acting() -> Iterator[None]:
    """Of the program's own code, only what it does through Python is seen."""
    _watch_events()
    _confined.is_on = True
    try:
        yield
    finally:
        _confined.is_on = False


@cache
def _watch_events() -> None:
    def refuse(event: str, arguments: tuple[Any, ...]) -> None:
        if getattr(_confined, "is_on", False):
            writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
            if (writes or event.startswith(ACTING_EVENTS)) and "__pycache__" not in str(arguments):
                raise CannotRunEager(ACTS)

    sys.addaudithook(refuse)


def _modes_of_now() -> Callable[[], Any]:
    """Enters the modes and the random streams of this moment, and puts back those that it found."""
    gradients, cpu = torch.is_grad_enabled(), torch.get_rng_state()
    gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    states = [torch.cuda.get_rng_state(x) for x in gpus]
    precision, python, numpy = Precision.now(), random.getstate(), sys.modules.get("numpy.random")
    drawn = numpy and numpy.get_state()
    device = torch.get_default_device()
    kinds = ("cpu", "cuda") if gpus else ("cpu",)
    casts = [(x, torch.get_autocast_dtype(x), torch.is_autocast_enabled(x)) for x in kinds]

    @contextmanager
    def context() -> Iterator[None]:
        with ExitStack() as stack:
            stack.callback(random.setstate, random.getstate())
            random.setstate(python)
            if numpy:
                stack.callback(numpy.set_state, numpy.get_state())
                numpy.set_state(drawn)
            # A run under another seed sets that on every GPU.
            stack.enter_context(torch.random.fork_rng(range(torch.cuda.device_count() * len(gpus))))
            stack.enter_context(torch.utils._python_dispatch._disable_current_modes())
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.set_grad_enabled(gradients))
            stack.enter_context(precision.applied())
            if device != torch.get_default_device():
                stack.enter_context(device)
            for cast in casts:
                stack.enter_context(torch.autocast(*cast))
            torch.set_rng_state(cpu)
            for gpu, state in zip(gpus, states, strict=True):
                torch.cuda.set_rng_state(state, gpu)
            yield

    return context
