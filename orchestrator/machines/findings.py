"""Read what a reduction left on disk, and find the smallest reproducer that shows the bug."""

from __future__ import annotations

import pickle
import re
import signal
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from orchestrator.environments.variables import redact, redact_bytes
from orchestrator.machines.redaction import redacted
from orchestrator.machines.servers import Cancelled
from orchestrator.model.bug_ids import bug_id, uncut_identity
from orchestrator.model.evidence import Finding
from orchestrator.model.reports import Exit
from orchestrator.model.reproducers import INTERMITTENT_TRIES, Reproducer
from orchestrator.model.requests import BLAME, DIAGNOSTICS, RECORD, REPRODUCERS
from orchestrator.model.tests import Test

STEPS_BACK = (0, 1, 3, 7)  # and last, the original case
SMALLEST_TRIES = 3
STEPPED_BACK = "a smaller case failed in the search, but its script did not show the bug"


def findings_in(scratch: Path, test: Test, ended: Exit | None) -> list[Finding]:
    """Newest first. `ended` is None if the reduction was cancelled."""
    paths = sorted(scratch.glob(f"{REPRODUCERS}/*/{RECORD}"), key=lambda x: -int(x.parent.name))
    more = _last_words(ended) if ended and ended.status and ended.limit != "time" else []
    found = []
    for path in paths:
        record = pickle.loads(path.read_bytes())
        notes = tuple(map(redact, (*record.notes, *more)))
        record = replace(record, failure=redacted(record.failure), notes=notes)
        identity = record.identity or uncut_identity(test.id, record.failure.signature)
        bug = bug_id(identity + record.constants, test.trial.fault)
        found.append(Finding(record, path.parent, bug))
    return found


def _last_words(ended: Exit) -> list[str]:
    if ended.limit or ended.status == -signal.SIGALRM:
        return [f"the reduction ended where the case passed its {ended.limit or 'time'} limit"]
    return [f"the reducer broke: {ended.log.strip()[-1500:]}"]


def first_verified(findings: list[Finding], run_script: Callable[[Path, bool], Exit]) -> Finding:
    """If none shows the bug, the smallest, unverified. `run_script` is told whether it may fork."""
    best, seconds = findings[0].record, 0.0
    whole = max(len(findings) - 2, 0), len(findings)  # as one script, then from its files
    steps = sorted({min(step, len(findings) - 1) for step in (*STEPS_BACK, *whole)})
    with suppress(Cancelled):
        for finding in (findings[step] for step in steps):
            # A bug that shows half the time may have been taken for steady.
            steady_tries = SMALLEST_TRIES if finding is findings[0] else 1
            for misses in range(INTERMITTENT_TRIES if best.intermittent else steady_tries):
                # The fork may be why it was missed, so later tries start a new interpreter.
                may_fork = not misses and _needs_no_new_start(finding.record)
                ended = run_script(finding.folder, may_fork)
                seconds += ended.seconds
                if _shows(finding.record, ended):
                    record = replace(finding.record, probes=best.probes, seconds=best.seconds)
                    record = replace(record, stage=best.stage, ops_before=best.ops_before)
                    record = replace(record, intermittent=record.intermittent or misses > 0)
                    if best.operators is not None and finding is not findings[0]:
                        record = replace(record, notes=(*record.notes, STEPPED_BACK))
                    return Finding(record, finding.folder, finding.bug, True, seconds)
    return replace(findings[0], verify_seconds=seconds)


def _needs_no_new_start(record: Reproducer) -> bool:
    """Only a user's code can mind what was imported before it, and a crash may mind anything."""
    is_steady = record.failure.kind in ("compute", "compile", "run") and not record.intermittent
    return bool(record.is_plain_graph and is_steady)


def blamed(found: Finding, smallest: Finding, scratch: Path, ended: Exit | None) -> Finding:
    """With what the search for a culprit left, which began at the smallest finding."""
    notes = _last_words(ended) if ended and ended.status else []
    blame = None
    if (scratch / BLAME).exists():
        blame = pickle.loads((scratch / BLAME).read_bytes())
        notes += blame.notes
        blame = replace(
            blame,
            # The graphs around each part would swell results.json, and the diff has their gist.
            parts=tuple(replace(part, before="", after="") for part in blame.parts),
            diff=redact(blame.diff),
            imported=redact(blame.imported),
            cause=blame.cause and redact(blame.cause) + smallest.record.constants,
            exact_cause=blame.exact_cause and redact(blame.exact_cause) + smallest.record.constants,
            notes=(),
        )
    if found.folder == smallest.folder and (scratch / DIAGNOSTICS).exists():
        for file in filter(Path.is_file, (scratch / DIAGNOSTICS).rglob("*")):
            file.write_bytes(redact_bytes(file.read_bytes()))
        (scratch / DIAGNOSTICS).rename(found.folder / DIAGNOSTICS)
    record = replace(found.record, blame=blame, notes=(*found.record.notes, *map(redact, notes)))
    return replace(found, record=record)


def _shows(record: Reproducer, ended: Exit) -> bool:
    how = f"passed its {ended.limit} limit" if ended.limit else f"exit status {ended.status}"
    failed = ended.status != 0 or record.failure.kind == "crash"
    return failed and bool(re.search(record.evidence, f"{ended.log}\n{how}"))
