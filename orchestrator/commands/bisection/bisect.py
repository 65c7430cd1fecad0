"""Find the two neighbouring releases between which a test changed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

from orchestrator.model.errors import InfrastructureError
from orchestrator.model.reports import Failure
from orchestrator.reports.text import one_line


@dataclass(frozen=True)
class Release:
    version: str
    pins: tuple[str, ...] = ()


@dataclass(frozen=True)
class Observation:
    failure: Failure | None = None
    unusable: str | None = None  # why this release says nothing about the test

    def __str__(self) -> str:
        if self.unusable:
            return one_line(f"passed over: {self.unusable}", 200)
        if self.failure:
            return one_line(f"fails: {self.failure.kind}: {self.failure.message}", 200)
        return "passes"


@dataclass(frozen=True)
class Change:
    before: Release
    after: Release
    passed_over: Sequence[Release]  # these lie between the two, and may have brought the change
    was: Observation
    now: Observation


def find_change(
    releases: Sequence[Release], observe: Callable[[Release], Observation]
) -> Change | None:
    """None if the test ends the same way on the first and the last usable release."""
    seen = cache(lambda index: observe(releases[index]))

    def first_usable(indices: Sequence[int]) -> int | None:
        return next((index for index in indices if not seen(index).unusable), None)

    low = first_usable(range(len(releases)))
    high = None if low is None else first_usable(range(len(releases) - 1, low, -1))
    if low is None or high is None:
        raise InfrastructureError("the test could be run on fewer than two of the releases")
    # The coarsest view that tells the ends apart, since wording drifts from release to release.
    view = next((view for view in VIEWS if view(seen(low)) != view(seen(high))), None)
    if view is None:
        return None
    while (middle := first_usable(_from_the_middle(low, high))) is not None:
        low, high = (middle, high) if view(seen(middle)) == view(seen(low)) else (low, middle)
    return Change(releases[low], releases[high], releases[low + 1 : high], seen(low), seen(high))


def _from_the_middle(low: int, high: int) -> list[int]:
    return sorted(range(low + 1, high), key=lambda index: abs(2 * index - low - high))


VIEWS: list[Callable[[Observation], object]] = [
    lambda seen: seen.failure is None,
    lambda seen: seen.failure and seen.failure.kind,
    lambda seen: seen.failure and seen.failure.signature,
]
