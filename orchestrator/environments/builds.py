"""Have nox build an environment when it is missing or out of date, and run its build commands."""

from __future__ import annotations

import datetime
import fcntl
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock

from orchestrator.environments import torch_builds, variables
from orchestrator.environments.requirements import CREDENTIALS, InstallInputs
from orchestrator.files.digests import Digests
from orchestrator.files.folders import make_ignored_folder
from orchestrator.model.bug_ids import digest
from orchestrator.model.errors import InfrastructureError
from orchestrator.spec import tables
from orchestrator.spec.links import interpreter_path

LOG_LINES = 25


@dataclass
class Install:
    """What must be installed to bring an environment up to date."""

    stamp: dict[str, str]  # all that it will then have been made of
    projects: list[Path]  # its local requirements
    from_scratch: bool
    variables: dict[str, str]  # for the installer
    calls: list[list[str]] = field(default_factory=list)  # the arguments of each `pip install`


class Builder:
    """Holds the environments that it prepared against a rebuild by another run, until `close`."""

    def __init__(self, root: Path, state: Path, announce: Callable[[str], None]) -> None:
        self.root, self.state, self.announce = root, state, announce
        self.held = ExitStack()
        self.running: set[int] = set()
        self.closed = threading.Event()

    def prepare(self, name: str, spec: tables.Environment) -> str:
        """Returns the environment's interpreter. Raises InfrastructureError."""
        if spec.interpreter and not spec.build:
            return self._interpreter(spec.interpreter)
        folder = self.state / "environments" / name
        make_ignored_folder(folder)
        # One lock lets a single run build. The other is shared by the runs that use the result.
        with FileLock(folder / "building.lock"):
            in_use = self.held.enter_context((folder / "in-use.lock").open("w"))
            install = None if spec.interpreter else self._needed_install(spec, folder)
            if install or spec.build:
                try:
                    fcntl.flock(in_use, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    text = f'the environment "{name}" must be rebuilt, but another run is using it'
                    raise InfrastructureError(text) from None
            if install:
                self._install(name, spec, folder, install)
            if spec.build:
                self.announce(f"building in the environment {name}")
                self._nox(f'the build of the environment "{name}"', spec, folder, [], spec.build)
            # Other runs may use it too from here on, but none may rebuild it.
            fcntl.flock(in_use, fcntl.LOCK_SH)
        return self._interpreter(spec.interpreter or str(_python_in(folder)))

    def close(self) -> None:
        self.closed.set()
        for pid in list(self.running):
            with suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL)
        self.held.close()

    def _interpreter(self, name: str) -> str:
        if path := interpreter_path(self.root, name):
            return path
        raise InfrastructureError(f'the interpreter "{name}" is not there')

    def _needed_install(self, spec: tables.Environment, folder: Path) -> Install | None:
        settings = {**variables.for_installs(), **spec.variables}
        with _digests_in(folder) as digests:
            inputs = InstallInputs(self.root, spec, settings, digests)
            packages = {" ".join(package.arguments): package for package in inputs.packages}
            stamp = {name: inputs.digest_of(package) for name, package in packages.items()}
        for_torch = {}
        if not inputs.chooses_torch:
            for_torch = torch_builds.installer_variables(spec.installer, settings)
        stamp["recipe"], found = _recipe(spec, folder, inputs, for_torch), _read_stamp(folder)
        from_scratch = found.get("recipe") != stamp["recipe"] or not _python_in(folder).exists()
        changed = [x for name, x in packages.items() if found.get(name) != stamp[name]]
        if not (from_scratch or changed):
            return None
        install = Install(stamp, [x.path for x in inputs.packages], from_scratch, for_torch)
        if not from_scratch:
            again = [argument for package in changed for argument in package.arguments]
            install.calls.append([*spec.install_args, "--force-reinstall", "--no-deps", *again])
        # After a reinstall, this brings what the changed packages newly depend on.
        if spec.requires:
            install.calls.append([*spec.install_args, *_arguments(spec.requires)])
        return install

    def _install(self, name: str, spec: tables.Environment, folder: Path, install: Install) -> None:
        self.announce(f"installing the environment {name}")
        # Until the stamp is back, the environment counts as half built.
        (folder / "stamp.json").unlink(missing_ok=True)
        if install.from_scratch:
            shutil.rmtree(_python_in(folder).parents[1], ignore_errors=True)
        with self._clean_setuptools_build(install.projects, folder) as settings:
            spec = spec.model_copy(
                update={"variables": settings | install.variables | spec.variables}
            )
            self._nox(f'installing the environment "{name}"', spec, folder, install.calls, [])
        (folder / "stamp.json").write_text(json.dumps(install.stamp))

    @contextmanager
    def _clean_setuptools_build(
        self, projects: list[Path], folder: Path
    ) -> Iterator[dict[str, str]]:
        """setuptools builds inside a local project, and would install again what an earlier
        build left there, a deleted module too."""
        base = Path("build", f"regress-{uuid.uuid4().hex}")
        (folder / "setuptools.cfg").write_text(f"[build]\nbuild_base = {base}\n")
        try:
            yield {"DIST_EXTRA_CONFIG": str(folder / "setuptools.cfg")}
        finally:
            for project in projects:
                shutil.rmtree(project / base, ignore_errors=True)
                with suppress(OSError):
                    (project / base.parent).rmdir()

    def _nox(
        self, what: str, spec: tables.Environment, folder: Path, installs: list, commands: list
    ) -> None:
        lifeline, keep_alive = os.pipe()  # nox ends itself when this closes, as after a SIGKILL
        order = {"root": str(self.root), "installs": installs, "commands": commands}
        order |= {"lifeline": str(lifeline), "python": spec.python or "", "backend": "none"}
        command = [sys.executable, "-m", "nox", "--nocolor", "--error-on-missing-interpreters"]
        command += ["-f", str(Path(__file__).with_name("buildfile.py")), "--envdir", str(folder)]
        settings = {
            **variables.for_installs(),
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            **spec.variables,
        }
        if spec.interpreter:
            scripts = (self.root / os.path.expanduser(spec.interpreter)).parent
            settings["PATH"] = os.pathsep.join([str(scripts), settings.get("PATH", os.defpath)])
        else:
            order["backend"] = "uv" if spec.installer == "uv" else "venv"
        log = folder / "build.log"
        with log.open("wb") as output, open(lifeline), open(keep_alive, "w"):
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env={**settings, "REGRESS_ORDER": json.dumps(order)},
                pass_fds=[lifeline],
                start_new_session=True,
            )
            self.running.add(process.pid)
            # `close` may have run just before this process was on its list.
            if self.closed.is_set():
                os.killpg(process.pid, signal.SIGKILL)
            status = process.wait()
            self.running.discard(process.pid)
        if status:
            raise InfrastructureError(variables.redact(f"{what} failed: {_reason(log)}"))


