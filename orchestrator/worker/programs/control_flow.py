"""The operators that have bodies, and where their arguments stand.

    COND                 predicate, true body, false body
    WHILE_LOOP           condition, body, carried, []
    SCAN                 body, carried, rows
    MAP                  body, [], rows
    CHECKPOINT, REGION   body
    FLEX_ATTENTION       query, key, value, and the keywords score_mod and mask_mod

A loop's body takes the carried values and then one of each of the rows. It returns the carried
values and then those to stack. The result of each of these operators is a flat list.
"""

from __future__ import annotations

import math
from typing import Any

from orchestrator.worker.programs.program import Body, Op

COND = "torch.cond"
WHILE_LOOP = "torch.while_loop"
SCAN = "torch._higher_order_ops.scan.scan"
MAP = "torch._higher_order_ops.map.map"
CHECKPOINT = "torch.utils.checkpoint.checkpoint"
REGION = "torch.compiler.nested_compile_region"
FLEX_ATTENTION = "torch.nn.attention.flex_attention.flex_attention"
LOOPS = (WHILE_LOOP, SCAN, MAP)
TARGETS = (COND, *LOOPS, CHECKPOINT, REGION, FLEX_ATTENTION)
LN_2 = math.log(2)


def carried(op: Op) -> list[Any]:
    return op.args[-2] if op.target in LOOPS else []


def rows(op: Op) -> list[Any]:
    return op.args[-1] if op.target in LOOPS else []


def result_bodies(op: Op) -> list[Body]:
    """Those that have one output for each of the operator's results."""
    if op.target == FLEX_ATTENTION:
        return []
    return op.bodies[1:] if op.target == WHILE_LOOP else op.bodies


def path_name(op: Op) -> str:
    """Under this name, a flow has the body of each step that the operator took, by its number."""
    return f"{op.name} path"
