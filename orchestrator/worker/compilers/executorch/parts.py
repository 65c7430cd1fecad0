"""The parts of ExecuTorch that `disable` takes, and the lines that switch them off."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import dataclass

from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner

from orchestrator.model.blame import PASS, RULE, SUBSYSTEM, Part
from orchestrator.worker.compilers.executorch import private
from orchestrator.worker.compilers.names import require
from orchestrator.worker.compilers.places import place_of
from orchestrator.worker.compilers.script import Patch, Script

PARTITIONING = ("partition", "to_edge_transform_and_lower")
TO_EDGE = ("to_edge", "to_edge_transform_and_lower")
DELEGATE = XnnpackPartitioner.__name__


@dataclass(frozen=True)
class Switch:
    """ExecuTorch has no setting for most parts, so methods of the part's class are replaced."""

    owner: type
    breadth: int
    stages: tuple[str, ...]  # in which it works

    @property
    def part(self) -> Part:
        return Part(self.owner.__name__, place_of(self.owner), self.breadth)

    def replacements(self, script: Script) -> list[Patch]:
        script.use(self.owner.__module__, self.owner.__name__)
        if self.breadth == PASS:
            script.use_name(private.PASS_RESULT)
        return [(self.owner.__name__, *x) for x in private.REPLACEMENTS[self.breadth].items()]


@functools.cache
def switches() -> dict[str, Switch]:
    require(*private.PART_NAMES)
    found = [
        *(Switch(x, RULE, PARTITIONING) for x in private.xnnpack_rules()),
        *(Switch(x, PASS, PARTITIONING) for x in private.xnnpack_passes()),
        *(Switch(x, PASS, TO_EDGE) for x in private.edge_passes()),
        *(Switch(x, PASS, ("to_executorch",)) for x in private.final_passes()),
        Switch(XnnpackPartitioner, SUBSYSTEM, PARTITIONING),
    ]
    return {x.owner.__name__: x for x in found}


def patches(script: Script, names: Iterable[str], stage: str | None = None) -> list[Patch]:
    """Of the parts that work in this stage, or in any."""
    chosen = (switches()[name] for name in names if name in switches())
    return [x for one in chosen if stage in (*one.stages, None) for x in one.replacements(script)]
