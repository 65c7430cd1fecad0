"""Which process a script is verified in, and what follows when it misses the bug."""

from dataclasses import replace
from pathlib import Path

from orchestrator.machines.findings import STEPPED_BACK, first_verified
from orchestrator.model.evidence import Finding
from orchestrator.model.reports import Exit, Failure, Signature
from orchestrator.model.reproducers import Reproducer


def finding(name, operators=None):
    failure = Failure(Signature("compute", "run", "values"), "wrong")
    record = Reproducer(failure, None, "", evidence="not close", is_plain_graph=True)
    return Finding(replace(record, operators=operators), Path(name), "bug")


def test_a_bug_that_a_fork_hides_keeps_its_smallest_script():
    forks = []

    def run_script(folder, may_fork):
        forks.append(may_fork)
        return Exit(0, "", 0.0) if may_fork else Exit(1, "Tensors are not close", 0.0)

    found = first_verified([finding("smallest"), finding("whole")], run_script)
    assert (found.folder.name, found.verified, forks) == ("smallest", True, [True, False])


def test_a_step_back_to_a_larger_script_says_why():
    def run_script(folder, may_fork):
        return Exit(1, "Tensors are not close", 0.0) if folder.name == "whole" else Exit(0, "", 0.0)

    found = first_verified([finding("smallest", ("aten.sin",)), finding("whole")], run_script)
    assert (found.folder.name, found.record.notes) == ("whole", (STEPPED_BACK,))
