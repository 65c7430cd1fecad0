import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tomli

from orchestrator.commands.workflows import scaffold, source

REPOSITORY = Path(__file__).parents[2]
WORKFLOW = Path(".github/workflows/regress.yml")
URL = "https://git.example/team/regress.git"


def test_a_new_project_is_valid_and_has_its_sessions(command, monkeypatch):
    assert command("init", "--source", URL)[0] == 0
    assert command("list") == (0, "models/mlp@inductor\nmodels/mlp@inductor+wrong_relu\n")
    assert WORKFLOW.read_text().count(f'pip install "regress-gate @ git+{URL}"') == 3
    block = tomli.loads(Path("noxfile.py").read_text().splitlines()[1].removeprefix("# "))
    assert f"regress-gate @ git+{URL}" in block["dependencies"]
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY))
    listing = [sys.executable, "-m", "nox", "-l", "--script-mode=none"]
    assert "backend-inductor" in subprocess.check_output(listing, text=True)


def test_nothing_is_overwritten(command):
    Path("noxfile.py").write_text("mine")
    Path("pipeline.toml").symlink_to("elsewhere")
    assert "kept   noxfile.py" in command("init", "--source", URL)[1]
    assert Path("noxfile.py").read_text() == "mine"
    assert WORKFLOW.exists() and not Path("elsewhere").exists()


def test_a_bare_name_is_no_source(command):
    status, said = command("init", "--source", "regress")
    assert status == 2 and "git URL" in said
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize(
    ("given", "written"),
    [
        ("git@git.example:team/r.git", "git+ssh://git@git.example/team/r.git"),
        ("https://me:token@git.example/r.git@v1", "git+https://git.example/r.git@v1"),
        ('https://git.example/"$(x)`\n', "git+https://git.example/%22%24%28x%29%60%0A"),
    ],
)
def test_a_source_is_fit_to_commit(given, written):
    assert source.given_source(given) == written


@pytest.mark.parametrize(
    ("origin", "written", "warned"),
    [
        ({"url": URL, "vcs_info": {"vcs": "git", "commit_id": "abc"}}, f"git+{URL}@abc", False),
        ({"url": "file:///wheels/r.whl", "archive_info": {}}, "file:///wheels/r.whl", True),
    ],
)
def test_the_source_is_where_regress_came_from(command, monkeypatch, origin, written, warned):
    installed = Path("site/regress_gate-1.dist-info").absolute()
    installed.mkdir(parents=True)
    (installed / "METADATA").write_text("Name: regress-gate\nVersion: 1\n")
    (installed / "direct_url.json").write_text(json.dumps(origin))
    monkeypatch.syspath_prepend(installed.parent)
    status, said = command("init")
    assert (status, "warning" in said) == (0, warned)
    assert f'"regress-gate @ {written}"' in WORKFLOW.read_text()


def test_this_repository_uses_the_same_workflow():
    suites = ("operators", "pretrained", "dynamic", "generated", "reported")
    nightly = scaffold.workflow(".", suites, shards=4)
    assert (REPOSITORY / WORKFLOW).read_text() == scaffold.workflow(".")
    assert (REPOSITORY / WORKFLOW.with_name("nightly.yml")).read_text().startswith(nightly)


@pytest.mark.skipif(not shutil.which("actionlint"), reason="no actionlint on PATH")
def test_every_workflow_is_clean_under_actionlint(command):
    command("init", "--source", URL)
    files = [WORKFLOW, *(REPOSITORY / WORKFLOW.parent).glob("*.yml")]
    linted = subprocess.run(["actionlint", *files], capture_output=True, text=True)
    assert (linted.returncode, linted.stdout) == (0, "")
