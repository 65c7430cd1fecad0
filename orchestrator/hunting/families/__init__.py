"""The families of programs. A new one is a module with `write(draft)`, and a line here."""

from __future__ import annotations

from collections.abc import Callable
from random import Random
from typing import NamedTuple

from orchestrator.hunting.choices import Choices, Steps, Weight, evenly, mutated
from orchestrator.hunting.draft import Draft
from orchestrator.hunting.families import (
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
from orchestrator.hunting.sketch import Sketch


class Family(NamedTuple):
    write: Callable[[Draft], None]
    share: float = 1.0  # of the draws, until a hunt knows better
    exports: bool = True  # whether what it aims at is still there in an exported graph


FAMILIES = {
    "writes": Family(writes.write, 2),
    "integers": Family(integers.write, 2),
    "promotion": Family(promotion.write, 2),
    "special_values": Family(special_values.write, 2),
    "arguments": Family(arguments.write, 2),
    "edges": Family(edges.write),
    "patterns": Family(patterns.write, 2),
    "gradients": Family(gradients.write, exports=False),
    "dynamic_sizes": Family(dynamic_sizes.write, 0.5),
    "quantized": Family(quantized.write, 0.5),
    "control_flow": Family(control_flow.write, 0.25),
    "semantics": Family(semantics.write, 0.5, exports=False),
}


def draw(family: str, chance: Random, weight: Weight = evenly) -> Sketch:
    """`weight` says of a feature how much more or less often to choose it."""
    return _written(family, Choices(chance, weight))


def mutate(sketch: Sketch, chance: Random, weight: Weight = evenly) -> Sketch:
    return _written(sketch.family, Choices(chance, weight, mutated(sketch.choices, chance)))


def redraw(family: str, choices: Steps) -> Sketch:
    return _written(family, Choices(Random(0), given=choices))


def _written(family: str, choices: Choices) -> Sketch:
    draft = Draft(choices)
    FAMILIES[family].write(draft)
    return draft.sketch(family)
