"""One wrong output, as the judge found it. Plain data, which host and worker share."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

SPREAD = " spread"  # ends the aspect of a random value
FIRST_VARIED_RUN = -4  # varied runs count down from here
FIRST_KERNEL_RUN = -10  # and among them, those of a kernel: one for each family of inputs
ON_EAGER_STREAM = " on eager's random stream"  # ends the aspect of a value that was judged there


@dataclass(frozen=True)
class Address:
    """How a script reaches a value."""

    path: str = ""  # Python, as in `[0].cache["key"]`. For a model's own tensor, its name
    root: str = "output"  # or "args", "kwargs", "model", "parameter" or "buffer"
    position: int | None = None  # of an output, in the flat list that a runtime gives
    then: str = ""  # Python that follows the aspect's expression, as in `.grad`


@dataclass(frozen=True)
class Bound:
    """What a value broke. With an `index`, only that element is held to it."""

    atol: float = 0.0
    rtol: float = 0.0
    index: tuple[int, ...] | None = None
    statistic: tuple[str, float, float] | None = None  # of a random value: its name and its range


@dataclass(frozen=True)
class Rounds:
    """For what shows only as a run's calls are made over and over."""

    count: int  # that a script should make
    end: tuple[int, int]  # the run and the call with which each ends
    place: int = 0  # of the call that goes wrong
    told: str = ""


@dataclass(frozen=True)
class Mismatch:
    aspect: str
    name: str
    text: str
    run: int = 0  # negative for an input that the judge made up
    call: int = 0
    footprint: dict[str, Any] = field(default_factory=dict)  # of wrong values; else `text` says all
    address: Address = Address()
    bound: Bound | None = None
    outputs: tuple[Address, ...] = ()  # of all tensors of its call, as are `inputs`
    inputs: tuple[Address, ...] = ()
    first: tuple[complex, complex] | None = None  # wrong element: as it is, and as it should be
    rounds: Rounds | None = None
    when: str = ""  # how a kernel's input was varied, as the start of a message
