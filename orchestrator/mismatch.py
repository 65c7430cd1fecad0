"""One wrong output, as the judge found it. Plain data, which host and worker share."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Mismatch:
    aspect: str
    name: str
    text: str
    run: int = 0
    call: int = 0
    footprint: dict[str, Any] = field(default_factory=dict)  # of wrong values; else `text` says all
    bounds: tuple[float, float] | None = None  # the atol and rtol that a wrong value broke
