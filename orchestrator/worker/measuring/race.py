"""Time a compiled model against its yardsticks, round after round, until the intervals decide."""

from __future__ import annotations

import shutil
import tempfile
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from orchestrator.model import overruns
from orchestrator.model.reports import BUDGETS
from orchestrator.model.scores import Round, Scores
from orchestrator.model.trials import Job, Race, Trial
from orchestrator.worker.failures import CannotRun, Failed
from orchestrator.worker.journal import Journal
from orchestrator.worker.measuring.contestant import Entry, serve_rivals
from orchestrator.worker.measuring.idleness import wait_until_idle
from orchestrator.worker.measuring.sides import DroppedOut, Side
from orchestrator.worker.portable.stopwatch import take_turns

# A round's processes are dear, so it samples for a share of the time that they took to start.
SAMPLING_SHARE, LEAST_SECONDS, MOST_SECONDS = 0.2, 0.1, 3.0
SHARE_OF_TIMEOUT = 1 / 3  # after which no round is added
LONGEST_WAIT = 60
TOO_NEAR = "It was timed twice, and lies too near its budget: widen that, or raise `timeout`"
TOO_BUSY = "It was timed twice, and the machine stayed busy: run it again on a quieter one"


def run(trial: Trial, journal: Journal) -> None:
    assert trial.race
    race, report = trial.race, journal.report
    journal.enter(BUDGETS)
    if trial.job is Job.SERVE_RIVAL:
        return serve_rivals(Path(race.rival_folder))
    scores, advice = _scores(trial, race, journal.folder), TOO_NEAR
    if not (race.is_probe or scores.overruns() or scores.is_decided()):
        is_idle = wait_until_idle(min(SHARE_OF_TIMEOUT * race.patience, LONGEST_WAIT))
        scores, advice = _scores(trial, race, journal.folder), TOO_NEAR if is_idle else TOO_BUSY
    changes = scores.changes()
    report.measures, report.changes = scores.measures(), list(changes.values())
    unsure = overruns.undecided({x.key: change for x, change in changes.items()}, advice)
    if broken := overruns.failure_of(scores.overruns()):
        raise Failed(broken)
    if unsure:
        raise CannotRun(unsure.message) if race.is_probe else Failed(unsure)
    return None


def _scores(trial: Trial, race: Race, scratch: Path) -> Scores:
    scores = Scores(race.contests, race.is_probe)
    deadline = time.monotonic() + SHARE_OF_TIMEOUT * race.patience
    while not scores.is_final(out_of_time=time.monotonic() > deadline):
        folder = tempfile.mkdtemp(dir=scratch)
        try:
            scores.rounds.append(_round(trial, race, folder, len(scores.rounds)))
        except DroppedOut as reason:
            if race.is_probe:
                raise CannotRun(str(reason)) from None
            if reason.role == "rival":
                raise Failed(overruns.unchecked(race.contests[0].key, str(reason))) from None
            failure = Failed.because("check", BUDGETS, f"it cannot be timed: {reason}").failure
            raise Failed(replace(failure, reducible=False)) from None
        shutil.rmtree(folder, ignore_errors=True)
    return scores


def _round(trial: Trial, race: Race, folder: str, number: int) -> Round:
    names = {contest.name for contest in race.contests}
    mine = Entry(replace(trial, race=None), folder, race.gradients, core=number)
    mine = replace(mine, times_compiling="compile_seconds" in names)
    started = time.monotonic()
    with ExitStack() as stack:
        sides: dict[str, Side] = {}

        def enter(role: str, name: str, entry: Entry, rival_folder: str = "") -> None:
            sides[role] = stack.enter_context(
                closing(Side(role, name, entry, race.patience, rival_folder))
            )

        enter("compiled", "the compiled model", mine)
        if "latency" in names:
            enter("yardstick", "eager", replace(mine, is_eager=True, times_compiling=False))
        if rival := race.rival:
            theirs = replace(mine.trial, backend=rival.backend, autocast=rival.autocast, fault=None)
            enter("rival", rival.name, replace(mine, trial=theirs), race.rival_folder)
        for side in list(sides.values())[:: -1 if number % 2 else 1]:
            side.start()
            if mine.times_compiling:
                side.ready()
        compiling = {role: side.ready() for role, side in sides.items()}
        times: Round = {}
        if mine.times_compiling:
            times["compile_seconds"] = {role: spent[0] for role, spent in compiling.items()}
            times["compile_seconds"]["yardstick"] = compiling["compiled"][1]
        if "latency" in names:
            seconds = SAMPLING_SHARE * (time.monotonic() - started)
            seconds = min(max(seconds, LEAST_SECONDS), MOST_SECONDS)
            taken = take_turns([side.block for side in sides.values()], seconds)
            times["latency"] = dict(zip(sides, taken, strict=True))
        return times
