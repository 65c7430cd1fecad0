"""`regress capture` on a right program, and on a test suite with a bug of each kind."""

import io
import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support import REPOSITORY, Project, case_text, run_reproducer

from orchestrator.spec.cases import is_script

PROGRAMS = Path(__file__).with_name("programs")
SECRET = "hunter2-hunter2"


def project_with_programs(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("project"))
    shutil.copytree(PROGRAMS, project.root, dirs_exist_ok=True)
    return project


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    project = project_with_programs(tmp_path_factory)
    own = project.write("own/sitecustomize.py", "import sys\nsys.customized = True").parent
    command, env = [sys.executable, "sound.py"], {"PYTHONPATH": f"{own}{os.pathsep}{REPOSITORY}"}
    alone = subprocess.check_output(command, cwd=project.root, env=os.environ | env, text=True)
    return project.regress("capture", "--", *command, env=env), alone


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    project = project_with_programs(tmp_path_factory)
    command = [sys.executable, "-m", "pytest", "-q", "-n1", "--max-worker-restart=0"]
    run = project.regress(
        "capture",
        "--artifacts",
        "out",
        "--",
        *command,
        "compile_checks.py",
        env={"MY_TOKEN": SECRET},
    )
    run.of = lambda test: next(x for name, x in run.results.items() if f"::test_{test}::" in name)
    return run


def test_a_right_program_is_green_and_each_graph_is_judged(sound):
    run, _ = sound
    names = ["Model", "Model#2", "Tanh", "Shift", "counting", "lambda", "shifted"]
    names += ["lambda#2", "lambda#3"]
    ids = [*(f"capture/sound.py::{name}@torch" for name in names), "capture/command@torch"]
    assert run.column("outcome") == dict.fromkeys(ids, "passed")
    assert (run.status, run.report["notes"]) == (0, [])


def test_the_program_keeps_its_output_its_random_stream_and_its_sitecustomize(sound):
    run, alone = sound
    assert alone.endswith("True False\n")
    assert alone in run.output


def test_a_long_job_pays_for_its_first_calls_only(sound):
    assert sound[0]["capture/sound.py::Model@torch"]["metrics"]["calls"] == 3


def test_a_wrong_value_is_reduced_and_points_at_its_line(faulty, tmp_path):
    result = faulty["capture/compile_checks.py::test_values[swapped]::Net@torch"]
    lines = (PROGRAMS / "compile_checks.py").read_text().splitlines()
    number = next(i for i, line in enumerate(lines, 1) if "the faulty line" in line)
    assert (faulty.status, result["kind"], result["file"]) == (1, "compute", "compile_checks.py")
    assert result["reduction"]["source"] == [f"compile_checks.py:{number}"]
    assert "not close" in run_reproducer(faulty.bundle(result["id"]), tmp_path).stderr
    assert faulty.of("values[eager]")["outcome"] == "passed"


@pytest.mark.parametrize(
    ("test", "kind", "text"),
    [
        ("gradient", "compute", "gradient of weight"),
        ("swallowed", "compile", "no kernel for $MY_TOKEN"),
        ("second_call", "compute", "call 1"),
        ("crash", "crash", "SIGSEGV"),
    ],
)
def test_each_kind_of_bug_gets_a_reproducer(faulty, test, kind, text):
    result = faulty.of(test)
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
    assert {"local/before.pt", "repro.py"} <= set(manifest["kept_back"])
    assert SECRET.encode() not in everything
    assert SECRET not in (faulty.artifacts / "results.json").read_text()


def test_what_cannot_be_judged_says_so(faulty):
    assert faulty.of("unsavable")["outcome"] == "skipped"
    assert "generator" in faulty.of("unsavable")["reason"]
    assert any("not judged" in note for note in faulty.report["notes"])


def test_an_error_that_eager_raises_too_is_the_programs_own(faulty):
    assert faulty.of("own_error")["outcome"] == "passed"


def test_a_command_that_compiles_nothing_is_red(project):
    run = project.regress("capture", "--", sys.executable, "-c", "print('hello')")
    assert (run.status, run["capture/command@torch"]["kind"]) == (1, "check")
    assert "compiled nothing" in run.output


def test_a_command_that_fails_is_reported_with_its_output(project):
    run = project.regress("capture", "--", sys.executable, "-c", "print('epoch 1'); 1 / 0")
    result = run["capture/command@torch"]
    assert (run.status, result["outcome"]) == (1, "error")
    assert "status 1: ZeroDivisionError" in result["message"]
    assert "epoch 1" in result["log"]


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
