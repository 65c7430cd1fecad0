"""Tell the reports of regress from a user's own files of the same names."""

from __future__ import annotations

import re
from pathlib import Path

from orchestrator.model.errors import UsageError
from orchestrator.results import load_results

# A report is known by its text and not by the folder's ledger: a download from CI has no ledger,
# and another program may have replaced a file that the ledger lists.
MARKS = {
    "results.json": re.compile(rb'\A\{"format":\d+,"complete":'),
    "junit.xml": re.compile(rb'<testsuites name="regress"'),
    "summary.md": re.compile(rb"\A## \S+ regress is (red|green)"),
    "report.html": re.compile(rb" regress</title>"),
}
REPORTS = tuple(MARKS)
MARKED_BYTES = 4096


def foreign_reports(folder: Path) -> list[str]:
    return [name for name in REPORTS if _is_foreign(folder / name)]


def refuse_foreign_reports(folder: Path) -> None:
    if foreign := foreign_reports(folder):
        raise UsageError(
            f"{folder} holds {', '.join(foreign)}, which regress did not write and will not "
            "replace. Give another folder with --artifacts DIR."
        )


def _is_foreign(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(MARKED_BYTES)
    if not start or MARKS[path.name].search(start):
        return False
    return not (path.suffix == ".json" and _holds_results(path))


def _holds_results(path: Path) -> bool:
    """A tool such as jq may have laid ours out anew."""
    try:
        load_results(path)
    except UsageError:
        return False
    return True
