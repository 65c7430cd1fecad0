"""The built-in compilers. A new one is a module under worker/compilers, and one entry here."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import pairwise

START = "(start)"


@dataclass(frozen=True)
class BuiltIn:
    where: str  # its class, as module:name under worker.compilers
    stages: tuple[str, ...]  # those that run by default
    keys: tuple[str, ...] = ()  # of a backend, which no other compiler takes
    packages: tuple[str, ...] = ()  # that its scripts need, besides torch
    branches: dict[str, tuple[str, ...]] = field(default_factory=dict)  # where there is a choice
    used_by: dict[str, tuple[str, ...]] = field(default_factory=dict)  # the stages that read a key

    @property
    def order(self) -> dict[str, tuple[str, ...]]:
        """What may come after each stage."""
        line = {stage: (after,) for stage, after in pairwise((START, *self.stages))}
        return {**line, self.stages[-1]: (), **self.branches}


BUILT_IN = {
    "inductor": BuiltIn(
        "inductor.compiler:Inductor",
        ("dynamo", "aot", "inductor"),
        keys=("fullgraph", "dynamic", "torch_backend"),
        used_by={"options": ("inductor", "backend")},
    ),
    "aoti": BuiltIn(
        "inductor.aoti:AotInductor",
        ("export", "package", "load"),
        used_by={"options": ("package",)},
    ),
    "tvm": BuiltIn(
        "tvm.compiler:Tvm",
        ("export", "import", "optimize", "build"),
        keys=("opt_level", "target", "passes"),
        packages=("apache-tvm", "apache-tvm-ffi"),
        used_by={
            "passes": ("optimize",),
            **dict.fromkeys(("target", "opt_level", "options"), ("build", "optimize")),
        },
        branches={"import": ("optimize", "build")},
    ),
    "executorch": BuiltIn(
        "executorch.compiler:ExecuTorch",
        ("export", "to_edge_transform_and_lower", "to_executorch", "serialize"),
        keys=("runner",),
        packages=("executorch", "torchao"),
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
}
