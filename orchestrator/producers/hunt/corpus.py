"""What the hunts of one backend remember from run to run. It is one file of bounded size."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from filelock import FileLock
from pydantic import TypeAdapter, ValidationError

from orchestrator.files.folders import make_ignored_folder
from orchestrator.generate.program import Program
from orchestrator.model.atomic import replacing

MOST_BUGS, MOST_SUSPECTS, MOST_NEEDS = 400, 400, 20
Group = tuple[Program, ...]  # the programs of one case


@dataclass(frozen=True)
class Suspect:
    """A case that failed, and has not been reduced."""

    group: Group
    symptom: str
    variant: str = ""  # the compiler's options under which it failed
    pack: Group = ()  # the case in which it failed, if it has not been tried alone

    @property
    def features(self) -> frozenset[str]:
        return frozenset().union(*(program.features for program in self.group))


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
    setup: str = ""  # a digest of the environment and the backend, on which the next two depend
    supported: set[str] = field(default_factory=set)  # traits of programs that passed
    refused: dict[str, float] = field(default_factory=dict)  # the blame that other traits bear
    bugs: list[Bug] = field(default_factory=list)  # the one seen longest ago first
    suspects: list[Suspect] = field(default_factory=list)

    def for_setup(self, setup: str) -> Corpus:
        """After an upgrade the backend may take what it refused before."""
        if setup == self.setup:
            return self
        return Corpus(setup, bugs=self.bugs, suspects=self.suspects)


class CorpusFile:
    """Several hunts may share one, as the shards on one machine do."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.notes: list[str] = []
        # What this hunt has held. Whatever else is in the file is another hunt's, and stays.
        self.own_causes: set[str] = set()
        self.own_suspects: set[Suspect] = set()

    def load(self) -> Corpus:
        try:
            corpus = self._read()
        except OSError as error:
            self.notes.append(
                f"the corpus {self.path} cannot be read, so the hunt starts without one: "
                f"{error.strerror}"
            )
            return Corpus()
        self._own(corpus)
        return corpus

    def save(self, corpus: Corpus) -> list[str]:
        """Returns notes for the user. A corpus that cannot be saved does not stop a hunt."""
        self._own(corpus)
        try:
            make_ignored_folder(self.path.parent)
            with FileLock(self.path.with_name(f".{self.path.name}.lock")):
                merged = self._with_others(corpus, self._read())
                self._write(merged)
        except OSError as error:
            return [*self.notes, f"the corpus {self.path} cannot be written: {error.strerror}"]
        if len(merged.suspects) > MOST_SUSPECTS:
            return [*self.notes, f"the corpus has room for only {MOST_SUSPECTS} failing programs"]
        return self.notes

    def _own(self, corpus: Corpus) -> None:
        self.own_causes.update(bug.cause for bug in corpus.bugs)
        self.own_suspects.update(corpus.suspects)

    def _with_others(self, corpus: Corpus, stored: Corpus) -> Corpus:
        bugs = [bug for bug in stored.bugs if bug.cause not in self.own_causes]
        suspects = [x for x in stored.suspects if x not in self.own_suspects]
        return replace(corpus, bugs=bugs + corpus.bugs, suspects=corpus.suspects + suspects)

    def _read(self) -> Corpus:
        try:
            text = self.path.read_bytes()
        except FileNotFoundError:
            return Corpus()
        try:
            return _adapter().validate_json(text)
        except ValidationError:
            # It may be of a newer release, or be mended by hand, so it is never overwritten.
            name = f"{self.path.name}.unreadable-{hashlib.sha256(text).hexdigest()[:8]}"
            self.path.replace(self.path.with_name(name))
            self.notes.append(f"the corpus {self.path} cannot be read, and was renamed to {name}")
            return Corpus()

    def _write(self, corpus: Corpus) -> None:
        bounded = replace(
            corpus,
            bugs=[replace(bug, needs=bug.needs[:MOST_NEEDS]) for bug in corpus.bugs[-MOST_BUGS:]],
            suspects=corpus.suspects[:MOST_SUSPECTS],
        )
        with replacing(self.path) as partial:
            partial.write_bytes(_adapter().dump_json(bounded))


@cache
def _adapter() -> TypeAdapter[Corpus]:
    return TypeAdapter(Corpus)
