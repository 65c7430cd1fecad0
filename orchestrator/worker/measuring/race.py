"""Time a compiled model against its yardsticks, round after round, until the intervals decide."""

from __future__ import annotations

import shutil
import tempfile
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from orchestrator.shared import overruns
from orchestrator.shared.protocol import Race, Trial
from orchestrator.shared.scores import Round, Scores
from orchestrator.worker.failures import CannotRun, Failed
from orchestrator.worker.journal import Journal
from orchestrator.worker.measuring.contestant import Entry, stand_by
from orchestrator.worker.measuring.sides import DroppedOut, Side
from orchestrator.worker.portable.stopwatch import take_turns

# A round's processes are dear, so it samples for a share of the time that they took to start.
SAMPLING_SHARE, LEAST_SECONDS, MOST_SECONDS = 0.2, 0.1, 3.0
SHARE_OF_TIMEOUT = 1 / 3  # after which no round is added


def run(trial: Trial, journal: Journal) -> None:
    assert trial.race
    race, report = trial.race, journal.report
    journal.enter(overruns.STAGE)
    if not race.contests:
        return stand_by(Path(race.stand))
    try:
        scores = _scores(trial, race, journal.folder)
    except DroppedOut as reason:
        if race.is_probe:
            raise CannotRun(str(reason)) from None
        if reason.role != "rival":
            failed = Failed.because("check", overruns.STAGE, f"it cannot be timed: {reason}")
            raise Failed(replace(failed.failure, reducible=False)) from None
        report.notes += [
            overruns.unchecked(x.key, str(reason)) for x in race.contests if x.has_rival
        ]
        if others := tuple(contest for contest in race.contests if not contest.has_rival):
            run(replace(trial, race=replace(race, contests=others, rival=None)), journal)
        return None
    changes = scores.changes()
    report.measures, report.changes = scores.measures(), list(changes.values())
    unsure = [overruns.undecided(x.key, y) for x, y in changes.items() if y.verdict == "undecided"]
    report.notes += unsure
    if failure := overruns.failure_of(scores.overruns()):
        raise Failed(failure)
    if race.is_probe and unsure:
        raise CannotRun(unsure[0])
    return None


def _scores(trial: Trial, race: Race, scratch: Path) -> Scores:
    scores = Scores(race.contests, race.is_probe)
    deadline = time.monotonic() + SHARE_OF_TIMEOUT * race.patience
    while not scores.is_final(out_of_time=time.monotonic() > deadline):
        folder = tempfile.mkdtemp(dir=scratch)
        scores.rounds.append(_round(trial, race, folder, len(scores.rounds)))
        shutil.rmtree(folder, ignore_errors=True)
    return scores


def _round(trial: Trial, race: Race, folder: str, number: int) -> Round:
    names = {contest.name for contest in race.contests}
    mine = Entry(replace(trial, race=None), folder, race.gradients, core=number)
    mine = replace(mine, times_compiling="compile_seconds" in names)
    started = time.monotonic()
    with ExitStack() as stack:
        sides: dict[str, Side] = {}

        def enter(role: str, name: str, entry: Entry, stand: str = "") -> None:
            sides[role] = stack.enter_context(
                closing(Side(role, name, entry, race.patience, stand))
            )

        enter("compiled", "the compiled model", mine)
        if "latency" in names:
            enter("yardstick", "eager", replace(mine, is_eager=True, times_compiling=False))
        if rival := race.rival:
            theirs = replace(mine.trial, backend=rival.backend, autocast=rival.autocast, fault=None)
            enter("rival", rival.name, replace(mine, trial=theirs), race.stand)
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