def _recipe(
    spec: tables.Environment, folder: Path, inputs: InstallInputs, for_torch: dict[str, str]
) -> str:
    today = datetime.date.today()
    period = {"daily": today, "weekly": today.isocalendar()[:2], "always": uuid.uuid4()}
    recipe = [spec.requires, spec.python, spec.installer, spec.install_args, spec.variables]
    if for_torch:
        recipe.append(CREDENTIALS.sub("", repr(for_torch)))
    # The folder is part of it, since a virtual environment does not survive a move.
    return digest([recipe, inputs.recipe, str(folder), repr(period.get(spec.refresh))])


@contextmanager
def _digests_in(folder: Path) -> Iterator[Digests]:
    file = folder / "digests.json"
    digests = Digests(file.read_bytes() if file.exists() else b"")
    yield digests
    if digests.grown:
        file.write_bytes(digests.saved())


def _python_in(folder: Path) -> Path:
    # nox picks the folder's name: it adds the version of Python, and hashes a long path.
    return next(filter(Path.is_dir, folder.iterdir()), folder / "environment") / "bin" / "python"


def _read_stamp(folder: Path) -> dict[str, str]:
    try:
        return dict(json.loads((folder / "stamp.json").read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _arguments(requires: list[str]) -> list[str]:
    return [part for x in requires for part in (x.split(None, 1) if x.startswith("-") else [x])]


def _reason(log: Path) -> str:
    lines = [line for line in log.read_text(errors="replace").splitlines() if line.strip()]
    errors = [line.strip() for line in lines if re.search(r"^\s*(ERROR|error)\b|: error: ", line)]
    from_nox = [line[6:] for line in lines if re.match("nox > .*(failed|not found)", line)]
    headline = next(iter(errors[-1:] + from_nox), "")
    return "\n".join([headline, *lines[-LOG_LINES:], f"The whole log is {log}"])
