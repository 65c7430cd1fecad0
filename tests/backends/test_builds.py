"""Environments that nox builds, with tiny local packages and no index."""

import datetime
import subprocess
import sys
import sysconfig
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import ENVIRONMENT

from orchestrator.environments import builds, facts
from orchestrator.spec.tables import Environment

OFFLINE = ["--no-index", "--no-deps", "--no-build-isolation"]


@pytest.fixture
def prepare(project):
    """Prepares one environment, and says what that took."""
    project.write("tiny/pyproject.toml", '[project]\nname = "tiny"\nversion = "1"')
    project.write("tiny/src/tiny/__init__.py", "VALUE = 1")
    variables = {"PYTHONPATH": sysconfig.get_path("purelib")}

    keys = {"requires": ["-r requirements.txt"], "refresh": "daily", "install_args": OFFLINE}
    spec = Environment(variables=variables, **keys)

    def prepare():
        said = []
        with closing(builds.Builder(project.root, project.root / ".regress", said.append)) as one:
            prepare.python = one.prepare("e", spec)
        marker = Path(prepare.python).with_name("marker")
        is_new = not marker.exists()
        marker.touch()
        return "built" if is_new else "updated" if said else "reused"

    return prepare


@pytest.mark.exhaustive
def test_an_environment_is_reused_until_something_calls_for_an_install(
    project, prepare, monkeypatch
):
    def set_day(day):
        date = SimpleNamespace(today=lambda: datetime.date(2030, 1, day))
        monkeypatch.setattr(builds, "datetime", SimpleNamespace(date=date))

    def printed(code):
        command = [prepare.python, "-Bc", f"from importlib.util import find_spec; {code}"]
        return subprocess.check_output(command, text=True).strip()

    requirements = project.write("requirements.txt", "./tiny  # ours")
    gone = project.write("tiny/src/tiny/gone.py", "")
    set_day(1)
    assert prepare() == "built"
    assert prepare() == "reused"

    project.write("tiny/src/tiny/__init__.py", "VALUE = 2")
    gone.unlink()
    assert prepare() == "updated"
    assert printed("import tiny; print(tiny.VALUE, find_spec('tiny.gone'))") == "2 None"
    assert prepare() == "reused"

    requirements.write_text("")
    assert prepare() == "built"
    assert printed("print(find_spec('tiny'))") == "None"

    set_day(2)
    assert prepare() == "built"

    (project.root / ".regress/environments/e/stamp.json").unlink()
    assert prepare() == "built"


@pytest.mark.exhaustive
def test_a_failed_install_or_build_is_an_error_of_its_own_environment(project):
    project.case("net")
    project.write("fail.py", "raise SystemExit('kernel.cpp:3: error: no such type')")
    tables = f"""{ENVIRONMENT}
        [environments.install]
        requires = ["./no-such-folder"]
        install_args = ["--no-index"]
        [environments.build]
        interpreter = "{sys.executable}"
        build = [["python", "fail.py"]]
    """
    backends = "".join(
        f'[backends.{name}]\ncompiler = "toy:correct"\nenvironment = "{name}"\n'
        for name in ("here", "install", "build")
    )
    project.pipeline(backends=backends, environments=tables)
    run = project.run("--jobs", 1)
    assert run.status == 3
    assert run["s/net@here"]["outcome"] == "passed"
    assert "Invalid requirement: './no-such-folder'" in run["s/net@install"]["message"]
    assert "kernel.cpp:3: error: no such type" in run["s/net@build"]["message"]
    assert run["s/net@install"]["blocking"] and run["s/net@build"]["blocking"]

    excused = tables.replace("build = [[", "blocking = false\nbuild = [[")
    project.pipeline(backends=backends, environments=excused)
    run = project.run("--backend", "here", "--backend", "build")
    assert (run.status, run["s/net@build"]["outcome"]) == (0, "error")
    assert project.regress("merge", "artifacts", "--artifacts", "merged").status == 0


@pytest.mark.exhaustive
def test_an_editable_install_is_built_again_when_its_native_source_changes(project, prepare):
    setup = """
        import pathlib, setuptools
        pathlib.Path("../built").write_text(pathlib.Path("csrc/kernel.cpp").read_text())
        setuptools.setup()
    """
    project.write("tiny/setup.py", setup)
    project.write("tiny/csrc/kernel.cpp", "1")
    project.write("requirements.txt", "-e ./tiny")
    assert prepare() == "built"
    project.write("tiny/src/tiny/__init__.py", "VALUE = 2")
    assert prepare() == "reused"
    project.write("tiny/csrc/kernel.cpp", "2")
    assert prepare() == "updated"
    assert (project.root / "built").read_text() == "2"
    found = facts.inspect(project.root, prepare.python, Environment())
    assert str(project.root / "tiny") in found.import_roots


@pytest.mark.parametrize(
    ("keys", "given"),
    [
        ({}, {"PIP_EXTRA_INDEX_URL": "https://download.pytorch.org/whl/cpu"}),
        ({"installer": "uv"}, {"UV_TORCH_BACKEND": "cpu"}),
        ({"installer": "uv", "install_args": ["--index", "https://mirror.invalid"]}, {}),
        ({"install_args": ["--index-url", "https://mirror.invalid"]}, {}),
    ],
)
def test_the_torch_that_a_recipe_prefers_is_only_a_default(tmp_path, monkeypatch, keys, given):
    recipe = {"REGRESS_TORCH_BUILD": "cpu", "TORCH_CPU_INDEX": "", "HOME": str(tmp_path)}
    monkeypatch.setattr(builds.variables, "for_installs", lambda: recipe)
    builder = builds.Builder(tmp_path, tmp_path, print)
    install = builder._needed_install(Environment(requires=["torch"], **keys), tmp_path)
    assert install.variables == given
