"""Wording that the reports share."""

from __future__ import annotations

import re

from orchestrator.model.operator_names import short_operator
from orchestrator.results import Reduction, Results

ANSI_CODE = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]")
BESIDE = {"local/": 'HERE / "local', "data.pt": '"data.pt"'}  # and how a script names them


def plain(text: str) -> str:
    """Without colour codes, and with control characters spelled out. Keeps lines and tabs."""
    text = ANSI_CODE.sub("", text)
    if text.isprintable():
        return text
    return "".join(
        c if c.isprintable() or c in "\n\t" else c.encode("unicode_escape").decode() for c in text
    )


def one_line(text: str, limit: int = 400) -> str:
    text = " ".join(plain(text).split())
    return text if len(text) <= limit else text[: limit - 3] + "..."


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def and_more(text: str, more: int) -> str:
    return f"{text} and {more} more" if more > 0 else text


def reduction_line(reduction: Reduction) -> str:
    if reduction.operators is None:
        text = "not reduced: the bundle runs the original case"
    elif reduction.condition:
        elements = counted(reduction.input_elements or 0, "element")
        text = f"cut to {elements} in {reduction.seconds:.0f} s: wrong {reduction.condition}"
    else:
        names = ", ".join(map(short_operator, reduction.operators[:8]))
        names += ", ..." if len(reduction.operators) > 8 else ""
        count = f"{reduction.ops_before} -> {counted(len(reduction.operators), 'operator')}"
        text = f"{count} in {reduction.seconds:.0f} s: {names}"
        text += "" if reduction.minimal else " (not minimal)"
    return text + ("" if reduction.verified else " (not verified)")


def origin_line(reduction: Reduction) -> str:
    """A line of a library says little without the model's own name for the layer."""
    return " in ".join([*reduction.source[:1], *reduction.modules[:1]])


def needed_by(script: str) -> list[str]:
    """The files of its zip that a repro.py cannot run without."""
    return [name for name, sign in BESIDE.items() if sign in script]


def tally(results: Results) -> str:
    counts = results.counts().items()
    return ", ".join(f"{count} {name.replace('_', ' ')}" for name, count in counts) or "no tests"
