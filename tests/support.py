"""A project in a temporary folder, driven through the real `regress` command."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
import zipfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[1]
FIXTURES = REPOSITORY / "tests" / "fixtures"
REGRESS = [sys.executable, "-m", "orchestrator"]

ENVIRONMENT = f"""
version = 1
[environments.here]
interpreter = {json.dumps(sys.executable)}
"""
TOY_BACKEND = """
[backends.toy]
compiler = "toy:correct"
"""
SUITE = """
[suites.s]
cases = ["cases/*.py"]
"""


def case_text(forward="torch.relu(x)", inputs="[torch.randn(2, 3)]", init="", more=""):
    """`forward` is an expression of `x`, or the whole method's arguments and body."""
    if not forward.lstrip().startswith("def "):
        forward = f"def forward(self, x):\n    return {forward}"
    constructor = "def __init__(self):\n    super().__init__()\n" + indented(init)
    methods = indented(constructor) + "\n" + indented(forward)
    return (
        f"import torch\nfrom torch import nn\n\nclass Model(nn.Module):\n{methods}\n"
        f"def get_inputs():\n    return {inputs}\n\n{textwrap.dedent(more)}"
    )


def indented(text):
    return textwrap.indent(textwrap.dedent(text).strip("\n"), "    ") + "\n"


@dataclass
class Run:
    status: int
    output: str
    artifacts: Path

    @property
    def report(self):
        return json.loads((self.artifacts / "results.json").read_text())

    def __post_init__(self):
        """Read at once, since the next run replaces the file."""
        exists = (self.artifacts / "results.json").exists()
        self.results = {x["id"]: x for x in self.report["results"]} if exists else {}

    def __getitem__(self, test_id):
        return self.results[test_id]

    def column(self, key):
        return {test_id: result[key] for test_id, result in self.results.items()}

    def bundle(self, test_id):
        return zipfile.ZipFile(self.artifacts / self[test_id]["bundle"])


class Project:
    def __init__(self, root):
        self.root = Path(root)
        self.root.mkdir(parents=True, exist_ok=True)
        shutil.copy(FIXTURES / "toy.py", self.root)

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        return path

    def case(self, name, *args, **kwargs):
        return self.write(f"cases/{name}.py", case_text(*args, **kwargs))

    def pipeline(self, more="", backends=TOY_BACKEND, suites=SUITE, environments=ENVIRONMENT):
        """`more` comes last, so its first lines may add keys to the suite."""
        parts = (environments, backends, suites, more)
        return self.write("pipeline.toml", "\n".join(map(textwrap.dedent, parts)))

    def start(self, *arguments, env=None, **options):
        return subprocess.Popen(
            [*REGRESS, *map(str, arguments)],
            cwd=self.root,
            env={**clean_environment(), **(env or {})},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            **options,
        )

    def regress(self, *arguments, env=None):
        arguments = list(map(str, arguments))
        process = self.start(*arguments, env=env)
        output, _ = process.communicate(timeout=900)
        print(output)
        named = "--artifacts" in arguments and arguments[arguments.index("--artifacts") + 1]
        return Run(process.returncode, output, self.root / (named or "artifacts"))

    def run(self, *arguments, env=None):
        return self.regress("run", *arguments, env=env)


def clean_environment():
    """Under GitHub Actions, a test's own runs must not write to the job's summary."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("GITHUB_")}
    return {**kept, "PYTHONPATH": str(REPOSITORY)}


def run_reproducer(bundle, folder):
    bundle.extractall(folder)
    return run_script(folder)


def run_script(folder):
    """Its repro.py, in a fork of one warm interpreter that cannot import regress."""
    server = _script_server()
    print(folder, file=server.stdin, flush=True)
    status = int(server.stdout.readline())
    log = Path(folder, "log").read_text(errors="replace")
    Path(folder, "log").unlink()
    return subprocess.CompletedProcess("repro.py", status, log, log)


@cache
def _script_server():
    """It ends when its input closes, with this process."""
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return subprocess.Popen(
        [sys.executable, "-B", Path(__file__).with_name("script_server.py")],
        env=env | {"TORCHINDUCTOR_COMPILE_THREADS": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )
