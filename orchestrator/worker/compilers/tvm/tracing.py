"""Tell the journal which of TVM's passes and legalisations have a hand in a compile."""

from __future__ import annotations

import functools
import re
import traceback
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import tvm
from tvm import relax

from orchestrator.model.blame import RULE, Part
from orchestrator.worker.compilers.names import resolve
from orchestrator.worker.compilers.places import place, place_of
from orchestrator.worker.compilers.tvm import private
from orchestrator.worker.failures import normalise, root_cause
from orchestrator.worker.journal import Journal

REGISTRATION = re.compile(r'register_legalize\(\s*"([\w.]+)"')
BOILERPLATE = re.compile(r"^(# (from|Metadata) .*)?\n", re.MULTILINE)


@functools.cache
def build_passes() -> dict[str, str]:
    """Those that a build can do without: each one's name in Python, and in a PassContext."""
    makers = ((name, private.maker_of(name), x) for name, x in private.OPTIONAL_IN_BUILD.items())
    return {name: str(maker(*given).info.name) for name, maker, given in makers if maker}


def text_of(module: Any) -> str:
    return BOILERPLATE.sub("", f"{module.script()}\n").rstrip()


@tvm.instrument.pass_instrument
class PassInstrument:
    """`parts` are the passes to report, by the names that they give a PassContext."""

    def __init__(self, journal: Journal, parts: dict[str, list[Part]]) -> None:
        self.journal, self.parts = journal, parts
        self.open: list[ExitStack] = []

    def run_before_pass(self, module: Any, info: Any) -> None:
        self.open.append(ExitStack())
        if alike := self.parts.get(str(info.name)):
            # Passes of the user's own may share a name, and then come in their order.
            part, self.module = alike.pop(0) if alike[1:] else alike[0], module
            self.open[-1].enter_context(self.journal.touching(part, lambda: text_of(self.module)))

    def run_after_pass(self, module: Any, info: Any) -> None:
        self.module = module
        self.open.pop().close()


def listed(journal: Journal, makers: list[tuple[str, Any]]) -> dict[str, list[Part]]:
    parts: dict[str, list[Part]] = {}
    for name, maker in makers:
        part = Part(name, place_of(maker))
        if info := getattr(maker(), "info", None):
            parts.setdefault(str(info.name), []).append(part)
        else:
            journal.touched(part)  # a plain function, whose work TVM does not see
    return parts


def in_build() -> dict[str, list[Part]]:
    return {own: [Part(x, place_of(private.maker_of(x)))] for x, own in build_passes().items()}


def legalisations_of(module: Any) -> list[Part]:
    nodes: list[Any] = []
    for function in module.functions.values():
        if isinstance(function, relax.Function):
            relax.analysis.post_order_visit(function, nodes.append)
    names = (getattr(x.op, "name", "") for x in nodes if isinstance(x, relax.Call))
    return [
        Part(f"the legalisation of {name}", _registrations()[name], RULE, optional=False)
        for name in dict.fromkeys(names)
        if name in _registrations()
    ]


@functools.cache
def _registrations() -> dict[str, str]:
    """TVM keeps a legalisation as a native function, which does not tell where it is written."""
    found = {}
    for file in sorted(_legalisations_folder().glob("*.py")):
        text = file.read_text(encoding="utf-8")
        for one in REGISTRATION.finditer(text):
            found[one[1]] = place(str(file), text.count("\n", 0, one.start()) + 1)
    return found


def _legalisations_folder() -> Path:
    return Path(resolve(private.LEGALISATIONS).__file__).parent


def raiser_of(error: BaseException) -> Part | None:
    """The legalisation that raised, or else the innermost frame, which is mostly in C++."""
    error = root_cause(error)
    if not (frames := traceback.extract_tb(error.__traceback__)):
        return None
    inside = [x for x in frames if Path(x.filename).parent == _legalisations_folder()]
    frame = (inside or frames)[-1]
    name = f"the legalisation {frame.name}" if inside else Path(frame.filename).name
    part = Part(name, place(frame.filename, frame.lineno or 0), RULE, optional=False)
    # One check that fails for one reason is one fault, in whichever function a macro has put it.
    return replace(part, subject=normalise(str(error).partition("\n")[0]), one_fault=True)
