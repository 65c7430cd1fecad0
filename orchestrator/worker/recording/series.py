"""All calls of one compiled function, in one mode and in one test."""

from __future__ import annotations

import inspect
import os
import re
from dataclasses import dataclass, field
from typing import Any

import torch

from orchestrator.model import recording
from orchestrator.model.recording import Subject
from orchestrator.worker.recording import origins, sandbox
from orchestrator.worker.recording.hearing import FAILED
from orchestrator.worker.recording.history import Moment
from orchestrator.worker.recording.sampling import Sampler
from orchestrator.worker.recording.session import CallCount, Session, caller

FIRST_MOMENTS, MOST_MOMENTS = 2, 5
WRAPPERS = ("DistributedDataParallel", "DataParallel")
NOTEBOOK_CELL = re.compile(r"ipykernel_\d+|<ipython-input")


@dataclass
class Series:
    function: str
    mode: str
    defined: str
    sampler: Sampler = field(default_factory=Sampler)
    is_due: bool = False  # the last call had news, which came too late for it to be judged
    sites: int = 0
    history: list[Moment] = field(default_factory=list)
    last_subject: Subject | None = None
    subjects: dict[int | None, tuple[Subject, CallCount]] = field(default_factory=dict)
    graph_samplers: dict[int, Sampler] = field(default_factory=dict)

    def count_call(self, session: Session, graph: int | None) -> Subject:
        with session.lock:
            if graph not in self.subjects:
                subject = session.new_subject(
                    self.function, self.mode, self.defined, graph is not None
                )
                self.subjects[graph] = (
                    subject,
                    CallCount(session.folder / recording.COUNTS / subject.key),
                )
            self.last_subject, count = self.subjects[graph]
            count.number.value += not sandbox.is_cut_off()
            return self.last_subject

    def sampler_of(self, graph: int) -> Sampler:
        if graph not in self.graph_samplers:
            self.graph_samplers[graph] = Sampler()
        return self.graph_samplers[graph]

    def has_failed(self, session: Session) -> bool:
        return all(session.mark(x, FAILED).exists() for x, _ in list(self.subjects.values()))

    def remember(self, moment: Moment | None, has_compiled: bool) -> None:
        """A bug may need what the compiler kept of an earlier call."""
        if moment and (has_compiled or len(self.history) < FIRST_MOMENTS):
            self.history = [*self.history[: MOST_MOMENTS - 1], moment]


def series_of(session: Session, target: Any, args: tuple) -> Series:
    test = os.environ.get(recording.TEST_VARIABLE, "").rpartition(" ")[0]
    if test != session.test:
        session.begin_test(test)
    owner = target.__self__ if inspect.ismethod(target) else target
    module = next((x for x in (owner, *args) if issubclass(type(x), torch.nn.Module)), None)
    mode = "" if module is None else "train" if vars(module).get("training") else "eval"
    if type(target).__name__ in WRAPPERS:
        target = target.module
    kind = type(target) if isinstance(target, torch.nn.Module) else None
    key = code, _, _ = _code_of(target), kind, mode
    if key not in session.series:
        defined = f"{code.co_filename}:{code.co_firstlineno}" if inspect.iscode(code) else ""
        session.series.setdefault(key, Series(name_of(target, test), mode, defined))
    return session.series[key]


def _code_of(target: Any) -> Any:
    if isinstance(target, str):
        return target
    function = type(target).forward if isinstance(target, torch.nn.Module) else target
    function = origins.unwrapped(getattr(function, "__func__", getattr(function, "func", function)))
    return getattr(function, "__code__", type(function))


def name_of(target: Any, test: str) -> str:
    own = None if isinstance(target, torch.nn.Module) else getattr(target, "__qualname__", None)
    name = target if isinstance(target, str) else own or type(target).__name__
    name = name.rpartition("<locals>.")[2].replace("<lambda>", "lambda")
    path = caller().rpartition(":")[0]
    # A cell's file has another name in every run.
    file = "notebook" if NOTEBOOK_CELL.search(path) else os.path.basename(path).strip("<>")
    return f"{test or file}::{name}"
