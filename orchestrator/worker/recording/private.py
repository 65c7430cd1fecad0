"""All that capturing needs of torch's insides, which may differ in another version."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils import _python_dispatch

TORCH = os.path.dirname(torch.__file__) + os.sep
CALL_METHODS = ("_wrapped_call_impl", "_call_impl")
CONFIGS = ("_dynamo.config", "_functorch.config", "_inductor.config", "fx.experimental._config")
NOT_SETTINGS = ("compile_threads", "debug_dir_root", "worker_", "trace.", "suppress_errors")
COMPILED_BACKWARD = "CompiledFunctionBackward"

set_tracer = torch._C._dynamo.eval_frame.set_eval_frame  # returns the one before
next_node_number = torch._C._autograd._get_sequence_nr


@dataclass(frozen=True)
class Compiling:
    """What the program asked of torch.compile."""

    backend: Any = None  # a name or a function. None is Inductor
    keywords: dict[str, Any] = field(default_factory=dict)
    fullgraph: bool = False
    dynamic: bool | None = None

    @property
    def replays(self) -> bool:
        """With CUDA graphs."""
        config: Any = sys.modules.get("torch._inductor.config")
        is_default = self.backend is None and bool(config and config.triton.cudagraphs)
        options = self.keywords.get("options") or {}
        return self.backend == "cudagraphs" or bool(options.get("triton.cudagraphs", is_default))

    @classmethod
    def of(cls, context: Any) -> Compiling:
        fullgraph = bool(getattr(context, "fullgraph", False) or context.error_on_graph_break)
        return cls(*_backend_of(context.callback), fullgraph, context._dynamic)


def _backend_of(backend: Any) -> tuple[Any, dict[str, Any]]:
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


def disguise(wrapper: Any, compiled: Any) -> Any:
    """Dynamo must take the wrapper for its own, and never trace it."""
    functools.update_wrapper(wrapper, compiled)
    wrapper.__wrapped__ = compiled.__wrapped__
    wrapper._torchdynamo_wrapper_id = id(wrapper)
    torch._dynamo.eval_frame.skip_code(wrapper.__code__)
    return wrapper


def untraced(function: Callable[..., Any]) -> Callable[..., Any]:
    """For what may be called below a compiled function, as a hook is by its `backward()`."""

    def paused(*args: Any, **kwargs: Any) -> Any:
        before = set_tracer(None)
        try:
            return function(*args, **kwargs)
        finally:
            set_tracer(before)

    if "torch._dynamo" in sys.modules:
        _skip_once(paused.__code__)
    return paused


@functools.cache
def _skip_once(code: Any) -> None:
    torch._dynamo.eval_frame.skip_code(code)


def uncompiled(value: Any) -> Any:
    if "torch._dynamo" in sys.modules and isinstance(value, torch._dynamo.OptimizedModule):
        return uncompiled(value._orig_mod)
    if inspect.isfunction(value):
        file = value.__code__.co_filename
        is_own = getattr(value, "_torchdynamo_wrapper_id", id(value)) == id(value)
        if is_own and hasattr(value, "get_compiler_config") and _is_wrapper_file(file):
            return uncompiled(value._torchdynamo_orig_callable)  # type: ignore[attr-defined]
        if file == f"{TORCH}_dynamo/external_utils.py" and value.__code__.co_name == "inner":
            return uncompiled(value.__wrapped__)  # type: ignore[attr-defined]
    is_call = inspect.ismethod(value) and getattr(value, "__name__", "") in CALL_METHODS
    return value.__self__ if is_call and isinstance(value.__self__, torch.nn.Module) else value


def inductor_draws_uniform() -> bool:
    """Newer releases turn `uniform_` into their own `rand`. Older ones call eager's kernel."""
    from torch._decomp.decompositions_for_rng import extra_random_decomps

    return torch.ops.aten.uniform.default in extra_random_decomps


def replays_cuda_graphs(value: Any) -> bool:
    """Whether torch.compile made this, in a mode such as reduce-overhead."""
    is_compiled = uncompiled(value) is not value and hasattr(value, "get_compiler_config")
    return is_compiled and bool((value.get_compiler_config() or {}).get("triton.cudagraphs"))


def _is_wrapper_file(file: str) -> bool:
    return file.startswith((TORCH, os.path.dirname(__file__)))


def is_tracing() -> bool:
    """In this thread. `torch.compiler.is_compiling` also holds while another one compiles."""
    return torch.compiler.is_exporting() or torch._guards.TracingContext.try_get() is not None


def is_in_transform() -> bool:
    """Of torch.func, or of forward-mode derivatives."""
    is_dual = torch.autograd.forward_ad._current_level >= 0
    return is_dual or torch._C._functorch.maybe_current_level() is not None


def ready_to_call(compiled: Any) -> Any:
    """Dynamo would do this for a backend that gives back the lazy module, if it could see that."""
    lazy = torch.fx._lazy_graph_module._LazyGraphModule
    owner = getattr(compiled, "__self__", None)
    if isinstance(owner, lazy) and compiled.__name__ == "_lazy_forward":
        lazy.force_recompile(owner)
        return owner.forward
    return compiled


