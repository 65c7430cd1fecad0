"""Put back all that judging changes in a process. A worker need not, since it is thrown away."""

from __future__ import annotations

import importlib
import random
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from orchestrator.model.recording import ALIAS
from orchestrator.model.trials import Backend
from orchestrator.worker.judge.precision import Precision

CONFIGS = ("torch._dynamo.config", "torch._functorch.config", "torch._inductor.config")


@contextmanager
def left_as_it_was(backend: Backend, threads: int | None) -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(range(_gpus())))
        stack.callback(random.setstate, random.getstate())
        if numpy := sys.modules.get("numpy.random"):
            stack.callback(numpy.set_state, numpy.get_state())
        # Under `-W error`, a warning of the compiler's would look like its failure.
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        # The judge decides for each call whether it needs autograd.
        stack.enter_context(torch.inference_mode(False))
        if threads:
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(threads)
        stack.callback(Precision.now().put_back)
        if _gpus() and torch.cuda.is_initialized():
            stack.callback(torch.cuda.set_device, torch.cuda.current_device())
            stack.callback(torch.cuda.empty_cache)  # of the judge's copies
        if backend.compiler in ("inductor", "aoti"):
            _keep_inductor(stack)
        _pause_capture(stack)
        yield


def _gpus() -> int:
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def _pause_capture(stack: ExitStack) -> None:
    """Under `pytest --regress`, a mismatch that a test expects must not fail it after all."""
    if ALIAS in sys.modules:
        thread = importlib.import_module(f"{ALIAS}.worker.recording.sites").thread
        stack.callback(setattr, thread, "is_paused", thread.is_paused)
        thread.is_paused = True


def _keep_inductor(stack: ExitStack) -> None:
    from orchestrator.worker.compilers.inductor import private, switches

    for config in map(importlib.import_module, CONFIGS):
        stack.callback(_restore, config, _settings(config))
    folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="regress-"))
    stack.enter_context(private.graphs_kept_in(folder))
    stack.callback(switches.switch_off, ())
    # What it compiled must not use up the recompiles of the caller's own functions.
    stack.callback(private.reset)


def _settings(config: Any) -> dict[str, Any]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of those that are deprecated
        return {name: getattr(config, name) for name in config._config}


def _restore(config: Any, before: dict[str, Any]) -> None:
    for name, value in _settings(config).items():
        if value is not before[name] and value != before[name]:
            setattr(config, name, before[name])
