"""Edit control flow: put its bodies in its place, or cut inside them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import torch

from orchestrator.worker.programs import control_flow
from orchestrator.worker.programs.cuts import Cutter, Uncuttable
from orchestrator.worker.programs.program import Body, Op, Program, Ref, mapped, rewritten

MOST_UNROLLED = 400  # operators


def inlined(cut: Cutter, op: Op) -> Program | None:
    """With the path that the last call took in the operator's place. A loop is unrolled."""
    steps = [op.bodies[number] for number in cut.flow[-1][control_flow.path_name(op)]]
    if not steps or (len(steps) > 1 and len(steps) * (len(steps[0].ops) + 1) > MOST_UNROLLED):
        return None
    carried, stacked = control_flow.carried(op), []
    ops: list[Op] = []

    def added(name: str, target: str, *args: Any) -> Ref:
        ops.append(
            Op(f"{op.name} {name}", target, args, {}, op.source, op.module, device=op.device)
        )
        return Ref(ops[-1].name)

    for step, body in enumerate(steps):
        rows = enumerate(control_flow.rows(op))
        row = [added(f"row {i} {step}", "aten.select.int", x, 0, step) for i, x in rows]
        copy = body.renamed(f" {step}").bound([*carried, *row])
        ops += copy.ops
        carried, rest = list(copy.outputs[: len(carried)]), list(copy.outputs[len(carried) :])
        stacked.append(rest)
    if op.target in control_flow.LOOPS:
        columns = enumerate(zip(*stacked, strict=True))
        rest = [added(f"stack {i}", "aten.stack.default", list(column)) for i, column in columns]
    results = {Ref(op.name, (i,)): value for i, value in enumerate([*carried, *rest])}
    return _with_values(cut.program, op, ops, results)


def bodies_alone(cut: Cutter, op: Op) -> Program | None:
    """Each of its bodies once, taken or not, on the values of the first step."""
    leaves, ops, outputs = dict(cut.program.leaves), list[Op](), list[Ref]()
    try:
        for body in op.bodies:
            copy = body.bound([cut.value_of(Ref(name), op, leaves) for name in body.parameters])
            ops += copy.ops
            own = {inner.name for inner in copy.ops}
            outputs += [x for x in copy.outputs if isinstance(x, Ref) and x.name in own]
        kept = {inner.name for inner in ops}
        ops = [inner.mapped(lambda x: cut.cut(x, kept, leaves)) for inner in ops]
    except Uncuttable:
        return None
    if not outputs:
        return None
    return replace(cut.program, leaves=leaves, ops=tuple(ops), outputs=tuple(outputs)).tidied()


def without_inner(cut: Cutter, op: Op, names: Collection[str], bypass: bool) -> Program | None:
    """Without these operators of its bodies. A leaf stands for each, or what went into it."""
    leaves = dict(cut.program.leaves)
    inner = {x.name: x for body in op.bodies for x in body.every_op}

    def stand_in(value: Any) -> Any:
        if not isinstance(value, Ref) or value.name not in names:
            return value
        found = _same_type_before(cut, value, inner, names) if bypass else None
        return found or cut.value_of(value, op, leaves)

    def cut_body(body: Body) -> Body:
        kept = [x.with_bodies(cut_body).mapped(stand_in) for x in body.ops if x.name not in names]
        return replace(body, ops=tuple(kept), outputs=mapped(body.outputs, stand_in)).pruned()

    try:
        changed = op.with_bodies(cut_body)
    except Uncuttable:
        return None
    return replace(cut.program, leaves=leaves).with_op(changed)


def without_result(cut: Cutter, op: Op, index: int) -> Program | None:
    """If the result is a carried value, the bodies see its first value at every step."""
    bodies, gone = control_flow.result_bodies(op), Ref(op.name, (index,))
    count = len(bodies[0].outputs) if bodies else 0
    if count < 2 or index >= count or any(gone in other.refs for other in cut.program.ops):
        return None

    def shorter(body: Body) -> Body:
        outputs = _without(body.outputs, index) if body in bodies else body.outputs
        return replace(body, outputs=outputs).pruned()

    changed, carried = op.with_bodies(shorter), control_flow.carried(op)
    if index < len(carried):
        changed = changed.with_bodies(lambda body: body.with_fixed(index, carried[index]))
        left = list(_without(carried, index))
        changed = replace(changed, args=(*changed.args[:-2], left, changed.args[-1]))
    moved = {Ref(op.name, (i + 1,)): Ref(op.name, (i,)) for i in range(index, count - 1)}
    outputs = tuple(ref for ref in cut.program.outputs if ref != gone) or tuple(moved)[:1]
    program = replace(cut.program, outputs=outputs or (Ref(op.name, (0,)),))
    return _with_values(program, op, [changed], moved)


def without_rows(cut: Cutter, op: Op, index: int) -> Program | None:
    """Rows that the body does not read, if others are left to count the steps."""
    rows, place = control_flow.rows(op), len(control_flow.carried(op)) + index
    if len(rows) < 2 or index >= len(rows):
        return None
    changed = op.with_bodies(lambda body: body.with_fixed(place, None))
    args = (*changed.args[:-1], list(_without(rows, index)))
    return cut.program.with_op(replace(changed, args=args))


def without_inner_argument(cut: Cutter, name: str, dropped: str) -> Program:
    def change(op: Op) -> Op:
        kwargs = {key: x for key, x in op.kwargs.items() if (op.name, key) != (name, dropped)}
        return replace(op, kwargs=kwargs)

    return replace(cut.program, ops=rewritten(cut.program.ops, change)).tidied()


def _with_values(program: Program, old: Op, new: list[Op], values: dict[Ref, Any]) -> Program:
    def changed(value: Any) -> Any:
        return values.get(value, value) if isinstance(value, Ref) else value

    ops = [x for op in program.ops for x in (new if op is old else [op.mapped(changed)])]
    outputs = (ref for ref in map(changed, program.outputs) if isinstance(ref, Ref))
    return replace(program, ops=tuple(ops), outputs=tuple(dict.fromkeys(outputs))).tidied()


def _same_type_before(
    cut: Cutter, ref: Ref, inner: dict[str, Op], removed: Collection[str]
) -> Ref | None:
    def type_of(ref: Ref) -> object:
        value = ref.within(cut.flow[0]) if ref.name in cut.flow[0] else None
        return (value.shape, value.dtype) if isinstance(value, torch.Tensor) else ref

    pending = list(dict.fromkeys(inner[ref.name].refs))
    for other in pending:
        if other.name in removed:
            pending += [x for x in dict.fromkeys(inner[other.name].refs) if x not in pending]
        elif type_of(other) == type_of(ref):
            return other
    return None


def _without(values: Sequence[Any], index: int) -> tuple[Any, ...]:
    return (*values[:index], *values[index + 1 :])
