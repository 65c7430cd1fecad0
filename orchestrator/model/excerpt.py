"""Shorten a log around its error lines. Standard library only."""

from __future__ import annotations

import re

GAP = "[...]"
ERROR = re.compile(
    r"\b(?:[Ee]rror|ERROR|[Ff]atal|FATAL)(?: \w+)?:|Check failed|undefined (?:reference|symbol)"
    r"|\w(?:Error|Exception):|^[\w.]+(?:Error|Exception)$|Assertion .{0,200}failed|^E \d"
)
LONGEST_LINE, LONGEST_ERROR = 300, 1000
AFTER_ERROR = 2  # a C++ compiler quotes the source line, and marks the place


def excerpt(text: str, room: int, room_for_errors: int = 0) -> str:
    """At most `room` characters, unless the error lines alone need up to `room_for_errors`."""
    if len(text) <= room:
        return text
    lines = text.split("\n")
    most = max(room, room_for_errors)
    errors: dict[int, str] = {}
    for line, number in _first_places(lines).items():
        if found := ERROR.search(line):
            errors[number] = _around(line, found.start(), min(LONGEST_ERROR, most // 2))
    kept: dict[int, str] = {}
    used = len(GAP)

    def keep(number: int, limit: int) -> bool:
        nonlocal used
        if number in kept or not 0 <= number < len(lines):
            return True
        line = errors.get(number) or _around(lines[number], 0, min(LONGEST_LINE, room // 3))
        gaps = 1 - (number - 1 in kept) - (number + 1 in kept)
        cost = len(line) + 1 + gaps * (len(GAP) + 1)
        if used + cost > limit:
            return False
        kept[number], used = line, used + cost
        return True

    # A compiler's first error is the cause of the others, and Python's last one is the verdict.
    numbers = list(errors)
    for number in (*numbers[:1], *numbers[-1:], *numbers):
        keep(number, most)
    quoted = [number + step for step in range(1, AFTER_ERROR + 1) for number in kept]
    for number in (len(lines) - 1, *quoted):
        keep(number, room)
    for step in range(len(lines)):
        if not all([keep(len(lines) - 1 - step, room), keep(step, room)]):
            break
    return _joined(kept, len(lines))[:most]


def _first_places(lines: list[str]) -> dict[str, int]:
    places: dict[str, int] = {}
    for number, line in enumerate(lines):
        places.setdefault(line, number)
    return places


def _around(line: str, place: int, width: int) -> str:
    if len(line) <= width:
        return line
    start = min(max(0, place - width // 3), len(line) - width)
    end = start + width
    return (GAP if start else "") + line[start:end] + (GAP if end < len(line) else "")


def _joined(kept: dict[int, str], count: int) -> str:
    lines = []
    for number in sorted(kept):
        if number and number - 1 not in kept:
            lines.append(GAP)
        lines.append(kept[number])
    return "\n".join(lines if count - 1 in kept else [*lines, GAP])
