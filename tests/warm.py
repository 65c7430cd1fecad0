"""The real gate, run in this process on servers that stay warm from one test to the next.

A worker takes seconds to start, which most tests have no need to pay again.
"""

import contextlib
import io
import os
import shutil
import threading
import time
from unittest import mock

from support import Project, Run, run_script

from orchestrator import cli
from orchestrator.gate import opening
from orchestrator.gate.cache.store import CLOCK_SLACK_NS
from orchestrator.machines.machine import Machine
from orchestrator.model.reports import Exit

SERVERS = {}
ENVIRONMENTS = {}
SCRATCH = []
SCRIPT_SERVER = threading.Lock()


class WarmMachine(Machine):
    verify = False

    def __init__(self, pipeline, announce):
        super().__init__(pipeline, announce)
        self.servers = SERVERS

    def _prepare(self, name):
        spec = self.pipeline.file.environments[name]
        assert name == "here" and not spec.variables, "use `project` for another environment"
        if name not in ENVIRONMENTS:
            ENVIRONMENTS[name] = super()._prepare(name)
        return ENVIRONMENTS[name]

    def _verified(self, test, findings):
        return super()._verified(test, findings) if self.verify else findings[0]

    def run_script(self, test, folder, may_fork):
        with SCRIPT_SERVER:
            ended = run_script(folder)
        return Exit(ended.returncode, ended.stderr, 0.0)

    def close(self):
        """The scratch folder stays too, since it holds the servers' logs."""
        SCRATCH.append(self.scratch)


def close_servers():
    for server in SERVERS.values():
        server.stop()
    for folder in SCRATCH:
        shutil.rmtree(folder, ignore_errors=True)


class WarmProject(Project):
    def run(self, *arguments, verify=False, command="run"):
        """Only with `verify` is each repro.py run, and then by the server of scripts."""
        arguments, output, before = list(map(str, arguments)), io.StringIO(), os.getcwd()
        os.chdir(self.root)
        # A file that is written as a run starts counts as changed during it, and gets a note.
        time.sleep(2 * CLOCK_SLACK_NS / 1e9)
        try:
            with (
                mock.patch.object(opening, "Machine", WarmMachine),
                mock.patch.object(WarmMachine, "verify", verify),
                mock.patch.dict(os.environ, GITHUB_ACTIONS=""),
                contextlib.redirect_stdout(output),
                contextlib.redirect_stderr(output),
            ):
                status = cli.main([command, *arguments])
        finally:
            os.chdir(before)
        print(output.getvalue())
        named = "--artifacts" in arguments and arguments[arguments.index("--artifacts") + 1]
        return Run(status, output.getvalue(), self.root / (named or "artifacts"))