def real(example: Any) -> Any:
    """Of the inputs that a backend is shown, the sizes are symbols."""
    is_symbol = isinstance(example, torch.SymInt | torch.SymFloat | torch.SymBool)
    return example.node.hint if is_symbol else example


def outside_compilation() -> Any:
    return torch._subclasses.fake_tensor.unset_fake_temporarily()


def will_be_suppressed(error: Exception) -> bool:
    """Dynamo also gives up on a frame that it does not support, and that is a graph break."""
    errors = torch._dynamo.exc
    is_break = isinstance(error, errors.Unsupported | errors.UserError | errors.SkipFrame)
    return bool(torch._dynamo.config.suppress_errors) and not is_break


def stage_of(error: BaseException) -> str:
    """At which a compiled call raised this."""
    if getattr(error, "inner_exception", None):
        return "backend"
    return "dynamo" if type(error).__module__ == "torch._dynamo.exc" else "run"


def ends_recomputation(error: BaseException) -> bool:
    """Activation checkpointing raises this through a call, once it has what it needs."""
    return type(error).__name__ == "_StopRecomputationError"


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


@contextlib.contextmanager
def unnoticed() -> Iterator[None]:
    """A program that counts or casts its operators must meet none of ours, nor save for them."""
    with (
        torch._C.DisableTorchFunction(),
        _python_dispatch._disable_current_modes(),
        torch._C._DisableFuncTorch(),
        torch._C._DisableAutocast(),
        torch.no_grad(),
    ):
        yield


def unwrapped_tensor(x: torch.Tensor) -> torch.Tensor:
    """The values beneath torch.func's wrappers, or this rank's part of a DTensor."""
    functorch = torch._C._functorch
    if functorch.is_functorch_wrapped_tensor(x):
        inner = unwrapped_tensor(functorch.get_unwrapped(x))
        return (
            inner.movedim(functorch.maybe_get_bdim(x), 0)
            if functorch.is_batchedtensor(x)
            else inner
        )
    if is_awaited(x):
        return torch.ops._c10d_functional.wait_tensor(x.elem)
    if _python_dispatch.is_traceable_wrapper_subclass(x) and not x.is_nested:
        return unwrapped_tensor(getattr(x, x.__tensor_flatten__()[0][0]))
    return x


def is_awaited(x: torch.Tensor) -> bool:
    """The result of a collective in eager, which a compiler gives as a plain tensor."""
    return type(x).__name__ == "AsyncCollectiveTensor"


def tangent_of(x: torch.Tensor) -> torch.Tensor | None:
    forward_ad = torch.autograd.forward_ad
    if forward_ad._current_level < 0 or not (x.is_floating_point() or x.is_complex()):
        return None
    tangent = forward_ad.unpack_dual(x).tangent
    return torch.zeros_like(x) if tangent is None else tangent


def at_end_of_backward(callback: Callable[[], None]) -> None:
    torch.autograd.Variable._execution_engine.queue_callback(callback)


def backward_pass_number() -> int:
    return int(torch._C._current_graph_task_id())


def backward_keeps_graph() -> bool:
    return bool(torch._C._autograd._get_current_graph_task_keep_graph())


def backward_reaches_all() -> bool:
    """False where the program named the inputs whose gradients it wants."""
    return bool(torch.autograd._is_checkpoint_valid())


def inductors_threads() -> list[threading.Thread]:
    """They build kernels or tend its progress bar, and touch nothing of the program's."""
    module = sys.modules.get("torch._inductor.async_compile")
    pool = module.AsyncCompile.pool if module else None
    named = [
        x
        for x in threading.enumerate()
        if x.name.startswith("InductorSubproc") or type(x).__name__ == "TMonitor"
    ]
    return [*named, *(pool()._threads if pool and pool.cache_info().currsize else ())]


def ends_its_frame(graph: Any) -> bool:
    """And not at a graph break."""
    return not getattr(getattr(graph, "compile_subgraph_reason", None), "graph_break", True)


def set_version(x: torch.Tensor, version: Any) -> None:
    torch._C._autograd._unsafe_set_version_counter((x,), (version,))


def has_call_hooks(module: torch.nn.Module) -> bool:
    has_own = module._forward_hooks or module._forward_pre_hooks
    return bool(has_own or torch.nn.modules.module._has_any_global_hook())


def hooks_registered() -> int:
    return int(torch.utils.hooks.RemovableHandle.next_id)


@contextlib.contextmanager
def uncounted_hooks() -> Iterator[None]:
    """Ours get negative ids, so that the program's own are numbered as they are without us."""
    handles = torch.utils.hooks.RemovableHandle
    theirs, handles.next_id = handles.next_id, getattr(handles, "next_own_id", -(2**62))
    try:
        yield
    finally:
        handles.next_own_id, handles.next_id = handles.next_id, theirs


def claim_to_be_compiling() -> None:
    torch.compiler._is_compiling_flag = True
