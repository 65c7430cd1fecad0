"""Where a part of a compiler is written."""

from __future__ import annotations

import inspect
import os
import sys
from functools import partial
from typing import Any


def place_of(code: Any) -> str:
    """`file:line` of a function, a class or an instance's class. Empty if it has no source."""
    while isinstance(code, partial):
        code = code.func
    try:
        code = inspect.unwrap(code)
        if found := getattr(code, "__code__", None):
            return place(found.co_filename, found.co_firstlineno)
        kind = code if inspect.isclass(code) else type(code)
        return place(inspect.getfile(kind), _first_line(kind))
    except (OSError, TypeError, ValueError):
        return ""


def place(file: str, line: int) -> str:
    """From the nearest folder that modules are imported from, so it is the same on any machine."""
    folders = (os.path.join(os.path.abspath(folder), "") for folder in sys.path)
    root = max((x for x in folders if file.startswith(x)), key=len, default="")
    return f"{file.removeprefix(root)}:{line}"


def _first_line(kind: type) -> int:
    """`inspect` would parse the whole file."""
    with open(inspect.getfile(kind), encoding="utf-8") as lines:
        starts = tuple(f"class {kind.__name__}{next_sign}" for next_sign in "(:[")
        return next((n for n, x in enumerate(lines, 1) if x.lstrip().startswith(starts)), 1)
