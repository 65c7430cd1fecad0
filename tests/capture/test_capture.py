"""`regress capture` from the command to its reports and zips."""

import io
import json
import sys
import zipfile

import pytest
from support import case_text, run_reproducer

from orchestrator.spec.cases import is_script

SECRET = "hunter2-hunter2"
PYTEST = [sys.executable, "-m", "pytest", "-q", "-n1", "--max-worker-restart=0"]


def captured(project, *names):
    chosen = (f"compile_checks.py::test_{name}" for name in names)
    run = project.regress(
        "capture", "--artifacts", "out", "--", *PYTEST, *chosen, env={"MY_TOKEN": SECRET}
    )
    run.of = lambda test: [x for name, x in run.results.items() if f"::test_{test}::" in name][-1]
    return run


@pytest.fixture(scope="module")
def faulty(shared_programs):
    return captured(shared_programs, "values", "elusive", "unjudged", "recompile_limit")


@pytest.fixture(scope="module")
def more_faulty(shared_programs):
    names = ["gradient", "swallowed", "second_call", "without_source", "tangent", "suppressed"]
    return captured(shared_programs, *names, "crash")


def test_a_result_says_how_much_was_judged(faulty):
    result = faulty.of("values[eager]")
    assert (result["outcome"], result["calls"], result["calls_judged"]) == ("passed", 1, 1)
    assert "::Net:train@torch  judged 1 of 1 call\n" in faulty.output


def test_a_failure_appears_while_the_program_runs(faulty):
    assert faulty.output.index("Net:train@torch is failing: call 1, off by") < faulty.output.index(
        " passed in "
    )


def test_a_wrong_value_is_reduced_and_points_at_its_line(faulty, shared_programs, tmp_path):
    result = faulty["capture/compile_checks.py::test_values[swapped]::Net:train@torch"]
    lines = (shared_programs.root / "compile_checks.py").read_text().splitlines()
    number = next(i for i, line in enumerate(lines, 1) if "the faulty line" in line)
    assert (faulty.status, result["kind"], result["file"]) == (1, "compute", "compile_checks.py")
    assert result["reduction"]["source"] == [f"compile_checks.py:{number}"]
    assert "not close" in run_reproducer(faulty.bundle(result["id"]), tmp_path).stderr


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("test", "kind", "text"),
    [
        ("gradient", "compute", "gradient of weight"),
        ("swallowed", "compile", "no kernel for $MY_TOKEN"),
        ("second_call", "compute", "call 2"),
        ("without_source", "compute", "output 0"),
        ("tangent", "compute", "tangent of output 0"),
        ("suppressed", "compile", "a compile error is suppressed"),
        ("crash", "crash", "SIGSEGV"),
    ],
)
def test_each_kind_of_bug_gets_a_reproducer(more_faulty, test, kind, text):
    result = more_faulty.of(test)
    assert (result["outcome"], result["kind"]) == ("failed", kind)
    assert text in result["message"]
    assert result["reduction"]["verified"]


def test_a_bug_that_its_case_does_not_show_stands_as_it_was_seen(faulty):
    result = faulty.of("elusive")
    assert (result["outcome"], result["kind"], result["reduction"]) == ("failed", "compute", None)
    assert any("kept as the program showed it" in note for note in result["notes"])


def test_no_secret_is_in_the_source_or_the_data_of_a_zip(faulty):
    def contents(archive):
        for data in map(archive.read, archive.namelist()):
            yield from contents(zipfile.ZipFile(io.BytesIO(data))) if data[:2] == b"PK" else [data]

    everything = b"".join(contents(faulty.bundle(faulty.of("elusive")["id"])))
    manifest = json.loads(faulty.bundle(faulty.of("elusive")["id"]).read("bundle.json"))
    assert "local/before.pt" in manifest["kept_back"]
    assert SECRET.encode() not in everything
    assert SECRET not in (faulty.artifacts / "results.json").read_text()


