"""The built-in compilers. A new one is a module under worker/compilers, and one entry here."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import pairwise

START = "(start)"
INDUCTOR_CODE = ("torch/_dynamo", "torch/_functorch", "torch/_decomp", "torch/_inductor")


@dataclass(frozen=True)
class BuiltIn:
    where: str  # its class, as module:name under worker.compilers
    stages: tuple[str, ...]  # those that run by default
    keys: tuple[str, ...] = ()  # of a backend, which no other compiler takes
    packages: tuple[str, ...] = ()  # that its scripts need, besides torch
    code: tuple[str, ...] = ()  # the folders of its Python, whose lines a hunt counts
    branches: dict[str, tuple[str, ...]] = field(default_factory=dict)  # where there is a choice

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
        code=INDUCTOR_CODE,
    ),
    "aoti": BuiltIn("inductor.aoti:AotInductor", ("export", "package", "load"), code=INDUCTOR_CODE),
    "tvm": BuiltIn(
        "tvm.compiler:Tvm",
        ("export", "import", "optimize", "build"),
        keys=("opt_level", "target", "passes"),
        packages=("apache-tvm", "apache-tvm-ffi"),
        code=("tvm",),
        branches={"import": ("optimize", "build")},
    ),
    "executorch": BuiltIn(
        "executorch.compiler:ExecuTorch",
        ("export", "to_edge_transform_and_lower", "to_executorch", "serialize"),
        keys=("runner",),
        packages=("executorch", "torchao"),
        code=("executorch",),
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
