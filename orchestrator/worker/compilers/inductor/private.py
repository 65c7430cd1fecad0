"""All that is private to Dynamo and Inductor, and so may differ in another version of torch."""

from __future__ import annotations

import os
import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch._dynamo import exc

from orchestrator.worker.compilers.names import require
from orchestrator.worker.compilers.script import Script

GRAPH_CACHES = (
    "torch._inductor.codecache:FxGraphCache",
    "torch._functorch._aot_autograd.autograd_cache:AOTAutogradCache",
)
# Those of portable/stage_recorder.py are among them: a bundle carries that file alone.
NAMES = (
    "torch._dynamo:maybe_mark_dynamic",
    "torch._dynamo:lookup_backend",
    "torch._dynamo:config.automatic_dynamic_local_pgo",
    "torch._dynamo:config.fail_on_recompile_limit_hit",
    "torch._dynamo:config.suppress_errors",
    "torch._dynamo.backends.common:aot_autograd",
    "torch._dynamo.backends.debugging:boxed_nop",
    "torch._dynamo.utils:counters",
    *(f"{cache}._get_tmp_dir" for cache in GRAPH_CACHES),
    "torch._functorch.config:enable_remote_autograd_cache",
    "torch._inductor:config.fx_graph_remote_cache",
    "torch._inductor:config.triton.cudagraphs",
    "torch._inductor.compile_fx:compile_fx",
    "torch._inductor.compile_fx:compile_fx_inner",
    "torch._inductor.compile_fx:_recursive_joint_graph_passes",
    "torch._inductor.exc:OperatorIssue",
    "torch._inductor.graph:GraphLowering.save_output_code",
)
# Where Dynamo would fall back to eager in silence, it must say so.
NO_FALLBACK = (
    "torch._dynamo.config.suppress_errors = False",
    "torch._dynamo.config.fail_on_recompile_limit_hit = True",
)
COMPILED_GRAPHS = 'torch._dynamo.utils.counters["stats"]["unique_graphs"]'
MARK_DYNAMIC = "torch._dynamo.maybe_mark_dynamic"
PACKAGE = "torch._inductor.aoti_compile_and_package"
LOAD_PACKAGE = "torch._inductor.aoti_load_package"
MOST_COMPILE_THREADS = 8
SWITCHES = ("TORCHDYNAMO_DISABLE", "TORCH_COMPILE_DISABLE")

DynamoError, RecompileLimit = exc.TorchDynamoException, exc.FailOnRecompileLimitHit
NOT_ERRORS = (exc.RestartAnalysis, exc.SkipFrame)
reset = torch._dynamo.reset


def compile_in_this_process(threads: int = 1) -> None:
    """A pool of compile processes does not survive a fork. C++ kernels need only threads."""
    require("torch._inductor:config.compile_threads")
    torch._inductor.config.compile_threads = min(threads, MOST_COMPILE_THREADS)


def keep_graphs_in(folder: str) -> None:
    """Another test's graph would skip the very stages under test, and could carry a planted bug.

    Kernels and the precompiled header go by their own text, and stay shared.
    """
    for cache in GRAPH_CACHES:
        pkgutil.resolve_name(cache)._get_tmp_dir = staticmethod(lambda: folder)
    torch._dynamo.config.automatic_dynamic_local_pgo = False
    torch._functorch.config.enable_remote_autograd_cache = False
    torch._inductor.config.fx_graph_remote_cache = False


@contextmanager
def graphs_kept_in(folder: str) -> Iterator[None]:
    before = {
        cache: vars(cache)["_get_tmp_dir"] for cache in map(pkgutil.resolve_name, GRAPH_CACHES)
    }
    keep_graphs_in(folder)
    try:
        yield
    finally:
        for cache, method in before.items():
            cache._get_tmp_dir = method


def write_own_cache(script: Script) -> None:
    script.imports.append("import tempfile")
    folders = " = ".join(f"{script.use_name(cache)}._get_tmp_dir" for cache in GRAPH_CACHES)
    script.add("cache = tempfile.TemporaryDirectory()  # no graphs from earlier runs")
    script.add(f"{folders} = lambda: cache.name")


def known_options() -> dict[str, Any]:
    return torch._inductor.config._config


def relu_bug(device: str) -> str:
    """The setting that plants Inductor's own bug."""
    name = f"config.{'cpp' if device == 'cpu' else 'triton'}.inject_relu_bug_TESTING_ONLY"
    require(f"torch._inductor:{name}")
    return f"torch._inductor.{name}"


def uses_cuda_graphs() -> bool:
    return bool(torch._inductor.config.triton.cudagraphs)


def freezes() -> bool:
    return bool(getattr(torch._inductor.config, "freezing", True))


def suppresses_errors() -> bool:
    return bool(torch._dynamo.config.suppress_errors)


def lacks_operator(cause: BaseException) -> bool:
    kinds = (NotImplementedError, torch._inductor.exc.OperatorIssue)
    return isinstance(cause, kinds) and "Lowering" not in type(cause).__name__


def why_disabled() -> str | None:
    for name in SWITCHES:
        if os.environ.get(name) == "1":
            return f"{name}=1 disables torch.compile"
    return "torch._dynamo.config.disable is set" if torch._dynamo.config.disable else None


def why_nothing_was_compiled() -> str:
    counters = torch._dynamo.utils.counters
    for reason in (*counters["graph_break"], *counters["unimplemented"]):
        return f"Dynamo gave up: {reason.strip().splitlines()[0]}"
    return "Dynamo captured no operator. The model has none, or the compiler is disabled for it"


LATE_IMPORTS = tuple(
    f"torch._inductor.{name}"
    for name in (
        *("compile_fx", "codegen.triton", "codegen.cuda_combined_scheduling", "async_compile"),
        *("runtime.triton_heuristics", "fx_passes.fuse_attention", "fx_passes.pad_mm"),
    )
)
