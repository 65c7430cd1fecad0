"""regress debug"""

from __future__ import annotations

import argparse
import pickle
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from orchestrator.commands import _flags
from orchestrator.gate.cache.store import Cache
from orchestrator.machines.machine import Machine
from orchestrator.machines.servers import BOOT
from orchestrator.model.errors import GREEN, RED, UsageError, no_such
from orchestrator.model.requests import RunTrial
from orchestrator.model.tests import Test
from orchestrator.producers.pipeline.plan import Selection
from orchestrator.producers.pipeline.run import plan_on
from orchestrator.spec.pipeline import load


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "pdb opens at a failure and at any breakpoint(). The scratch folder is kept."
    parser.add_argument("test", metavar="TEST", help="its id, as `regress list` prints it")
    _flags.add_pipeline(parser)
    parser.add_argument("--under", default="", metavar="COMMAND", help='such as "gdb --args"')


def main(arguments: argparse.Namespace) -> int:
    debugger = shlex.split(arguments.under)
    if debugger and not shutil.which(debugger[0]):
        raise UsageError(f'--under: "{debugger[0]}" is not a program here')
    with closing(Machine(load(arguments.file), print)) as machine:
        test = _find(machine, arguments.test)
        environment = machine.environment(test.environment)
        scratch = Path(tempfile.mkdtemp(prefix="regress-debug-"))
        request = RunTrial(test.trial, str(scratch), "always", expect_failure=True)
        (scratch / "request").write_bytes(pickle.dumps(request, protocol=4))
        python = [environment.interpreter, "-X", "faulthandler", str(BOOT)]
        command = [*debugger, *python, "debug", str(scratch / "request")]
        # Ctrl-C is the debugger's.
        signal.signal(signal.SIGINT, lambda *_: None)
        status = subprocess.run(command, env=environment.variables).returncode
    print(f"the scratch folder is kept: {scratch}", file=sys.stderr)
    return RED if status else GREEN


def _find(machine: Machine, test_id: str) -> Test:
    pipeline, suite = machine.pipeline, test_id.partition("/")[0]
    if suite not in pipeline.file.suites:
        raise UsageError(no_such("suite", suite, pipeline.file.suites))
    if pipeline.file.suites[suite].command:
        raise UsageError(f'the suite "{suite}" is a command: run that under your debugger')
    cache = Cache(pipeline, machine.scratch, True)
    tests = {test.id: test for test in plan_on(machine, cache, pipeline, Selection([suite])).tests}
    if test_id not in tests:
        raise UsageError(no_such("test", test_id, tests))
    return tests[test_id]
