"""Shrink tensors. Dimensions that must agree shrink together, and eager says which those are."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch

from orchestrator.worker.narrow_floats import computable, is_packed_float
from orchestrator.worker.programs import tensors
from orchestrator.worker.programs.program import Leaf, Program, leaves_of
from orchestrator.worker.reduce.search import Search

MOST_AXES_TO_CAP = 60


class Axis(NamedTuple):
    leaf: str
    number: int


class Group(NamedTuple):
    """Axes, and numbers among the operators' arguments, that stand for one size."""

    axes: tuple[Axis, ...]
    literals: tuple[tuple[str, int], ...] = ()  # an operator, and a place among its arguments

    def without(self, member: object) -> Group:
        axes = tuple(axis for axis in self.axes if axis != member)
        return Group(axes, tuple(place for place in self.literals if place != member))


def at_its_smallest(search: Search, program: Program | None) -> Program | None:
    """Default arguments, and as few ones as eager accepts. It is the end of most reductions."""
    if program and any(op.kwargs for op in program.ops):
        program = search.subject.refitted(program.with_default_arguments())
    return program and _all_ones(_capped(search, program, 1))


def collapse_dimensions(search: Search) -> None:
    """All at once, which saves a probe for each."""

    def attempts() -> Iterator[Program | None]:
        smallest = _capped(search, search.best, 1)
        yield from (_all_ones(smallest), smallest)
        yield from (_capped(search, search.best, cap) for cap in (2, 4))

    search.try_any(attempts())


def _all_ones(program: Program | None) -> Program | None:
    def ones(x: torch.Tensor) -> torch.Tensor:
        is_float = x.is_floating_point() and not (x.is_nested or is_packed_float(x.dtype))
        return torch.ones(x.shape, dtype=x.dtype) if is_float else x

    return program and program.with_leaves(x.mapped(ones) for x in program.leaves.values())


def shrink_dimensions(search: Search, done: frozenset[Axis] = frozenset()) -> None:
    while axes := [x for x in _axes(search.best) if x not in done and _size(search.best, x) > 1]:
        search.ask_ahead([partial(shrink_dimensions, done=done)])
        axis = max(axes, key=partial(_size, search.best))
        done = done.union(_shrink(search, axis) or [axis])


def _shrink(search: Search, axis: Axis) -> tuple[Axis, ...]:
    def window(start: int, length: int) -> Program | None:
        return _resized(search, search.best, axis, start, length)

    size = _size(search.best, axis)
    peak = _most_extreme(search.best.leaves[axis.leaf], axis.number)
    if not search.try_any(window(start, 1) for start in dict.fromkeys([0, peak])):
        # The shortest start that shows the bug, and then the shortest end of that.
        _least(search, axis, lambda length: window(0, length), doubling=True)
        _least(search, axis, lambda n: window(_size(search.best, axis) - n, n), doubling=False)
    now = _size(search.best, axis)
    group = _group(search, search.best, axis, now - 1) if 1 < now <= size else None
    return group.axes if group else ()


