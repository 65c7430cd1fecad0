"""Programs for hunts. A family aims at one kind of bug: it is a module with `write(builder)`."""

from __future__ import annotations

from collections.abc import Callable
from random import Random
from typing import NamedTuple

from orchestrator.generate.families import (
    arguments,
    control_flow,
    dynamic_sizes,
    edges,
    gradients,
    integers,
    patterns,
    promotion,
    quantized,
    semantics,
    special_values,
    writes,
)
from orchestrator.generate.families.builder import TemplateBuilder, Weight
from orchestrator.generate.features import operators_in
from orchestrator.generate.program import Program


class Family(NamedTuple):
    write: Callable[[TemplateBuilder], None]
    share: float = 1.0  # of a hunt's time
    survives_export: bool = True  # whether what it aims at is still there in an exported graph


FAMILIES = {
    "writes": Family(writes.write, 2),
    "integers": Family(integers.write, 2),
    "promotion": Family(promotion.write, 2),
    "special_values": Family(special_values.write, 2),
    "arguments": Family(arguments.write, 2),
    "edges": Family(edges.write),
    "patterns": Family(patterns.write, 2),
    "gradients": Family(gradients.write, survives_export=False),
    "dynamic_sizes": Family(dynamic_sizes.write, 0.5),
    "quantized": Family(quantized.write, 0.5),
    "control_flow": Family(control_flow.write, 0.25),
    "semantics": Family(semantics.write, 0.5, survives_export=False),
}


def draw(family: str, random: Random, weight: Weight = lambda feature: 1.0) -> Program:
    builder = TemplateBuilder(random, weight)
    FAMILIES[family].write(builder)
    builder.features.update([f"family:{family}"], *map(operators_in, builder.lines))
    return builder.program(family)
