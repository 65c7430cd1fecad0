"""The parts of ExecuTorch that `disable` takes, and the lines that switch them off."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner

from orchestrator.model.blame import PASS, RULE, SUBSYSTEM, Part
from orchestrator.worker.compilers.executorch import private
from orchestrator.worker.compilers.names import require
from orchestrator.worker.compilers.places import place_of
from orchestrator.worker.compilers.script import Script
from orchestrator.worker.literals import call, literal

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

    def replacements(self, script: Script) -> list[tuple[str, str, str]]:
        """The class, a method and its stand-in, as the script names them."""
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


@contextmanager
def switched_off(script: Script, names: Iterable[str], stage: str) -> Iterator[None]:
    """For the lines that the block adds, and no longer: a reference may be compiled next."""
    start = len(script.lines)
    yield
    chosen = [x for x in _chosen(names) if stage in x.stages]
    if not (chosen and script.lines[start:]):
        return
    script.use("unittest", "mock")
    patches = [
        call("mock.patch.object", owner, literal(method), replacement)
        for switch in chosen
        for owner, method, replacement in switch.replacements(script)
    ]
    header = ["with (", *(f"    {patch}," for patch in patches), "):"]
    body = [f"    {line}".rstrip() for line in script.lines[start:]]
    script.lines[start:] = (header if patches[1:] else [f"with {patches[0]}:"]) + body


def switch_off_permanently(script: Script, names: Iterable[str]) -> None:
    for switch in _chosen(names):
        script.add(
            *(f"{a}.{b} = {replacement}" for a, b, replacement in switch.replacements(script))
        )


def _chosen(names: Iterable[str]) -> list[Switch]:
    return [switches()[name] for name in names if name in switches()]