def _least(search: Search, axis: Axis, window: Any, doubling: bool) -> None:
    """Bisects between a length that lost the bug and one that has it."""
    size = _size(search.best, axis)
    if doubling:
        lengths = [2**power for power in range(1, size.bit_length()) if 2**power < size]
        # A bug in the tail of a vector loop needs the remainder that the size has now.
        with_tails = sorted({x + size % x for x in lengths} - {size, *lengths})
        search.try_any(map(window, [*lengths, *with_tails]))
        lost = max((x for x in lengths if x < _size(search.best, axis)), default=1)
    else:
        lost = 0 if size > 1 and search.try_any([window(size - 1)]) else size
    # Bugs sit at the edges of powers of two, so the first step is a single one.
    middle = lost + 1
    while lost + 1 < (size := _size(search.best, axis)):
        # All that it would ask if each lost the bug, so that idle cores can ask ahead.
        middles = [middle]
        while middles[-1] + 1 < size:
            middles.append((middles[-1] + size + 1) // 2)
        if not search.try_any(map(window, middles)):
            return
        lost = max([lost, *(x for x in middles if x < _size(search.best, axis))])
        middle = (lost + _size(search.best, axis) + 1) // 2


def _capped(search: Search, program: Program, cap: int) -> Program | None:
    """Every dimension at the least size from `cap` up that eager accepts."""
    axes = list(_axes(program))
    if len(axes) > MOST_AXES_TO_CAP:
        return None
    for axis in axes:
        lengths = (x for x in (cap, cap + 1, cap + 2, 4, 8) if cap <= x < _size(program, axis))
        program = next(
            filter(None, (_resized(search, program, axis, 0, x) for x in lengths)), program
        )
    return program


def _resized(
    search: Search, program: Program, axis: Axis, start: int, length: int
) -> Program | None:
    group = _group(search, program, axis, length) if 0 < length < _size(program, axis) else None
    return group and _applied(search, program, group, _size(program, axis), start, length)


def _group(search: Search, program: Program, axis: Axis, length: int) -> Group | None:
    """The fewest sizes that must change with this one."""
    size = _size(program, axis)

    def works(group: Group, to: int) -> bool:
        return _applied(search, program, group, size, 0, to) is not None

    groups = list(_widening_groups(program, axis))
    # At length 1 a broadcast would pass for agreement, so length 2 has the first word.
    for lengths in ([2, 1], [1]) if length == 1 and size > 2 else ([length],):
        for group in groups if lengths != [1] else sorted(groups, key=lambda x: -len(x.axes)):
            if all(works(group, to) for to in lengths):
                for place in (*group.literals, *group.axes[1:]):
                    fewer = group.without(place)
                    group = fewer if all(works(fewer, to) for to in lengths) else group
                return group
    return None


def _widening_groups(program: Program, axis: Axis) -> Iterator[Group]:
    size = _size(program, axis)
    others = [x for x in _axes(program) if x != axis]
    equal = (axis, *(x for x in others if _size(program, x) == size))
    multiples = (axis, *(x for x in others if _size(program, x) and _size(program, x) % size == 0))
    literals = tuple(
        (op.name, place)
        for op in program.ops
        for place, value in enumerate(leaves_of((op.args, op.kwargs)))
        if type(value) is int and value == size
    )
    groups = [Group((axis,)), *(Group((axis, other)) for other in equal[1:]), Group(equal)]
    groups += [Group(equal, literals), *(Group(equal, (place,)) for place in literals)]
    yield from dict.fromkeys([*groups, Group(multiples, literals)])


def _applied(
    search: Search, program: Program, group: Group, size: int, start: int, length: int
) -> Program | None:
    leaves = dict(program.leaves)
    for axis in group.axes:
        scale = _size(program, axis) // size
        narrow = partial(_narrowed, axis=axis.number, start=start * scale, length=length * scale)
        leaves[axis.leaf] = leaves[axis.leaf].mapped(narrow)
    ops = list(program.ops)
    for index, op in enumerate(ops):
        places = ((op.name, place) in group.literals for place in itertools.count())
        ops[index] = op.mapped(lambda value: length if next(places) else value)  # noqa: B023
    changed = replace(program, leaves=leaves, ops=tuple(ops))
    if fitted := search.subject.refitted(changed):
        return fitted
    # Indices must stay inside what is left.
    indices = [x for x in leaves.values() if x.first.dtype in (torch.int64, torch.int32)]
    wrapped = [leaf.mapped(lambda x: tensors.like(x.fmod(length), x)) for leaf in indices]
    return search.subject.refitted(changed.with_leaves(wrapped)) if wrapped else None


def _narrowed(x: torch.Tensor, axis: int, start: int, length: int) -> torch.Tensor:
    length = min(length, x.shape[axis])
    return tensors.like(x.narrow(axis, min(start, x.shape[axis] - length), length), x)


def _most_extreme(leaf: Leaf, axis: int) -> int:
    x = computable(leaf.values[-1]).movedim(axis, 0)
    sizes = (x.abs() if x.is_complex() else x.double().abs()).nan_to_num(torch.inf)
    return int(sizes.reshape(len(x), -1).amax(1).argmax()) if x.numel() else 0


def _axes(program: Program) -> Iterator[Axis]:
    plain = (x for x in program.leaves.values() if x.first.layout == torch.strided)
    return (Axis(leaf.name, number) for leaf in plain for number in range(leaf.first.dim()))


def _size(program: Program, axis: Axis) -> int:
    return int(max(x.shape[axis.number] for x in program.leaves[axis.leaf].values))
