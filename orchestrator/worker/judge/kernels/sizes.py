"""Learn from the reference which sizes of a call must change together, and in which steps."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator

from orchestrator.model.kernel_inputs import NUMBER, Place, Size
from orchestrator.worker.judge.kernels.arguments import Arguments

SMALL = 16  # a large example is cut down to this first, so that each question is cheap
MOST_SUBSETS, MOST_SIZES = 128, 12
Group = tuple[Place, ...]


class SizeFinder:
    def __init__(self, arguments: Arguments, takes: Callable[[dict[Place, int]], bool]) -> None:
        self.arguments, self.given, self.takes = arguments, arguments.given, takes
        self.start = dict(self.given)

    def sizes(self) -> tuple[Size, ...]:
        """Each at the example's value. A size that a weight fixes is not among them."""
        self._cut_down()
        groups: list[Group] = []
        for place in self._axes():
            if len(groups) < MOST_SIZES and not any(place in group for group in groups):
                groups = _merged(groups, self._group_of(place))
        # An int that the reference does without may be any of the sizes that it equals.
        for place in self._spare_numbers(groups):
            alike = (x for group in groups for x in group if self.given[x] == self.given[place])
            groups = _merged(groups, tuple(alike))
        return tuple(self._size(group, groups) for group in sorted(groups))

    def _axes(self) -> Iterator[Place]:
        """Of those of size 1, only the leading axes of the main input. Others may broadcast."""
        ranks = {index: x.tensor.dim() for index, x in self.arguments.tensors.items()}
        main = max(ranks, key=ranks.__getitem__, default=None)
        for (index, axis), size in self.given.items():
            if axis != NUMBER and (size > 1 or (index == main and axis < ranks[index] - 1)):
                yield index, axis

    def _cut_down(self) -> None:
        large = {place: size for place, size in self.given.items() if size > 2 * SMALL}
        if not large:
            return
        divisor = math.gcd(*large.values(), 2 ** (min(large.values()) // SMALL).bit_length() // 2)
        tries = [{place: size // divisor for place, size in large.items()}] if divisor > 1 else []
        for size in sorted(set(large.values()), reverse=True):
            equal = [place for place in large if large[place] == size]
            tries += [dict.fromkeys(group, SMALL) for group in (equal, *zip(equal))]
        for changes in tries:
            is_smaller = all(size < self.start[place] for place, size in changes.items())
            if is_smaller and self.takes(self.start | changes):
                self.start |= changes

    def _doubles(self, group: Iterable[Place]) -> bool:
        """Doubling keeps whatever divides a size."""
        return self.takes(self.start | {place: 2 * self.start[place] for place in group})

    def _group_of(self, place: Place) -> Group:
        """The fewest places that must change with it. Empty if it cannot change."""
        group = next(filter(self._doubles, self._candidates(place)), ())
        for other in group[1:] if len(group) > 2 else ():
            fewer = tuple(x for x in group if x != other)
            group = fewer if self._doubles(fewer) else group
        return group

    def _candidates(self, place: Place) -> Iterator[Group]:
        size, others = self.given[place], [x for x in self.given if x != place]
        equal = [x for x in others if self.given[x] == size]
        subsets = (x for n in range(len(equal)) for x in itertools.combinations(equal, n))
        yield from ((place, *x) for x in (*itertools.islice(subsets, MOST_SUBSETS), equal))
        # Such as a gate and its values in one tensor, or two nibbles in a byte.
        rest = [x for x in others if self.given[x] not in (1, size)] if size > 1 else []
        yield from ((place, x) for x in rest)
        for other in dict.fromkeys(self.given[x] for x in rest):
            yield place, *equal, *(x for x in rest if self.given[x] == other)
        if rest:
            yield place, *equal, *rest

    def _spare_numbers(self, groups: list[Group]) -> list[Place]:
        taken = {place for group in groups for place in group}
        return [place for place in self.given if place[1] == NUMBER and place not in taken]

    def _size(self, group: Group, groups: list[Group]) -> Size:
        sizes = {self.given[place] for place in group}
        optional = [place for place in self._spare_numbers(groups) if self.given[place] in sizes]
        if sizes == {1}:
            # Another input may have the same batch, or be broadcast over it.
            optional = [x for x in self.given if self.given[x] == 1 and x[1] == group[0][1]]
            optional = [x for x in optional if x not in group and self._doubles((*group, x))]
        given = math.gcd(*sizes)
        return Size(group, given, given, self._step(group, given), tuple(optional))

    def _step(self, group: Group, given: int) -> int:
        """The least divisor of its size whose odd multiples the reference takes."""
        for step in (n for n in range(1, min(given, 1024) + 1) if given % n == 0):
            changes = ({x: self.given[x] * n * step // given for x in group} for n in (5, 7))
            if all(self.takes(self.start | sizes) for sizes in changes):
                return step
        return given


def _merged(groups: list[Group], new: Group) -> list[Group]:
    touching = [group for group in groups if set(group) & set(new)]
    whole = sorted({*new, *itertools.chain(*touching)}, key=lambda x: (x[1] == NUMBER, x))
    return [*(group for group in groups if group not in touching), *filter(None, [tuple(whole)])]