@pytest.mark.parametrize(
    ("test", "text"),
    [("unjudged", "not judged: it writes a file"), ("recompile_limit", "hit the recompile limit")],
)
def test_what_is_not_judged_or_not_compiled_is_red(faulty, test, text):
    result = faulty.of(test)
    assert (result["outcome"], result["kind"]) == ("failed", "check")
    assert text in result["message"]


@pytest.mark.exhaustive
def test_a_pipeline_keeps_the_ids_that_it_cites_and_its_overrides_reach_the_program(programs):
    program = """
        import backends, torch
        class Net(torch.nn.Module):
            def forward(self, x):
                return torch.tanh(x) * 2 if self.training else torch.tanh(x)
        net = torch.compile(Net(), backend=backends.swapped)
        net(torch.ones(3)), net.eval()(torch.ones(3))
    """
    programs.write("job.py", program)
    suites = """
        [suites.s]
        command = ["python", "job.py"]
        [[overrides]]
        test = "s/job.py::Net#2@b"
        tolerance = { atol = 0.1 }
        [[overrides]]
        test = "s/job.py::Net:train@b"
        tolerance = { atol = 0.1 }
    """
    programs.pipeline(backends='[backends.b]\ncompiler = "inductor"', suites=suites)
    ids = ["s/job.py::Net:train@b", "s/job.py::Net#2@b", "s/command@b"]
    assert programs.run().column("outcome") == dict.fromkeys(ids, "passed")


def test_a_command_that_compiles_nothing_is_red(project):
    run = project.regress("capture", "--", sys.executable, "-c", "print('hello')")
    assert (run.status, run["capture/command@torch"]["kind"]) == (1, "check")
    assert "compiled nothing" in run.output


def test_a_command_that_fails_is_reported_with_its_output(project):
    run = project.regress("capture", "--", sys.executable, "-c", "print('epoch 1'); 1 / 0")
    result = run["capture/command@torch"]
    assert (run.status, result["outcome"]) == (1, "error")
    assert "status 1: ZeroDivisionError" in result["message"]
    assert "epoch 1" in run.output


@pytest.mark.parametrize("words", [[], ["--"], ["--", "no-such-program"]])
def test_a_command_line_without_a_program_is_refused(project, words):
    assert project.regress("capture", *words).status == 2


def test_a_suite_runs_its_command_in_the_gate(project):
    project.write("job.py", "import torch\ntorch.compile(torch.sin, disable=True)(torch.ones(1))")
    suites = """
        [suites.off]
        command = ["python", "job.py"]
        [suites.slow]
        command = ["python", "-c", "import time; time.sleep(600)"]
        timeout = 1
    """
    project.pipeline(backends='[backends.b]\ncompiler = "inductor"', suites=suites)
    run = project.run()
    assert run.column("kind") == {"off/command@b": "check", "slow/command@b": "timeout"}


def test_a_command_needs_a_backend_for_torch_compile(project):
    project.pipeline(suites='[suites.s]\ncommand = ["python", "job.py"]')
    run = project.regress("check")
    assert run.status == 2
    assert 'compiler = "inductor"' in run.output


def test_reduce_needs_no_suite(project):
    project.write("bug.py", case_text("torch.relu(x) + 1"))
    project.write("broken.py", "def compiler(model, inputs):\n    raise ValueError('refused')")
    project.pipeline(backends='[backends.b]\ncompiler = "broken:compiler"', suites="")
    run = project.regress("reduce", "bug.py")
    assert (run.status, run["reduce/bug@b"]["kind"]) == (0, "compile")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (case_text(), False),
        (case_text("torch.compile(torch.relu)(x)"), False),
        ("from other_case import *", False),
        ("class Model: ...", False),
        ("class Model: ...\ntorch.compile(Model())", True),
        ("import trainer\ntrainer.main()", True),
    ],
)
def test_reduce_tells_a_script_from_a_case(project, text, expected):
    assert is_script(project.write("file.py", text)) is expected
