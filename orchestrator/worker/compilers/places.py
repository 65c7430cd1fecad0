"""Where a part of a compiler is written, and where in the model a node of a graph is."""

from __future__ import annotations

import inspect
import os
import re
import sys
from functools import partial
from typing import Any

from orchestrator.model.reports import Origin

MODEL = re.compile(r"L\['\w+'\]\.?")  # how Dynamo's paths of modules begin
FRAME = re.compile(r'File "(.*)", line (\d+)')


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


def origin_of(node: Any) -> Origin:
    """A node of a backward graph has the origin of its forward node."""
    meta = node.meta
    modules = meta.get("nn_module_stack") or meta.get("fwd_nn_module_stack") or {}
    calls = meta.get("source_fn_stack") or meta.get("fwd_source_fn_stack") or [("", "")]
    paths = ["", *(path for path, _ in modules.values())]
    return Origin(
        tuple(FRAME.findall(meta.get("stack_trace") or "")[::-1]),
        MODEL.sub("", paths[-1]),
        str(getattr(calls[-1][1], "__name__", calls[-1][1])),
    )


def _first_line(kind: type) -> int:
    """`inspect` would parse the whole file."""
    with open(inspect.getfile(kind), encoding="utf-8") as lines:
        starts = tuple(f"class {kind.__name__}{next_sign}" for next_sign in "(:[")
        return next((n for n, x in enumerate(lines, 1) if x.lstrip().startswith(starts)), 1)
