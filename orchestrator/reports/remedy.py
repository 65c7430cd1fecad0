"""What a result says of the code at fault. Only a culprit was seen to mend it."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass

from orchestrator.model.blame import Blame, Part
from orchestrator.reports.text import one_line, plain
from orchestrator.results import Result

MOST_PARTS = 6
MOST_LINES, MOST_WORKAROUND_LINES, WIDEST_LINE = 12, 40, 200


@dataclass(frozen=True)
class Listing:
    title: str
    language: str
    text: str
    is_workaround: bool = False

    def short(self) -> list[str]:
        """A workaround is given whole or not at all, since somebody will paste it."""
        lines = plain(self.text).strip("\n").split("\n")
        if self.is_workaround:
            return lines if len(lines) <= MOST_WORKAROUND_LINES else ["# see report.html"]
        more = len(lines) - MOST_LINES
        lines = [x if len(x) <= WIDEST_LINE else f"{x[:WIDEST_LINE]}..." for x in lines]
        return [*lines[:MOST_LINES], f"... {more} more in report.html"] if more > 1 else lines


@dataclass(frozen=True)
class Remedy:
    label: str
    parts: list[Part]
    listings: list[Listing]
    setting: str = ""  # the pipeline's line, if there is a culprit

    @property
    def places(self) -> list[str]:
        named = [f"{x.name} ({x.where})" if x.where else x.name for x in self.parts]
        return named if len(named) <= MOST_PARTS else [*named[:MOST_PARTS], "..."]

    @property
    def headline(self) -> str:
        named = ", ".join([*self.places, self.owners] if self.owners else self.places)
        return one_line(f"{self.label}: {named}", 1000) if self.parts else ""

    @property
    def owners(self) -> str:
        return " and ".join(dict.fromkeys(part.owner for part in self.parts if part.owner))

    def lines(self) -> Iterator[str]:
        if self.parts:
            yield self.headline
        for listing in self.listings:
            yield f"{listing.title}:"
            yield from (f"    {line}" for line in listing.short())


def remedy_of(result: Result) -> Remedy | None:
    blame = result.blame or Blame()
    if not result.culprit:
        if not (blame.parts or blame.imported):
            return None
        is_suspect = any(part.optional for part in blame.parts)
        imported = Listing("the graph as the compiler read it", "text", blame.imported)
        label = "suspect, not proven" if is_suspect else "handled by"
        return Remedy(label, list(blame.parts), [imported] if blame.imported else [])
    parts = {part.name: part for part in blame.parts}
    setting = f"disable = {json.dumps(result.culprit, ensure_ascii=False)}"
    listings = [
        Listing("what it made of the graph", "diff", blame.diff),
        Listing("workaround in the pipeline", "toml", setting, is_workaround=True),
        Listing("workaround in Python", "python", blame.python, is_workaround=True),
    ]
    named = [parts.get(name, Part(name)) for name in result.culprit]
    return Remedy("culprit", named, [x for x in listings if x.text.strip()], setting)
