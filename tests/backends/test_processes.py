"""Where a test runs: on which device, in a fork or afresh, and under a debugger."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

TOY = '[backends.{}]\ncompiler = "toy:correct"\n{}\n'


@pytest.mark.exhaustive
def test_an_absent_device_is_a_skip_unless_it_is_required(warm):
    warm.case("net")
    absent = 'device = "cuda:99"'
    backends = TOY.format("may", absent) + TOY.format("must", f"{absent}\nrequired = true")
    warm.pipeline(backends=backends)
    run = warm.run("--jobs", 1)
    assert run.column("outcome") == {"s/net@may": "skipped", "s/net@must": "error"}
    assert 'there is no device "cuda:99"' in run["s/net@may"]["reason"]
    assert run.status == 3
    assert warm.run("--backend", "may").status == 1


@pytest.mark.exhaustive
def test_fresh_isolation_starts_an_interpreter_for_the_test(warm):
    warm.case("net", more='import sys\nassert "serve" not in sys.argv, "forked from a server"')
    warm.pipeline(backends=TOY.format("fork", "") + TOY.format("fresh", 'isolation = "fresh"'))
    run = warm.run("--jobs", 1)
    assert "forked from a server" in run["s/net@fork"]["message"]
    assert run["s/net@fresh"]["outcome"] == "passed"


def test_debug_opens_pdb_at_the_failure_and_keeps_the_scratch_folder(project):
    project.case("net")
    project.pipeline(backends='[backends.toy]\ncompiler = "toy:buggy"\noptions.bug = "compile"')
    process = project.start("debug", "s/net@toy", stdin=subprocess.PIPE)
    output, _ = process.communicate("p 'needs', needs\ncontinue\n", timeout=300)
    assert "(Pdb) ('needs', ('relu',))" in output
    assert "RuntimeError: cannot lower this graph" in output
    assert process.returncode == 1
    scratch = Path(re.search("the scratch folder is kept: (.*)", output)[1])
    assert "relu" in next(scratch.rglob("export.txt")).read_text()
    shutil.rmtree(scratch)


def test_debug_names_what_it_cannot_find(project):
    project.case("net")
    project.pipeline()
    wrong_test = project.regress("debug", "s/nett@toy")
    assert wrong_test.status == 2 and 'Did you mean "s/net@toy"?' in wrong_test.output
    no_debugger = project.regress("debug", "s/net@toy", "--under", "no-such-debugger --args")
    assert no_debugger.status == 2 and '"no-such-debugger"' in no_debugger.output
