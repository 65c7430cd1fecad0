import subprocess
import sys
import zipfile
from xml.etree import ElementTree

import pytest

SECRET = "hunter2-0123456789"
GAVE_UP = '{"environment": "here", "evidence": "gave up"}'
CHATTY = """
import os
from orchestrator import diagnostics
import helpers.bugs

def compile(program):
    print("token", os.environ["DEPLOY_TOKEN"], "from https://ada:lovelace@index.example/simple")
    diagnostics.write("plan.txt", lambda: "the plan, by " + os.environ["DEPLOY_TOKEN"])
    return helpers.bugs.buggy(program, os.environ.get("BUG", "segfault"))
"""


@pytest.fixture(scope="module")
def run(shared_project):
    project = shared_project
    project.write("chatty.py", CHATTY)
    project.write("helpers/__init__.py", "")
    project.write("helpers/bugs.py", (project.root / "toy.py").read_text())
    project.case("a", "torch.relu(x + 1).sin()")
    project.pipeline("", '[backends.b]\ncompiler = "chatty:compile"')
    return project.run(env={"DEPLOY_TOKEN": SECRET})


def test_a_bundle_has_its_files_and_what_was_written_before_the_crash(run):
    bundle = run.bundle("s/a@b")
    at_root = {"README.md", "repro.py", "error.txt", "requirements.txt", "graph.svg", "log.txt"}
    assert at_root | {"local/helpers/bugs.py", "diagnostics/stages/export.txt"} <= set(
        bundle.namelist()
    )
    assert bundle.read("diagnostics/plan.txt") == b"the plan, by $DEPLOY_TOKEN"
    assert bundle.read("requirements.txt") == b"torch==2.13.0\n"
    picture = "".join(ElementTree.fromstring(bundle.read("graph.svg")).itertext())
    assert "aten.relu.default" in picture
    assert "float32[1, 1]" in picture


def test_no_report_and_no_bundle_holds_a_secret(run):
    bundle = run.bundle("s/a@b")
    contents = [bundle.read(name) for name in bundle.namelist() if name != "local/chatty.py"]
    contents += [path.read_bytes() for path in run.artifacts.glob("*.*")] + [run.output.encode()]
    assert b"https://***@index.example" in bundle.read("log.txt")
    assert not [text for text in contents if SECRET.encode() in text or b"lovelace" in text]


def test_the_reproducer_needs_only_the_zip_and_dies_of_the_same_signal(run, tmp_path):
    run.bundle("s/a@b").extractall(tmp_path)
    script = subprocess.run([sys.executable, "repro.py"], cwd=tmp_path, env={"DEPLOY_TOKEN": ""})
    assert script.returncode == -11


@pytest.mark.parametrize(
    ("bug", "status", "said"), [("segfault", 1, "the bug shows"), ("run", 3, "not as the bug does")]
)
def test_replay_is_red_only_if_the_bug_shows(run, shared_project, bug, status, said):
    zipped = run.artifacts / run["s/a@b"]["bundle"]
    replayed = shared_project.regress("replay", zipped, env={"DEPLOY_TOKEN": "", "BUG": bug})
    assert (replayed.status, said in replayed.output) == (status, True)


@pytest.mark.parametrize(
    ("entries", "status", "said"),
    [
        ({"repro.py": "", "bundle.json": '{"environment": "here"}'}, 0, "does not show"),
        ({"repro.py": "gave up *** 1", "bundle.json": GAVE_UP}, 3, "not as the bug does"),
        ({"repro.py": "import lost", "bundle.json": GAVE_UP}, 3, "not as the bug does"),
        ({"repro.py": "raise OSError('gave up')", "bundle.json": GAVE_UP}, 1, "the bug shows"),
        ({"repro.py": "", "bundle.json": '{"evidence": "("}'}, 2, "not a bundle"),
        ({"repro.py": "", "../escaped.txt": ""}, 2, "points outside the zip"),
        ({"repro.py": "", "/tmp/escaped.txt": ""}, 2, "points outside the zip"),
        ({"README.md": ""}, 2, "has no repro.py"),
        ({"repro.py": "", "bundle.json": '{"format": 2}'}, 2, "Upgrade"),
        ({"repro.py": "", "requirements.txt": "--index-url x"}, 2, "must list name==version"),
    ],
)
def test_replay_checks_the_zip_first(project, entries, status, said):
    project.case("a")
    project.pipeline()
    with zipfile.ZipFile(project.root / "given.zip", "w") as archive:
        for name, text in entries.items():
            archive.writestr(name, text)
    replayed = project.regress("replay", "given.zip")
    assert (replayed.status, said in replayed.output) == (status, True)


def test_requirements_pin_what_the_bundles_code_imports(warm):
    warm.case("a", more="import yaml\nfrom transformers import utils")
    warm.pipeline(backends='[backends.toy]\ncompiler = "toy:buggy"')
    pins = warm.run("--no-reduce").bundle("s/a@toy").read("requirements.txt").decode().split()
    assert sorted(pin.partition("==")[0] for pin in pins) == ["pyyaml", "torch", "transformers"]
