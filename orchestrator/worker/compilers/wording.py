"""How a compiler words its errors, as plain data that needs neither it nor torch."""

from __future__ import annotations

from dataclasses import astuple, dataclass


@dataclass(frozen=True)
class Wording:
    """Patterns are regular expressions."""

    # What differs between two showings of one bug, and its stand-in. These are taken out first.
    incidentals: tuple[tuple[str, str], ...] = ()
    # A part of the line in which a native runtime prints why it failed.
    native_causes: tuple[str, ...] = ()
    # Attributes in which an exception holds the one that it wraps.
    wrapped_in: tuple[str, ...] = ()
    # Kernels that are named after their operators.
    kernel_names: tuple[str, ...] = ()
    # What a script prints for a `check` failure that no stage's check gave.
    fallbacks: tuple[str, ...] = ()
    # The name of a root cause's class, and the name that a script prints in its place.
    printed_as: tuple[tuple[str, str], ...] = ()

    def __add__(self, other: Wording) -> Wording:
        return Wording(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))
