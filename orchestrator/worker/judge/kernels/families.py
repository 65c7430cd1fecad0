"""The ways that kernels go wrong. A new one is a function, and a line in FAMILIES."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

from orchestrator.worker.judge.kernels import layouts, wording
from orchestrator.worker.judge.kernels.check import Checked, Verdict
from orchestrator.worker.judge.kernels.runs import USUAL_ELEMENTS, KernelRuns
from orchestrator.worker.judge.kernels.values import BOTH_SIGNS, CHANGES, NEGATIVE

MOST_TENSORS = 8  # that are varied one by one
UNEQUAL_SIZES = ((5, 7, 11, 13, 6, 9), (67, 37, 35, 19, 5, 6))  # from the last size to the first
# Each is just past a limit that kernels have: a tile, a block of threads, 16 bits.
LARGE_SIZES = (131, 1031, 8209, 66_001)
WHOLE_BLOCKS, QUICK = {131: 128, 1031: 1024}, 0.5
MOST_ELEMENTS, MOST_SECONDS = 2**21, 2.0  # that the next large size may be expected to take


def repeated_calls(runs: KernelRuns) -> None:
    runs.tried(replace(runs.base, earlier=1, same_memory=True, backward=False))
    runs.tried(replace(runs.base, earlier=3))
    if not runs.counts[Verdict.PASSES]:
        runs.caveats.append("no other values could be tried, so a constant would have passed")


def odd_sizes(runs: KernelRuns) -> None:
    base, places = runs.base, range(len(runs.base.sizes))
    for index, size in enumerate(base.sizes):
        now = size.value
        # A kernel that refuses an odd size may take one that is still off its block.
        others = (now + now // 2, 3 * now, 2 * now)
        runs.first_taken(base.near({index: n}) for n in (now + 1 + now % 2, now + 2, *others))
        runs.first_taken(base.near({index: n}) for n in (7, 6, now // 4, now // 2) if n > 1)
        runs.tried(base.near({index: 1}))
    if len(places) > 1:
        runs.tried(base.near(dict.fromkeys(places, 1)))
        for sizes in UNEQUAL_SIZES:
            unequal = base.near(dict(zip(reversed(places), sizes, strict=False)))
            if max(runs.arguments.elements(unequal)) <= 16 * USUAL_ELEMENTS:
                runs.tried(unequal)
    if runs.arguments.given and not (runs.counts[Verdict.PASSES] or runs.counts[Verdict.REFUSED]):
        runs.caveats.append("the reference takes no other sizes than the example's")


def other_layouts(runs: KernelRuns) -> None:
    base, arguments = runs.base, runs.arguments
    shapes = dict(list(arguments.shapes(arguments.sizes(base)).items())[:MOST_TENSORS])
    for name, layout in layouts.LAYOUTS.items():
        suited = [
            index
            for index, shape in shapes.items()
            if len(shape) >= layout.least_rank
            and not (arguments.tensors[index].structures and not layout.has_gradient)
            and (layout.offset or _matters(layout, shape, arguments.leaves[index]))
        ]
        groups = [[index] for index in suited]
        # A fast path may be taken only if all inputs have the same strides.
        groups += [suited] if name == layouts.TRANSPOSED and len(suited) > 1 else []
        backward = base.backward and layout.has_gradient
        for group in groups:
            runs.tried(replace(base, layouts=tuple((i, name) for i in group), backward=backward))
    for name in layouts.GRADIENT_LAYOUTS if base.backward else ():
        runs.tried(replace(base, gradient_layout=name))


def _matters(layout: layouts.Layout, shape: tuple[int, ...], example: object) -> bool:
    both = zip(shape, layout.strides(shape), layouts.as_in(example, shape), strict=True)
    return any(size > 1 and new != old for size, new, old in both)


def other_values(runs: KernelRuns) -> None:
    base, arguments = runs.base, runs.arguments
    floats = [index for index, x in arguments.tensors.items() if x.tensor.is_floating_point()]
    for name, change in CHANGES.items():
        # Beside floats, integers are ids, lengths or positions, and mean nothing below zero.
        among = floats if name == BOTH_SIGNS and floats else list(arguments.tensors)
        if not (suited := arguments.suited(name, among)):
            continue
        start = replace(base, backward=base.backward and change.has_gradient)
        together = replace(start, values=tuple((index, name) for index in suited))
        is_taken = change.is_for_all and runs.tried(together) is Verdict.PASSES
        # In a product, two changes of sign undo each other.
        alone = suited[:1] if is_taken or not change.is_for_all else suited[:MOST_TENSORS]
        for index in suited[:MOST_TENSORS] if name == NEGATIVE else alone:
            runs.tried(replace(start, values=((index, name),)))


def moved_weights(runs: KernelRuns) -> None:
    if runs.moved:
        runs.tried(replace(runs.base, moved=runs.moved))


def large_sizes(runs: KernelRuns) -> None:
    """One at a time, with the others as small as they go."""
    base = runs.base
    narrow = base.near({index: min(x.value, 2) for index, x in enumerate(base.sizes)})
    if start := runs.first_taken([narrow, base]):
        for index in range(len(base.sizes)):
            _grow(runs, start, index)


def _grow(runs: KernelRuns, last: Checked, index: int) -> None:
    start, size = last.varied, runs.base.sizes[index]
    growth = 1.0  # of the work, as a power of that of the size
    overhead = last.seconds  # of any run, which on a busy machine may be most of it
    for rung in (*LARGE_SIZES, 2 * size.given + 1):
        if rung <= (now := last.varied.sizes[index].value):
            continue
        factor = (rung / now) ** growth
        seconds = (last.seconds - overhead) * factor
        is_dear = last.most_elements * factor > MOST_ELEMENTS or seconds > MOST_SECONDS
        if is_dear and rung != LARGE_SIZES[0]:
            name = wording.name_of(size, runs.arguments)
            runs.notes.append(f"{name} was tried up to {now}, since more would take too long")
            return
        # A kernel that takes only whole blocks takes a multiple of a size that it has passed.
        whole = size.value * (math.ceil(rung / size.value) | 1)
        if not (taken := runs.first_taken(start.near({index: n}) for n in (rung, whole))):
            return
        ratio = max(taken.most_elements, 1) / max(last.most_elements, 1)
        growth = max(1.0, math.log(ratio, taken.varied.sizes[index].value / now))
        if taken.seconds > max(3 * last.seconds * max(ratio, 1), MOST_SECONDS / 8):
            # That run has compiled something.
            taken.seconds = runs.check.check(taken.varied).seconds
        last = taken
        # An example that is off the block hides what goes wrong with a last block that is full.
        if rung in WHOLE_BLOCKS and size.given % WHOLE_BLOCKS[rung] and taken.seconds < QUICK:
            runs.tried(start.near({index: WHOLE_BLOCKS[rung]}))


# A cache by pointer comes first, since it may show by chance anywhere. Their order numbers them.
FAMILIES: list[Callable[[KernelRuns], None]] = [
    repeated_calls,
    odd_sizes,
    other_values,
    other_layouts,
    moved_weights,
    large_sizes,
]
