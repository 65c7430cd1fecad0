"""Record which lines of a compiler's Python a trial runs."""

from __future__ import annotations

import importlib.util
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from types import FrameType
from typing import Any

from orchestrator.shared.built_in import BUILT_IN
from orchestrator.shared.protocol import Backend

Lines = dict[str, list[int]]  # by file, from the folder that holds its package
Tracer = Callable[[FrameType, str, Any], Any]


@contextmanager
def recording(backend: Backend, into: Lines) -> Iterator[None]:
    places = dict(_places(backend))
    reached: dict[str, set[int]] = defaultdict(set)

    @cache
    def tracer_of(file: str) -> Tracer | None:
        home = next((home for place, home in places.items() if file.startswith(place)), None)
        return None if home is None else _adding_to(reached[os.path.relpath(file, home)])

    before = sys.gettrace()
    sys.settrace(lambda frame, event, _: tracer_of(frame.f_code.co_filename))
    try:
        yield
    finally:
        sys.settrace(before)
        into |= {file: sorted(filter(None, lines)) for file, lines in reached.items()}


def _adding_to(lines: set[int]) -> Tracer:
    add = lines.add

    def trace(frame: FrameType, event: str, _: Any) -> Tracer:
        add(frame.f_lineno)
        return trace

    return trace


def _places(backend: Backend) -> Iterator[tuple[str, str]]:
    """The start of the paths of the compiler's files, with the folder that holds their package."""
    named = [backend.compiler, backend.torch_backend, *(x.function for x in backend.stages)]
    code = [name.partition(":")[0].partition(".")[0] for name in named if name and ":" in name]
    if built_in := BUILT_IN.get(backend.compiler):
        code += built_in.code
    for package, _, inner in (name.partition("/") for name in code):
        with suppress(ImportError, ValueError):
            spec = importlib.util.find_spec(package)
            for folder in (spec and spec.submodule_search_locations) or ():
                yield os.path.join(folder, inner), os.path.dirname(folder)
            if spec and spec.origin and not spec.submodule_search_locations:
                yield spec.origin, os.path.dirname(spec.origin)
