"""What a reduction has reached: a row of ever smaller reproducers on disk, each with its record.

The host takes the newest that shows the bug, so the reducer may be killed at any moment.
"""

from __future__ import annotations

import os
import shutil
import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from orchestrator.model.reports import Failure
from orchestrator.model.reproducers import Node, Reproducer
from orchestrator.model.requests import RECORD, REPRODUCERS, Reduce
from orchestrator.model.trials import Trial
from orchestrator.worker.journal import save
from orchestrator.worker.programs.subject import Subject
from orchestrator.worker.reduce.blame import UNKNOWN, blame
from orchestrator.worker.reduce.identity import identity
from orchestrator.worker.reduce.probes import OutOfTime, Prober
from orchestrator.worker.scripts.evidence import evidence, without_values

SEARCH_SHARE = 0.8  # of a budget. The rest is kept for naming the stage and the culprit
NO_GRAPH = "no graph was seen to show the bug"


class Progress:
    def __init__(self, request: Reduce, subject: Subject) -> None:
        failure, seconds = request.report.failure, request.seconds or 0
        assert failure
        self.request, self.subject, self.started = request, subject, time.monotonic()
        self.deadline = self.started + seconds
        self.prober = Prober(request, failure.signature, self.started + SEARCH_SHARE * seconds)
        self.notes: list[str] = []  # of the whole reduction. A record's own are of its script
        self.folder = Path()  # the newest
        self.record = Reproducer(
            failure,
            # `run` is no stage of a compiler. Which one is at fault there, only probes can tell.
            None if failure.signature.stage == "run" else failure.signature.stage,
            identity(request.trial, failure.signature, None),
            evidence(failure),
            graph=(Node("case", "the original case", "operator"),),
            searched=request.seconds is not None and failure.kind != "parse",
            reads_data=subject.privacy.reads_data,
        )

    def publish(
        self,
        write: Callable[[Failure, Path], list[str]],
        failure: Failure,
        case_folder: Path | None = None,
        **facts: Any,
    ) -> None:
        """Adds a reproducer. `case_folder` has the files of the probe that showed the bug."""
        steps = Path(self.request.scratch, REPRODUCERS)
        steps.mkdir(exist_ok=True)
        folder = steps / str(len(os.listdir(steps)) + 1)
        if case_folder:
            shutil.copytree(case_folder, folder, copy_function=os.link)
        folder.mkdir(exist_ok=True)
        try:
            private = tuple(sorted(set(write(failure, folder))))
        except Exception:
            shutil.rmtree(folder)
            raise
        self.folder, told = folder, without_values(failure) if private else failure
        self.update(**facts | {"failure": told, "evidence": evidence(failure), "private": private})

    def update(self, **facts: Any) -> None:
        """Changes the newest reproducer's record."""
        self.record = replace(self.record, **facts)
        so_far = {
            "notes": tuple(dict.fromkeys((*self.record.notes, *self.every_note()))),
            "intermittent": self.prober.intermittent,
            "probes": self.prober.count,
            "seconds": time.monotonic() - self.started,
        }
        save(self.folder / RECORD, replace(self.record, **so_far))  # type: ignore[arg-type]

    def every_note(self) -> list[str]:
        return [*self.notes, *self.subject.notes, *self.prober.notes()]

    def attempt(self, work: Callable[[], object]) -> bool:
        """False, with a note, if the budget or a fault of ours ended the work early."""
        try:
            work()
        except OutOfTime:
            self.notes.append(f"the budget of {self.request.seconds:.0f} s ended the reduction")
        except Exception:
            self.notes.append(f"the reducer broke, and stopped here:\n{traceback.format_exc()}")
        else:
            return True
        return False

    def conclude(
        self, reduced: Callable[[Path], Trial] | None, is_graph: bool, **facts: Any
    ) -> None:
        """Names the stage at fault. `reduced` writes the smallest case, if anything was cut."""
        stage = self.record.stage
        if self.request.seconds:
            write = reduced or (lambda _: self.request.trial)
            stage, notes = blame(self.subject, self.prober, write, is_graph, self.deadline)
            self.notes += notes
        elif stage is None:
            self.notes.append(f"{UNKNOWN}: there was no budget to try the stages alone")
        self.update(stage=stage, **facts)
