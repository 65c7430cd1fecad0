"""All that capturing needs of Dynamo's insides, which may differ in another version of torch."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any

import torch
from torch.utils import _python_dispatch

TORCH = os.path.dirname(torch.__file__) + os.sep
# The files through which a user's own request to compile passes.
RELAYS = tuple(
    TORCH + name
    for name in ("__init__.py", "compiler/__init__.py", "_dynamo/eval_frame.py", "nn/modules/")
)
DYNAMOS_OWN = (
    *(TORCH + name for name in ("_dynamo/", "_utils_internal.py", "nn/modules/module.py")),
    contextlib.__file__,
)
CALL_METHODS = ("_wrapped_call_impl", "_call_impl")
CONFIGS = ("_dynamo.config", "_functorch.config", "_inductor.config", "fx.experimental._config")
NOT_SETTINGS = ("compile_threads", "debug_dir_root", "worker_", "trace.")
Wrap = Callable[[Any, Any, Any], Any]  # given Dynamo's context, the function, and it compiled


def intercept(eval_frame: Any, wrap: Wrap) -> None:
    """Every way to compile ends here, a copy of a compiled module included."""
    original = eval_frame.OptimizeContext.__call__

    def __call__(context: Any, function: Any) -> Any:
        compiled = original(context, function)
        # A module or a class comes back here with its method.
        if not inspect.isfunction(compiled) or context.export or _is_torchs_own(sys._getframe(1)):
            return compiled
        return wrap(context, function, compiled)

    eval_frame.OptimizeContext.__call__ = __call__


def _is_torchs_own(frame: FrameType | None) -> bool:
    """Control flow and flex_attention compile themselves, even in eager."""
    while frame and frame.f_code.co_filename.startswith((*RELAYS, __file__)):
        frame = frame.f_back
    file = frame.f_code.co_filename if frame else ""
    return file.startswith(TORCH) and not file.startswith(f"{TORCH}testing")


def disguise(wrapper: Any, compiled: Any) -> Any:
    """Dynamo must take the wrapper for its own, and never trace it."""
    functools.update_wrapper(wrapper, compiled)
    wrapper.__wrapped__ = compiled.__wrapped__
    wrapper._torchdynamo_wrapper_id = id(wrapper)
    torch._dynamo.eval_frame.skip_code(wrapper.__code__)
    return wrapper


def uncompiled(value: Any) -> Any:
    if isinstance(value, torch._dynamo.OptimizedModule):
        return uncompiled(value._orig_mod)
    if inspect.isfunction(value):
        file = value.__code__.co_filename
        is_own = getattr(value, "_torchdynamo_wrapper_id", id(value)) == id(value)
        if is_own and hasattr(value, "get_compiler_config") and _is_wrapper_file(file):
            return uncompiled(value._torchdynamo_orig_callable)  # type: ignore[attr-defined]
        if file == f"{TORCH}_dynamo/external_utils.py" and value.__code__.co_name == "inner":
            return uncompiled(value.__wrapped__)  # type: ignore[attr-defined]
    is_call = inspect.ismethod(value) and value.__name__ in CALL_METHODS
    return value.__self__ if is_call and isinstance(value.__self__, torch.nn.Module) else value


def _is_wrapper_file(file: str) -> bool:
    return file.startswith((TORCH, os.path.dirname(__file__)))


def on_each_compile(callback: Callable[..., None]) -> None:
    """To be said again before each call, since a reset forgets it."""
    handler = torch._dynamo.callback_handler
    if callback not in handler.start_callbacks:
        handler.register_start_callback(callback)


def has_run_nothing(since: CodeType) -> bool:
    """Whether Dynamo is at the first frame of the call that `since` made."""
    frame: FrameType | None = sys._getframe(2)
    while frame and frame.f_code is not since:
        file = frame.f_code.co_filename
        if not file.startswith(DYNAMOS_OWN) or file.endswith("external_utils.py"):
            return False
        frame = frame.f_back
    return frame is not None


def graphs_so_far() -> int:
    return int(torch._dynamo.utils.counters.get("stats", {}).get("unique_graphs", 0))


def compile_settings(context: Any) -> tuple[Any, dict[str, Any]]:
    """The backend as a name or a function, None for Inductor, and the keywords that it gets."""
    backend = context.callback
    while hasattr(backend, "_torchdynamo_orig_backend"):
        backend = backend._torchdynamo_orig_backend
    if isinstance(backend, torch._TorchCompileInductorWrapper):
        return None, {"options": dict(backend.config)}
    keywords = {}
    if isinstance(backend, torch._TorchCompileWrapper):
        backend, keywords = backend.compiler_fn, dict(backend.kwargs)
    for name, known in torch._dynamo.backends.registry._COMPILER_FNS.items():
        home = getattr(getattr(known, "func", known), "__module__", None) or ""
        if known is backend and home.startswith("torch."):
            return None if name == "inductor" else name, keywords
    return backend, keywords


def is_fullgraph(context: Any) -> bool:
    return bool(getattr(context, "fullgraph", False) or context.error_on_graph_break)


def dynamic_of(context: Any) -> bool | None:
    return context._dynamic


def changed_settings() -> Iterator[tuple[str, str, Any]]:
    """Each module, name and value."""
    for module in (f"torch.{name}" for name in CONFIGS):
        config: Any = sys.modules.get(module)
        for name, entry in config._config.items() if config else ():
            is_read = not (name.startswith(NOT_SETTINGS) or getattr(entry, "deprecated", False))
            if is_read and not getattr(entry, "alias", None):
                value = getattr(config, name)
                if type(value) is not type(entry.default) or value != entry.default:
                    yield module, name, value


def ends_recomputation(error: BaseException) -> bool:
    """Activation checkpointing raises this through a call, once it has what it needs."""
    return type(error).__name__ == "_StopRecomputationError"


def described(error: BaseException) -> dict[str, str]:
    """The kind and stage of what a compiled call raised, and its root cause."""
    is_dynamos = isinstance(error, torch._dynamo.exc.TorchDynamoException)
    root = getattr(error, "inner_exception", None)
    stage = "backend" if root else "dynamo" if is_dynamos else "run"
    root = root or error
    first_line = str(root).strip().partition("\n")[0]
    message = f"{type(root).__name__}: {first_line:.1000}".removesuffix(": ")
    return {"kind": "run" if stage == "run" else "compile", "stage": stage, "message": message}


@contextlib.contextmanager
def without_modes() -> Iterator[None]:
    """So that a program which counts its operators sees none of the recorder's."""
    with _python_dispatch._disable_current_modes():
        yield
