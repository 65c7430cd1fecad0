"""Print text from cases and compilers so that a CI log takes it for text."""

from __future__ import annotations

from orchestrator.reports.text import plain


def show(line: str) -> None:
    line = plain(line).replace("\n", " ").replace("##[", "# #[")
    # GitHub Actions obeys a line that starts with two colons.
    print(line.replace("::", ": :", 1) if line.lstrip().startswith("::") else line, flush=True)
