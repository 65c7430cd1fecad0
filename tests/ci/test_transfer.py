import os
import subprocess

import pytest

from orchestrator.machines import transfer
from orchestrator.model.errors import UsageError
from orchestrator.spec.pipeline import load

PIPELINE = """
version = 1
environments.main.requires = []
backends.x.compiler = "inductor"
suites.m = { cases = ["../models/a.py"], depends = ["*.weights"] }
"""


@pytest.fixture
def pipeline(tmp_path):
    files = {"gate/pipeline.toml": PIPELINE, "gate/.gitignore": "*.weights\nprivate\n"}
    others = ["gate/a.weights", "gate/private", "gate/tool", "models/a.py", "models/b.py", "other"]
    for name, text in (dict.fromkeys(others, "") | files).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "gate/tool").chmod(0o755)
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    return load(tmp_path / "gate/pipeline.toml")


def test_a_worker_gets_what_git_shows_and_what_the_pipeline_names(pipeline, tmp_path):
    packed, root = transfer.pack_project(pipeline)
    there = transfer.unpack(packed, tmp_path / "worker")
    files = {str(path.relative_to(there)) for path in there.rglob("*") if path.is_file()}
    assert files == {
        *("gate/pipeline.toml", "gate/.gitignore", "gate/a.weights", "gate/tool"),
        *("models/a.py", "models/b.py"),
    }
    assert os.access(there / root / "tool", os.X_OK)


def test_a_project_that_is_too_large_is_refused(pipeline):
    os.truncate(pipeline.root / "a.weights", transfer.LARGEST_PROJECT + 1)
    with pytest.raises(UsageError, match=r"a\.weights"):
        transfer.pack_project(pipeline)
