"""The built-in compilers. A new one is a module under worker/compilers, and one entry here."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Literal

from orchestrator.model.trials import Stage

START = "(start)"


@dataclass(frozen=True)
class BuiltIn:
    where: str  # its class, as module:name under worker.compilers
    stages: tuple[str, ...]  # those that run by default
    keys: tuple[str, ...] = ()  # of a backend, which only the compilers that list them take
    packages: tuple[str, ...] = ()  # that its scripts need, besides torch
    requires: tuple[str, ...] = ()  # the releases that a new pipeline asks for, besides torch
    branches: dict[str, tuple[str, ...]] = field(default_factory=dict)  # where there is a choice
    used_by: dict[str, tuple[str, ...]] = field(default_factory=dict)  # the stages that read a key
    options: dict[str, dict[str, Any]] = field(default_factory=dict)  # each stage's, with types
    hunted: tuple[tuple[Stage, ...], ...] = ()  # other lists of stages, for some of a hunt's cases
    cannot_end: tuple[str, ...] = ()  # the stages after which nothing can run
    script_imports: tuple[str, ...] = ()  # slow, and made by each of its scripts as it compiles
    joins_builds: bool = False  # it honours a backend's `shared_builds`
    no_telemetry: dict[str, str] = field(default_factory=dict)  # a package, and its variable

    @property
    def order(self) -> dict[str, tuple[str, ...]]:
        """What may come after each stage."""
        line = {stage: (after,) for stage, after in pairwise((START, *self.stages))}
        return {**line, (START, *self.stages)[-1]: (), **self.branches}


def _stages(*stages: str | Stage) -> tuple[Stage, ...]:
    return tuple(Stage(x) if isinstance(x, str) else x for x in stages)


BUILT_IN = {
    "inductor": BuiltIn(
        "inductor.compiler:Inductor",
        ("dynamo", "aot", "inductor"),
        keys=("fullgraph", "dynamic", "torch_backend"),
        used_by={"options": ("inductor", "backend")},
        script_imports=("torch._dynamo", "torch._inductor.compile_fx"),
        joins_builds=True,
    ),
    "aoti": BuiltIn(
        "inductor.aoti:AotInductor",
        ("export", "package", "load"),
        used_by={"options": ("package",)},
    ),
    "eager": BuiltIn("eager:Eager", ()),
    "tvm": BuiltIn(
        "tvm.compiler:Tvm",
        ("export", "import", "optimize", "build"),
        keys=("opt_level", "target", "passes"),
        packages=("apache-tvm", "apache-tvm-ffi"),
        requires=("apache-tvm==0.27.0.post1",),
        used_by={
            "passes": ("optimize",),
            **dict.fromkeys(("target", "opt_level", "options"), ("build", "optimize")),
        },
        branches={"import": ("optimize", "build")},
        cannot_end=("import", "optimize"),
    ),
    "executorch": BuiltIn(
        "executorch.compiler:ExecuTorch",
        ("export", "to_edge_transform_and_lower", "to_executorch", "serialize"),
        keys=("runner",),
        packages=("executorch", "torchao"),
        requires=("executorch==1.4.1",),
        branches={
            START: ("quantize", "export"),
            "quantize": ("export",),
            "export": ("run_passes", "to_edge", "to_edge_transform_and_lower"),
            "to_edge": ("partition", "run_passes", "to_executorch"),
            "run_passes": ("partition", "to_edge_transform_and_lower", "to_executorch"),
            "to_edge_transform_and_lower": ("run_passes", "to_executorch"),
            "partition": ("to_executorch",),
        },
    ),
    "onnxruntime": BuiltIn(
        "onnxruntime.compiler:OnnxRuntime",
        ("export", "translate", "rewrite", "optimize", "session"),
        keys=("provider",),
        packages=("onnx", "onnx-ir", "onnxruntime", "onnxruntime-gpu", "onnxscript"),
        requires=("onnxruntime==1.32.0", "onnxscript==0.7.2"),
        used_by=dict.fromkeys(("options", "provider"), ("session",)),
        branches={
            "translate": ("rewrite", "quantize", "optimize", "session"),
            "rewrite": ("quantize", "optimize", "session"),
            "quantize": ("optimize", "session"),
        },
        options={
            "translate": {"opset": int},
            "quantize": {"dynamic": bool, "per_channel": bool, "calibration": int, "options": dict},
            "optimize": {"level": Literal["basic", "extended", "all"]},
            "session": {"provider_options": dict},
        },
        hunted=(
            _stages("export", Stage("translate", {"opset": 23}), "rewrite", "optimize", "session"),
        ),
        cannot_end=("translate", "rewrite", "quantize", "optimize"),
        no_telemetry={"onnxruntime": "ORT_DISABLE_TELEMETRY"},
    ),
    "openvino": BuiltIn(
        "openvino.compiler:OpenVino",
        ("export", "translate", "transform", "compile"),
        keys=("provider",),
        packages=("openvino", "nncf"),
        requires=("openvino==2026.5.1",),
        used_by=dict.fromkeys(("options", "provider"), ("compile",)),
        branches={
            START: ("export", "trace"),
            "trace": ("translate",),
            "transform": ("quantize", "save", "compile"),
            "quantize": ("save", "compile"),
            "save": ("compile",),
        },
        options={
            "translate": {"open_sizes": bool},
            "quantize": {"weights_only": bool, "calibration": int, "options": dict},
            "save": {"compress_to_fp16": bool},
        },
        hunted=(
            _stages("export", Stage("translate", {"open_sizes": True}), "transform", "compile"),
        ),
        cannot_end=("trace", "translate", "transform", "quantize", "save"),
        no_telemetry={"openvino": "OPENVINO_TELEMETRY_OPTOUT"},
    ),
}
# Each is read as its package is imported, and must be "1" by then.
COMPILING = [name for name, x in BUILT_IN.items() if x.stages]
NO_TELEMETRY = {k: v for x in BUILT_IN.values() for k, v in x.no_telemetry.items()}
TELEMETRY_OFF = dict.fromkeys(NO_TELEMETRY.values(), "1")
