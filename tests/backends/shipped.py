"""Run a pipeline that the repository ships, without installing torch for it."""

import shutil
import sys

import tomlkit
from support import REPOSITORY


def adopt(project, folder, change=lambda pipeline: None):
    """Copies `folder` into the project, with every backend in this interpreter's environment."""
    made = shutil.ignore_patterns(".regress", "artifacts", "build", "*.egg-info", "__pycache__")
    shutil.copytree(REPOSITORY / folder, project.root, dirs_exist_ok=True, ignore=made)
    path = project.root / "pipeline.toml"
    pipeline = tomlkit.parse(path.read_text()).unwrap()
    shipped = pipeline["environments"]
    pipeline["environments"] = {"here": {"interpreter": sys.executable}}
    for backend in pipeline["backends"].values():
        backend.pop("environment", None)
    if len(shipped) == 1:
        (only,) = shipped.values()
        pipeline["environments"]["here"] |= {k: only[k] for k in ("build", "preload") if k in only}
    change(pipeline)
    path.write_text(tomlkit.dumps(pipeline))


def script_of(run, test_id):
    return run.bundle(test_id).read("repro.py").decode()


def dumped(run, test_id):
    return {name.rpartition("/")[2]: run.artifacts / name for name in run[test_id]["files"]}
