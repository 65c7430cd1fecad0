"""What earlier releases stored, in today's terms. Nothing else knows of their formats."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.model.bug_ids import bug_id, digest, spelled
from orchestrator.model.evidence import Evidence
from orchestrator.model.fingerprint import Fingerprint, Wrong
from orchestrator.model.reports import Kind, Statistics
from orchestrator.model.tests import Test
from orchestrator.model.wording import without_figures, without_lists

LIKE_SIZE = 4  # the first release took two errors within this factor for the same
# What tracebacks called a stage's own lines, up to 250128b. Each is now "do_" and the stage's name.
STAGE_FRAMES = ("_do", "_partitioners", "_method", "_runner", "quantize")


@dataclass(frozen=True)
class CoarseFingerprint(Fingerprint):
    """From the signature and the statistics, which were all that 35f4b4c kept of a failure."""

    def covers(self, now: Fingerprint) -> bool:
        if (self.kind, self.stage) != (now.kind, now.stage):
            return False
        if self.kind != "compute":
            return now.cause in (self.cause, without_lists(self.cause, now.details))
        if isinstance(now, CoarseFingerprint):
            if now.cause != self.cause or not self.wrong:
                return now == self
        elif now.wrong[0].aspect != self.cause:
            return False
        elif not self.wrong:
            return now.wrong[0].text in self.details  # a shape or a dtype, which has no size
        # That release judged no further once a call was wrong.
        first = {x.name: x for x in now.wrong if x.run == now.wrong[0].run}
        return first.keys() == {x.name for x in self.wrong} and all(
            max(pair) <= LIKE_SIZE * min(pair)
            for old, new in ((x, first[x.name]) for x in self.wrong)
            for pair in ((old.max_error, new.max_error), (old.differing, new.differing))
        )


def current_fingerprint(stored: Fingerprint) -> Fingerprint:
    """Of a pipeline or of results.json, as either is loaded."""
    frame = re.compile(rf" in ({'|'.join(STAGE_FRAMES)})(?=$|:)")
    return replace(stored, cause=frame.sub(lambda _: f" in do_{stored.stage}", stored.cause))


def recovered_fingerprint(
    kind: Kind, signature: str, message: str, statistics: Iterable[Statistics]
) -> Fingerprint:
    """For a failure among the results of 35f4b4c. It is compared, and never stored."""
    heading, _, cause = signature.partition(": ")
    wrong = tuple(
        Wrong(x.output, differing=x.differing, max_error=x.max_error)
        for x in statistics
        if x.differing
    )
    stage, details = heading.partition(" at ")[2], without_figures(message)
    return current_fingerprint(CoarseFingerprint(kind, stage, cause, details, wrong=wrong))


def earlier_ids(test: Test, evidence: Evidence) -> set[str]:
    """Under these a pipeline of an earlier release may cite the same bug or cause."""
    attempt, finding = evidence.attempts[0], evidence.finding
    said = attempt.reports[0].failure
    if not (finding and said):
        return set()
    # Before 250128b, no id held a bug's constants. Until then, an unreduced one held no backend.
    trial = attempt.shown_by or test.trial
    case = spelled(trial.case, "format", "location", "item", "parameters")
    unreduced = f"({trial.backend.compiler!r}, {spelled(said.signature)}, {case})"
    frame = f" in do_{said.signature.stage}"
    ids = {
        bug_id(identity.replace(frame, earlier), test.trial.fault)
        for identity in (finding.record.identity, unreduced)
        for earlier in (frame, *(f" in {name}" for name in (*STAGE_FRAMES, "load")))
    }
    if (blame := finding.record.blame) and blame.exact_cause:
        ids.add(digest(blame.exact_cause)[:8])  # 250128b told more causes apart
    if not test.is_planned:
        ids.add(digest(unreduced.replace(os.path.dirname(trial.case.location), test.case))[:8])
    return ids


def evidence_of_earlier_zip(folder: Path) -> str | None:
    """Its manifest has none, and error.txt begins with the kind and the message of its failure."""
    path = folder / "error.txt"
    text = path.read_text(errors="replace") if path.exists() else ""
    if not (told := re.search(r"^([a-z]+)(?: at \S+)?: (\w*(?:Error|Exception)\b)?", text, re.M)):
        return None
    by_kind = {
        "compute": r"in main\n\s+((torch|np)\.testing\.)?assert",
        "timeout": r"Timeout \(\d",
        "crash": r"exit status (?![01]$)-?\d+$",
    }
    # Any exception will do for one whose name is lost, except those of a script that cannot start.
    other = r"(?m)^(?!Import|ModuleNotFound|FileNotFound|Name)[\w.]*(Error|Exception|Unsupported)\b"
    return by_kind.get(told[1]) or told[2] or other
