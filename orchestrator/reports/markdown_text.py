"""Markdown in which text from cases and compilers stays text."""

from __future__ import annotations

import re

from orchestrator.reports.text import one_line


def code(text: str, limit: int = 300) -> str:
    """Inside a code span nothing is markup, a link or a mention. Table cells break that rule."""
    text = one_line(text, limit)
    marks = "`" * (1 + _longest_run(text))
    padding = " " if len(marks) > 1 or not text else ""
    return f"{marks}{padding}{text}{padding}{marks}"


def cell(text: str) -> str:
    return code(text.replace("|", "/"), 120)


def fenced(lines: list[str], language: str) -> list[str]:
    marks = "`" * max(3, 1 + _longest_run("\n".join(lines)))
    return [marks + language, *lines, marks]


def table(heads: list[str], rows: list[list[str]], numbers: bool = False) -> str:
    rule = ["---", *["--:" if numbers else "---"] * (len(heads) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (heads, rule, *rows))


def folded(heading: str, body: str, is_open: bool = False) -> str:
    tag = "<details open>" if is_open else "<details>"
    return f"{tag}<summary>{heading}</summary>\n\n{body}\n\n</details>"


def _longest_run(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)
