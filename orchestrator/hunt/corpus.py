"""What the hunts of one backend remember from run to run. It is one file of bounded size."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from orchestrator.hunting.sketch import Sketch

MOST_PROGRAMS, MOST_BUGS, MOST_SUSPECTS, MOST_PARTS, MOST_NEEDS = 600, 400, 50, 20_000, 20
Group = tuple[Sketch, ...]  # the programs of one case


@dataclass(frozen=True)
class Suspect:
    """A case that failed, and has not been reduced."""

    group: Group
    symptom: str
    variant: str = ""  # the compiler's options under which it failed
    pack: Group = ()  # the case in which it failed, if it has not been tried alone

    @property
    def features(self) -> frozenset[str]:
        return frozenset().union(*(sketch.features for sketch in self.group))


@dataclass
class Bug:
    cause: str
    example: Suspect
    needs: list[frozenset[str]]  # a program with all the features of one of these may show it
    operators: tuple[str, ...] = ()
    culprit: tuple[str, ...] = ()
    narrow: bool = False  # its culprit is so small a part that it stands for this bug alone


@dataclass
class Corpus:
    setup: str = ""  # a digest of the environment and the backend, on which the next four depend
    lines: dict[str, set[int]] = field(default_factory=dict)
    parts: set[str] = field(default_factory=set)
    supported: set[str] = field(default_factory=set)  # traits of programs that passed
    refused: dict[str, float] = field(default_factory=dict)  # the blame that other traits bear
    programs: list[Sketch] = field(default_factory=list)  # that reached something new; newest last
    bugs: list[Bug] = field(default_factory=list)  # the one seen longest ago first
    suspects: list[Suspect] = field(default_factory=list)

    def for_setup(self, setup: str) -> Corpus:
        """After an upgrade the lines have moved, and an operator may have come."""
        if setup == self.setup:
            return self
        return Corpus(setup, programs=self.programs, bugs=self.bugs, suspects=self.suspects)


def load(path: Path) -> tuple[Corpus, str | None]:
    """With a note, if the file was of no use."""
    try:
        return TypeAdapter(Corpus).validate_json(path.read_bytes()), None
    except FileNotFoundError:
        return Corpus(), None
    except (OSError, ValidationError):
        return Corpus(), f"the corpus {path} cannot be read, so the hunt starts without one"


def save(corpus: Corpus, path: Path) -> None:
    """Of two hunts that end at once, one is remembered whole."""
    del corpus.programs[:-MOST_PROGRAMS], corpus.bugs[:-MOST_BUGS], corpus.suspects[MOST_SUSPECTS:]
    corpus.parts = set(sorted(corpus.parts)[:MOST_PARTS])
    for bug in corpus.bugs:
        del bug.needs[MOST_NEEDS:]
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        partial.write_bytes(TypeAdapter(Corpus).dump_json(corpus))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
