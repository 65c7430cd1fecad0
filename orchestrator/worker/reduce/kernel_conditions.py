"""Say what a kernel's input must be like to show its bug, from the smallest one that does."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace

from orchestrator.model.mismatch import FIRST_KERNEL_RUN
from orchestrator.worker.judge.kernels import wording
from orchestrator.worker.judge.kernels.values import CHANGES
from orchestrator.worker.reduce.kernel_search import KernelSearch

LARGEST_BLOCK, LUCKY_SIZES = 1024, 64


def condition_of(search: KernelSearch) -> str:
    """All of it was seen: each part is one whose absence made the kernel pass."""
    best = search.best
    parts = [*_of_sizes(search), *wording.traits(best, search.arguments)]
    if best.garbage_inputs:
        parts.append("the memory around its inputs is not zero")
    if best.garbage_outputs:
        parts.append("the memory that it allocates does not start as zeros")
    text = f"only when {' and '.join(parts)}" if parts else _without_a_rule(search)
    return f"in the backward pass, {text}" if best.backward else text


def _without_a_rule(search: KernelSearch) -> str:
    best = search.best
    twos = best.resized({index: 2 * size.step for index, size in enumerate(best.sizes)})
    if all(size.value == 1 for size in best.sizes) and search.passes(twos):
        return "only when a size is 1"
    if search.first_failure.run >= FIRST_KERNEL_RUN:
        return "even on inputs like its example"
    # A few values may have by chance what the example's lack.
    usual = best.near({index: min(x.given, LUCKY_SIZES) for index, x in enumerate(best.sizes)})
    for name in CHANGES if search.passes(usual) else ():
        for index in search.arguments.suited(name, search.arguments.tensors):
            if search.passes(changed := replace(usual, values=((index, name),))) is False:
                return f"on some values, as when {next(wording.traits(changed, search.arguments))}"
    return "on some inputs"


def _of_sizes(search: KernelSearch) -> Iterator[str]:
    sizes, arguments = search.best.sizes, search.arguments
    names = [wording.name_of(size, arguments) for size in sizes]
    for one, other in itertools.combinations(range(len(sizes)), 2):
        if _must_differ(search, one, other):
            yield f"{names[one]} differs from {names[other]}"
            return
    rules = {index: rule for index in range(len(sizes)) if (rule := _rule_of(search, index))}
    # A kernel that sees its input as one row has the same rule for each of its sizes.
    for rule in set(rules.values()) if len(rules) == len(sizes) > 1 else ():
        if rule.startswith("is no multiple") and all(x == rule for x in rules.values()):
            yield f"the number of elements {rule}"
            return
    if count := _too_many_elements(search):
        yield f"there are more than about {count} elements"
        return
    # A layout, or a sum, needs two elements to matter. That says nothing of the bug.
    telling = (i for i in rules if rules[i] != "is more than 1" or sizes[i].given == 1)
    yield from (f"{names[index]} {rules[index]}" for index in telling)


def _too_many_elements(search: KernelSearch) -> int | None:
    """If a large size can be traded for another, only their product matters."""
    best, places = search.best, range(len(search.best.sizes))
    largest = max(places, key=lambda i: best.sizes[i].value, default=0)
    if len(places) < 2 or (value := best.sizes[largest].value) <= LUCKY_SIZES:
        return None
    half = best.near({largest: value // 2 + 1})
    traded = (half.near({i: 2 * best.sizes[i].value}) for i in places if i != largest)
    if search.passes(half) and any(search.passes(x) is False for x in traded):
        return max(search.arguments.elements(best)) // value * (value - 1)
    return None


def _must_differ(search: KernelSearch, one: int, other: int) -> bool:
    def passes(*values: int) -> bool | None:
        return search.passes(best.resized(dict(zip((one, other), values, strict=True))))

    best = search.best
    first, second = best.sizes[one], best.sizes[other]
    if first.given != second.given or first.value == second.value:
        return False
    low, high = (count * max(first.step, second.step) for count in (3, 5))
    is_wrong = passes(low, high) is False or passes(high, low) is False
    return is_wrong and all(passes(n, n) for n in (low, high, max(first.value, second.value)))


def _rule_of(search: KernelSearch, index: int) -> str | None:
    """None if the size does not matter, or in no way that has a name."""

    def passes(value: int) -> bool | None:
        return value % size.step == 0 and search.passes(search.best.resized({index: value}))

    def fails(value: int) -> bool:
        return value % size.step != 0 or not passes(value)

    def is_no_luck() -> bool:
        """A few elements may lack the value that shows the bug, or lie alike in any layout."""
        below = search.best.resized({index: least - size.step})
        is_of_values = (search.best.values or search.best.layouts) and least <= LUCKY_SIZES
        return not is_of_values and all(search.passes(replace(below, seed=n)) for n in (5, 6))

    size = search.best.sizes[index]
    least = size.value
    beside = (least - size.step, least + size.step, 2 * least + size.step)
    is_whole = least > 2 * size.step and all(map(passes, beside))
    if is_whole and passes(2 * least) is False:
        return f"is a multiple of {least}"
    # A multiple of most blocks, and of what the example has.
    round_size = max(2 ** least.bit_length(), min(size.given, LARGEST_BLOCK), 16)
    usual = (n for n in dict.fromkeys([round_size, size.given]) if least < n <= 16 * LARGEST_BLOCK)
    if not (passing := next(filter(passes, usual), None)):
        is_bound = least > size.step and passes(least - size.step)
        return f"is more than {least - size.step}" if is_bound and is_no_luck() else None
    if least == size.step and all(passes(least * n) for n in (2, 3, 5)):
        return f"is {least}"
    for block in (n for n in range(2, passing + 1) if passing % n == 0 and least % n):
        whole = block * (least // block + 1)
        if all(passes(whole + block * n) for n in range(3)):
            if fails(whole + size.step) and fails(whole + block + size.step):
                bound = f"is more than {least - 1} and " if least > block else "is "
                return f"{bound}no multiple of {block}" if bound != "is " or block > 2 else "is odd"
            break
    powers = [2 ** (least.bit_length() + n) for n in range(3)]
    if all(map(passes, powers)) and all(fails(3 * power // 2) for power in powers[1:]):
        return "is no power of two"
    return None
