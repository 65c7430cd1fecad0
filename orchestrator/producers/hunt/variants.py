"""Other settings of a built-in compiler, under which some of a hunt's cases run."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from orchestrator.model.built_in import BUILT_IN
from orchestrator.model.trials import Backend, Stage

INDUCTOR_OPTIONS = {
    "cpp.simdlen": 256,
    "cpp.enable_tiling_heuristics": False,
    "cpp.enable_loop_tail_vec": False,
    "cpp.fallback_scatter_reduce_sum": False,
    "cpp.dynamic_threads": True,
    "unroll_reductions_threshold": 1,
    "max_fusion_size": 2,
    "aggressive_fusion": True,
    "memory_planning": True,
    "freezing": True,
}


def variants_of(backend: Backend) -> dict[str, Backend]:
    """By the line that a pipeline would need. What the pipeline sets itself stays as it is."""
    keys: list[tuple[str, Any]] = []
    options: dict[str, Any] = {}
    if backend.compiler == "inductor" and backend.dynamic is None:
        keys.append(("dynamic", True))
    if backend.compiler == "inductor" and not backend.torch_backend:
        is_cpu = backend.device == "cpu"
        options = {k: v for k, v in INDUCTOR_OPTIONS.items() if is_cpu or not k.startswith("cpp.")}
    if backend.compiler == "tvm" and backend.opt_level is None and backend.passes is None:
        keys += [("opt_level", level) for level in (0, 4)]
    found = {f"{key} = {_toml(value)}": replace(backend, **{key: value}) for key, value in keys}
    for name, value in options.items():
        if not {name, name.partition(".")[0]} & backend.options.keys():
            changed = replace(backend, options={**backend.options, name: value})
            found[f'options."{name}" = {_toml(value)}'] = changed
    built_in = BUILT_IN.get(backend.compiler)
    if built_in and backend.stages == tuple(map(Stage, built_in.stages)):
        for stages in built_in.hunted:
            found[f"stages = [{', '.join(map(_stage, stages))}]"] = replace(backend, stages=stages)
    return found


def _stage(stage: Stage) -> str:
    options = "".join(f", {name} = {_toml(value)}" for name, value in stage.options.items())
    return f'{{ name = "{stage.name}"{options} }}' if options else f'"{stage.name}"'


def _toml(value: Any) -> str:
    return str(value).lower()
