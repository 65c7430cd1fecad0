"""What each control flow operator computes.

torch's own functions trace their bodies at every call, which takes too long for a reducer.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, Protocol

import torch

from orchestrator.worker.programs import control_flow
from orchestrator.worker.programs.program import Body

MOST_STEPS = 5000  # a cut can make a loop endless
BAD_INDEX = re.compile("out of (bounds|range)")
Outcome = tuple[list[Any], list[int]]  # the results, and the number of each step's body


class Call(Protocol):
    def __call__(self, body: Body, /, *arguments: Any) -> list[Any]: ...


def _cond(call: Call, predicate: Any, *branches: Body) -> Outcome:
    taken = 0 if predicate else 1
    results = call(branches[taken])
    if other := _not_taken(call, branches[1 - taken]):
        _expect_alike(results, other, lambda x: (x.dtype, x.dim()))
    return results, [taken]


def _while_loop(call: Call, condition: Body, body: Body, carried: list[Any], _: Any) -> Outcome:
    for step in range(MOST_STEPS):
        if not call(condition, *carried)[0]:
            if step == 0:
                _not_taken(call, body, *carried)
            return carried, [1] * step
        before, carried = carried, call(body, *carried)
        _expect_alike(before, carried, lambda x: (x.dtype, x.shape))
    raise ValueError("the loop does not end")


def _scan(call: Call, body: Body, carried: list[Any], rows: list[Any]) -> Outcome:
    stacked = []
    for row in zip(*rows, strict=True):
        before, results = carried, call(body, *carried, *row)
        carried = results[: len(carried)]
        stacked.append(results[len(carried) :])
        _expect_alike(before, carried, lambda x: (x.dtype, x.shape))
    return [*carried, *map(torch.stack, zip(*stacked, strict=True))], [0] * len(stacked)


def _once(call: Call, body: Body, **_: Any) -> Outcome:
    return call(body), [0]


def _flex_attention(call: Call, query: Any, key: Any, value: Any, **options: Any) -> Outcome:
    from torch._higher_order_ops.flex_attention import math_attention

    def function(name: str, default: Callable[..., Any], *sample: Any) -> Callable[..., Any]:
        if name not in options:
            return default
        call(options[name], *sample)  # puts plain tensors on record, where vmap's would be
        return lambda *arguments: call(options[name], *arguments)[0]

    if query.size(1) != key.size(1) and not options.get("enable_gqa"):
        raise ValueError("the numbers of heads differ")
    if key.shape[:3] != value.shape[:3] or key.size(0) not in (1, query.size(0)):
        raise ValueError("the sizes of query, key and value do not agree")
    place = [query.new_zeros((), dtype=torch.int32)] * 4
    score = function("score_mod", lambda score, *_: score, query.new_ones(()), *place)
    mask = function("mask_mod", lambda batch, *_: batch.new_ones((), dtype=torch.bool), *place)
    scale = options.get("scale", query.size(-1) ** -0.5)
    result, log2_sums, _ = math_attention(query, key, value, score, (mask,), scale, {})
    return [result, log2_sums * control_flow.LN_2] if options.get("return_lse") else [result], []


def _not_taken(call: Call, body: Body, *arguments: Any) -> list[Any] | None:
    """Its shapes must be valid all the same. Its values need not: that may be why it is skipped."""
    try:
        return call(body, *arguments)
    except Exception as error:
        if isinstance(error, torch.linalg.LinAlgError) or BAD_INDEX.search(str(error)):
            return None
        raise


def _expect_alike(ours: list[Any], theirs: list[Any], facts: Callable[[Any], object]) -> None:
    for one, other in zip(ours, theirs, strict=True):
        if torch.is_tensor(one) and facts(one) != facts(other):
            raise TypeError(f"expected {facts(one)}, and got {facts(other)}")


SEMANTICS: dict[str, Callable[..., Outcome]] = {
    control_flow.COND: _cond,
    control_flow.WHILE_LOOP: _while_loop,
    control_flow.SCAN: _scan,
    control_flow.MAP: _scan,
    control_flow.CHECKPOINT: _once,
    control_flow.REGION: _once,
    control_flow.FLEX_ATTENTION: _flex_attention,
}
