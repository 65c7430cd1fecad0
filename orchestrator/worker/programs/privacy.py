"""Which values of a candidate may be the user's own data, and what can stand in for them."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import torch

from orchestrator.model.plain_values import is_plain_value, with_one_digit
from orchestrator.worker.programs import tensors
from orchestrator.worker.programs.program import Leaf, Op, Program, leaves_of

HANDFUL = 8
SOME_TEXT = "text"
# torch's marks for "to the end" in a slice, and its like.
LIMITS = {2**bits - less for bits in (15, 16, 31, 32, 63) for less in (0, 1)}


@dataclass(frozen=True)
class Privacy:
    """A case that reads no data has only values that its own code made, and hides none."""

    reads_data: bool = False
    literals: Collection[object] = frozenset()  # those of the case's code

    def is_data(self, value: Any) -> bool:
        """Of a string or a number. A string may also have come from an environment variable."""
        if isinstance(value, str):
            return not (is_plain_value(value) or value in self.literals or value == SOME_TEXT)
        if not (self.reads_data and isinstance(value, int | float)):
            return False
        return not (is_plain_value(value) or abs(value) in self.literals or abs(value) in LIMITS)

    def public(self, value: Any) -> Any:
        """The string or number itself, or else one that stands in for it."""
        if not self.is_data(value):
            return value
        return SOME_TEXT if isinstance(value, str) else type(value)(with_one_digit(value))

    def public_items(self, values: Iterable[Any]) -> list[Any]:
        """Of a list. Its whole numbers are no sizes, as those of a tuple are, but may be ids."""

        def is_id(value: Any) -> bool:
            return self.reads_data and type(value) is int and abs(value) not in self.literals

        return [tensors.within_one_digit(x) if is_id(x) else x for x in values]

    def holds_data(self, x: torch.Tensor) -> bool:
        return self.reads_data and not _has_plain_storage(x)

    def leaf_has_data(self, leaf: Leaf) -> bool:
        return not leaf.is_drawn and any(map(self.holds_data, leaf.values))

    def arguments_with_data(self, op: Op) -> list[Any]:
        """A built-in operator's strings are modes and equations, and its lists are shapes."""
        if not self.reads_data:
            return []
        given = [*op.args, *op.kwargs.values()]
        if op.is_custom:
            return list(filter(self.is_data, leaves_of(given)))
        numbers = (x for x in given if isinstance(x, int))
        floats = (x for x in leaves_of(given) if isinstance(x, float))
        return list(filter(self.is_data, [*numbers, *floats]))

    def quotes_data(self, program: Program) -> bool:
        return any(map(self.arguments_with_data, program.every_op))


def is_plain(x: torch.Tensor) -> bool:
    """One of the reducer's own patterns, or a handful of one-digit numbers, NaN and infinities."""
    if not tensors.is_dense(x):
        return False
    x = x.detach()
    if tensors.grade(x) <= tensors.COUNTING or tensors.are_equal(x, tensors.small_whole_numbers(x)):
        return True
    if x.is_complex() or x.numel() > HANDFUL:
        return False
    return tensors.has_digits(x, 1)


def _has_plain_storage(x: torch.Tensor) -> bool:
    """torch.save writes a view's whole storage, and `as_strided` in a script spells its gaps."""
    if not tensors.is_dense(x):
        return False
    x = x.detach()
    whole = x.as_strided((x.untyped_storage().nbytes() // x.element_size(),), (1,), 0)
    once = x[tuple(slice(None) if stride else slice(1) for stride in x.stride())]
    has_empty_gaps = int((whole != 0).sum()) <= int((once != 0).sum())
    return is_plain(whole) or (has_empty_gaps and is_plain(once))
