# /// script
# requires-python = ">=3.10"
# dependencies = [
#   "filelock>=3.13", "jinja2>=3.1", "junit-xml>=1.9", "nox>=2025.2.9", "packaging>=23",
#   "psutil>=5.9", "pydantic>=2.10", "rich>=13.7", "tomli>=2.0", "tomlkit>=0.13",
# ]
# tool.nox.script-venv-backend = "virtualenv"
# ///
"""`nox -s regress` runs the gate, `nox -s tests` its tests, and `nox -s lint` the linters."""

import argparse
import shutil
import sys
from pathlib import Path

import nox
import tomlkit

sys.path.insert(0, str(Path(__file__).parent))

from orchestrator.sessions import add_sessions

add_sessions("pipeline.toml")


IN_PARALLEL = ["--numprocesses=auto", "--dist=loadfile", "--durations=10"]
# The oldest torch, the newest that an ExecuTorch pairs with, and the newest of all.
RELEASES = {"2.10.0": [], "2.15.0": ["executorch==1.6.0", "apache-tvm"], "2.16.0": []}
QUICK_TESTS = [
    "tests/backends/test_inductor.py",
    "tests/backends/test_joined_builds.py",
    "tests/backends/test_private_names.py",
    "tests/capture/test_verdicts.py",
    "tests/culprits/test_switches.py",
    "tests/culprits/test_plugin_parts.py",
    "tests/health/test_recorder.py",
    "tests/judge/test_values.py",
    "tests/judge/test_aspects.py",
]
OTHER_COMPILERS_TESTS = [
    "tests/backends/test_executorch.py",
    "tests/culprits/test_other_compilers.py",
]


def install(session: nox.Session, group: str, *more: str) -> None:
    """Without regress itself: a worker or a reproducer that leaned on it must fail."""
    project = nox.project.load_toml("pyproject.toml")
    needed = [*project["project"]["dependencies"], *project["dependency-groups"][group]]
    session.install(*needed, *more)


@nox.session(default=False, reuse_venv=True, venv_backend="venv")
def tests(session: nox.Session) -> None:
    """Run the tests. Arguments after -- go to pytest."""
    install(session, "tests")
    session.run("pytest", *(session.posargs or [*IN_PARALLEL, "-m", "not exhaustive"]))


@nox.session(default=False, reuse_venv=True, venv_backend="venv")
def exhaustive(session: nox.Session) -> None:
    """Run the tests that are too slow for every push."""
    install(session, "tests")
    session.run("pytest", *IN_PARALLEL, "-m", "exhaustive", *session.posargs)


@nox.session(default=False, reuse_venv=True, venv_backend="venv")
@nox.parametrize("torch", list(RELEASES), ids=list(RELEASES))
def releases(session: nox.Session, torch: str) -> None:
    """Run a quick part of the tests on the oldest and the newest supported releases."""
    install(session, "releases", f"torch=={torch}", *RELEASES[torch])
    files = QUICK_TESTS + (OTHER_COMPILERS_TESTS if RELEASES[torch] else [])
    # Those bugs are of the pinned torch, and a later one may have mended them.
    session.run("pytest", *IN_PARALLEL, "-k", "not public_report", *session.posargs, *files)


@nox.session(default=False, reuse_venv=True, venv_backend="venv")
def lint(session: nox.Session) -> None:
    """Run ruff on all code, and mypy and import-linter on the source."""
    install(session, "lint")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    session.run("lint-imports", "--no-cache", env={"PYTHONPATH": "."})


@nox.session(default=False, reuse_venv=True, venv_backend="venv")
def gpu(session: nox.Session) -> None:
    """Check an NVIDIA GPU machine. `-- --interpreter PYTHON` uses that one's torch."""
    parser = argparse.ArgumentParser(prog="nox -s gpu --", allow_abbrev=False)
    parser.add_argument("--interpreter", help="an existing Python, in place of a new environment")
    options, flags = parser.parse_known_args(session.posargs)
    pipeline = Path("suites/gpu/pipeline.toml")
    tables, python = tomlkit.parse(pipeline.read_text()), f"{session.bin}/python"
    if options.interpreter:
        python = shutil.which(options.interpreter) or session.error(
            f"no {options.interpreter} here"
        )
    else:
        install(session, "releases", *tables["environments"]["torch"]["requires"].unwrap())
    tables["environments"] = {"torch": {"interpreter": str(Path(python).absolute())}}
    pipeline = pipeline.with_name("pipeline.local.toml")
    pipeline.write_text(tomlkit.dumps(tables))
    command = ["-m", "orchestrator", "run", "-f", str(pipeline), "--artifacts", "artifacts/gpu"]
    session.run(sys.executable, *command, "--no-cache", *flags, external=True)
    session.run(python, "-m", "pytest", "tests/devices/test_on_gpu.py", external=True)
    hunt = ["hunt", "-f", str(pipeline), "--artifacts", "artifacts/gpu-hunt", "--minutes", "2"]
    # A bug that it finds is news of the compiler, and no fault of regress.
    command = ["-m", "orchestrator", *hunt, "--backend", "cuda"]
    session.run(sys.executable, *command, success_codes=[0, 1], external=True)


@nox.session(default=False, reuse_venv=True, venv_backend="venv")
def benchmark(session: nox.Session) -> None:
    """Run a script of benchmarks/, as in `nox -s benchmark -- reduction`."""
    name, *arguments = session.posargs or ["reduction"]
    groups = nox.project.load_toml("pyproject.toml")["dependency-groups"]
    install(session, "tests", *groups.get(name, groups["peers"]))
    session.run("python", f"benchmarks/{name}.py", *arguments)
