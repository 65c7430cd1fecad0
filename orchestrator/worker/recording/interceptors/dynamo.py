"""Meet every function that goes to torch.compile, and every graph that goes to its backend."""

from __future__ import annotations

import importlib
import inspect
import sys
from contextlib import suppress
from types import FrameType
from typing import Any

import torch

from orchestrator.worker.recording import private

# The files through which a user's own request to compile passes.
RELAYS = tuple(
    private.TORCH + name
    for name in ("__init__.py", "compiler/__init__.py", "_dynamo/eval_frame.py", "nn/modules/")
)
_is_met = False


def intercept(eval_frame: Any) -> None:
    """Every way to compile ends here, a copy of a compiled module included."""
    original = eval_frame.OptimizeContext.__call__

    def __call__(context: Any, function: Any) -> Any:
        compiled = original(context, function)
        # A module or a class comes back here with its method.
        if not inspect.isfunction(compiled) or context.export or _is_torchs_own(sys._getframe(1)):
            return compiled
        return _recorded(context, function, compiled)

    eval_frame.OptimizeContext.__call__ = __call__


def _is_torchs_own(frame: FrameType | None) -> bool:
    """Control flow and flex_attention compile themselves, even in eager."""
    while frame and frame.f_code.co_filename.startswith((*RELAYS, __file__)):
        frame = frame.f_back
    file = frame.f_code.co_filename if frame else ""
    return file.startswith(private.TORCH) and not file.startswith(f"{private.TORCH}testing")


def _recorded(context: Any, function: Any, compiled: Any) -> Any:
    # Only now, since the judge imports parts of torch that import Dynamo.
    from orchestrator.worker.recording import program_health, recorder, sites

    global _is_met
    if not _is_met:
        _is_met = True
        with suppress(OSError):  # the host has gone
            program_health.ProgramHealth().start()
        _meet_graphs()
    site = sites.Site(private.uncompiled(function), function, private.Compiling.of(context))

    thread, pause = sites.thread, private.set_tracer

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if thread.is_eager:
            return function(*args, **kwargs)
        # Called from compiled code, it is a part of that call.
        if thread.call:
            return compiled(*args, **kwargs)
        before = pause(None)
        try:
            return recorder.record_call(site, compiled, args, kwargs)
        finally:
            pause(before)

    return private.disguise(wrapper, compiled)


def _meet_graphs() -> None:
    from orchestrator.worker.recording import compilation, reporter, sites

    output_graph, frames = torch._dynamo.output_graph.OutputGraph, torch._dynamo.convert_frame
    call_backend, compile_frame = output_graph.call_user_compiler, frames._compile
    exceeds_limit = frames.exceeds_recompile_limit

    def call_user_compiler(output: Any, module: Any, inputs: Any) -> Any:
        if output.export:
            return call_backend(output, module, inputs)
        return compilation.compile_graph(
            module, inputs, lambda: call_backend(output, module, inputs)
        )

    def _compile(code: Any, *args: Any, **kwargs: Any) -> Any:
        sites.thread.code = code
        try:
            return compile_frame(code, *args, **kwargs)
        except Exception as error:
            if private.will_be_suppressed(error):
                compilation.suppressed(error)
            raise

    def exceeds_recompile_limit(*args: Any, **kwargs: Any) -> Any:
        if (answer := exceeds_limit(*args, **kwargs))[0]:
            compilation.hit_recompile_limit()
        return answer

    def _enable(*args: Any, **kwargs: Any) -> Any:
        reporter.stop_watching_backward()
        return enable(*args, **kwargs)

    autograd = importlib.import_module("torch._dynamo.compiled_autograd")
    enable, autograd._enable = autograd._enable, _enable  # type: ignore[attr-defined]
    output_graph.call_user_compiler, frames._compile = call_user_compiler, _compile
    frames.exceeds_recompile_limit = exceeds_recompile_limit
