"""Run a program under the recorder alone, which spares the gate's servers and its reductions."""

import sys
import tempfile
from pathlib import Path

from support import clean_environment

from orchestrator.model.recording import Settings
from orchestrator.producers.capture.command import Command
from orchestrator.producers.capture.recording import Recording

PROGRAMS = Path(__file__).with_name("programs")


def record(project, *arguments, env=None, every_call=False, python=sys.executable):
    recording = Recording(Path(tempfile.mkdtemp(dir=project.root.parent)), Settings(every_call))
    variables = clean_environment() | (env or {})
    Command([python, *map(str, arguments)], project.root, variables, 900).record(recording)
    print(recording.ended.log)
    assert recording.fault is None
    return recording


def failures(recording, name=""):
    verdicts = (
        x for calls in recording.calls.values() if name in calls.name for x in calls.verdicts
    )
    ordered = sorted(verdicts, key=lambda x: (x.call, x.level))
    return [x.report.failure.message for x in ordered if x.report.failure]


def unjudged(recording):
    """The names of those that have no call which passed in full."""
    return [
        x.name for x in recording.calls.values() if not any(y.is_whole_pass for y in x.verdicts)
    ]
