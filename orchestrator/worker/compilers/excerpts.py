"""Some of a script's lines on their own, for a program that does not use regress."""

from __future__ import annotations

from collections.abc import Callable

from orchestrator.worker.compilers.live import NO_FAILURE
from orchestrator.worker.compilers.script import Script, Traits


def excerpt(define: Callable[[Script], None]) -> str:
    """The lines that `define` adds, under their imports."""
    script = Script(Traits(), NO_FAILURE)
    define(script)
    imports = sorted(set(script.imports), key=lambda line: (line.startswith("from"), line))
    return "\n\n".join(filter(None, map("\n".join, (imports, script.lines)))) + "\n"
