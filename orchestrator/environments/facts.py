"""What there is to know of a prepared environment: its packages, and all that can sway a result."""

from __future__ import annotations

import getpass
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.utils import canonicalize_name

from orchestrator import __version__
from orchestrator.environments import variables
from orchestrator.files.digests import Digests, file_digest, walk
from orchestrator.model.bug_ids import digest
from orchestrator.model.built_in import TELEMETRY_OFF
from orchestrator.model.errors import InfrastructureError
from orchestrator.spec import tables

PACKAGE = Path(__file__).resolve().parents[1]
# A fixed hash seed makes compilers repeat themselves. NumPy would start threads before the fork.
DEFAULTS = {"PYTHONHASHSEED": "0", "OPENBLAS_NUM_THREADS": "1"}
# Threads that each make many small system calls spend their time fighting over the GIL.
ONE_WALK_AT_A_TIME = threading.Lock()
OLDEST_PYTHON = (3, 10)
ASK_FOR_FACTS = (
    "import json, os, site, sys; print(json.dumps([sys.version_info[:3], sys.version, "
    "site.getsitepackages() + ([site.getusersitepackages()] if site.ENABLE_USER_SITE else []), "
    "sys.path, os.path.dirname(os.__file__)]))"
)


@dataclass(frozen=True)
class Environment:
    interpreter: str
    variables: dict[str, str]
    python: str
    packages: dict[str, str]
    platform: str
    processor: str
    cpu_flags: frozenset[str]
    fingerprint: str
    import_roots: tuple[str, ...] = ()  # editable installs, PYTHONPATH and the like
    site_folders: tuple[str, ...] = ()

    def providers(self, modules: Collection[str]) -> list[str]:
        """The installed packages that these top-level modules come from."""
        from importlib.metadata import distributions

        unnamed = {x for x in modules if canonicalize_name(x) not in self.packages}
        installed = distributions(path=list(self.site_folders)) if unnamed else ()
        return [
            *(x for x in modules if x not in unnamed),
            *(x.name for x in installed if unnamed & _top_level(x.read_text("RECORD") or "")),
        ]


def _top_level(record: str) -> set[str]:
    return set(re.findall(r"^(\w+)(?:/|\.py,)", record, re.MULTILINE))


def inspect(root: Path, interpreter: str, spec: tables.Environment) -> Environment:
    interpreter = _by_plain_path(Path(interpreter).absolute())
    settings = {**DEFAULTS, **variables.inherited(), **TELEMETRY_OFF, "PYTHONUNBUFFERED": "1"}
    # Compilers call programs that their packages install, such as flatc and ninja.
    search_path = [str(Path(interpreter).parent), settings.get("PATH", os.defpath)]
    settings |= {"PATH": os.pathsep.join(search_path), **spec.variables}
    version, build, site_folders, import_path, stdlib = _facts(interpreter, settings, root)
    name, flags = _processor()
    with ONE_WALK_AT_A_TIME:
        files = [list(_installed_state(Path(folder))) for folder in site_folders]
    depends = Digests().of_globs(root, spec.depends)
    installed = [
        *(build, name, sorted(flags), _cpp_compiler(settings), depends),
        files,
    ]
    # Inductor keys its kernels by their text alone, though the headers that they use may change.
    kernels = _shared_folder() / digest(installed)
    settings.setdefault("TORCHINDUCTOR_CACHE_DIR", str(kernels))
    return Environment(
        interpreter,
        settings,
        python=".".join(map(str, version)),
        packages=_packages([Path(root, folder) for folder in import_path if folder]),
        platform=f"{sys.platform}-{platform.machine()}",
        processor=name,
        cpu_flags=flags,
        fingerprint=digest([installed, settings, spec.preload, _gpus(), own_code()]),
        import_roots=_import_roots(root, import_path, site_folders, stdlib),
        site_folders=tuple(site_folders),
    )


def _import_roots(
    root: Path, import_path: list[str], site_folders: list[str], stdlib: str
) -> tuple[str, ...]:
    named = [root / folder for folder in import_path if folder]
    # An editable install may come through an import hook, and be missing from sys.path.
    for origin in (x for site in site_folders for x in Path(site).glob("*-info/direct_url.json")):
        with suppress(OSError, ValueError, LookupError, TypeError):
            facts = json.loads(origin.read_bytes())
            if facts["dir_info"]["editable"]:
                named.append(Path(unquote(urlsplit(facts["url"]).path)))
    covered = [Path(folder).resolve() for folder in (*site_folders, stdlib)]
    found = {path.resolve() for path in named if path.exists()}
    found = {path for path in found if not any(map(path.is_relative_to, covered))}
    return tuple(sorted(map(str, found - {PACKAGE.parent})))


def _shared_folder() -> Path:
    return Path(tempfile.gettempdir(), f"torchinductor_{getpass.getuser()}")


def _by_plain_path(interpreter: Path) -> str:
    """Inductor cannot link against a torch whose path has a space or a quote, so it gets a link."""
    home = interpreter.parents[1]
    if not re.search(r"[\s'\"\\]", str(home)) or not (home / "pyvenv.cfg").exists():
        return str(interpreter)
    link = _shared_folder() / f"environment-{digest(str(home))}"
    link.parent.mkdir(exist_ok=True)
    with suppress(FileExistsError):
        link.symlink_to(home)
    return str(link / interpreter.relative_to(home) if link.readlink() == home else interpreter)


def _facts(interpreter: str, settings: dict[str, str], root: Path) -> list:
    try:
        answer = subprocess.run(
            [interpreter, "-c", ASK_FOR_FACTS],
            env=settings,
            cwd=root,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=60,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise InfrastructureError(f"{interpreter} does not start: {error}") from None
    try:
        facts = json.loads(answer.stdout.splitlines()[-1])
    except (ValueError, IndexError):
        said = variables.redact(answer.stderr.decode(errors="replace")[-1000:])
        raise InfrastructureError(f"{interpreter} does not work as a Python: {said}") from None
    if tuple(facts[0]) < OLDEST_PYTHON:
        raise InfrastructureError(f"{interpreter} is Python {facts[1][:6]}; a worker needs 3.10")
    return list(facts)


def _packages(folders: list[Path]) -> dict[str, str]:
    """From the names of folders, since reading each package's metadata is far slower."""
    found: dict[str, str] = {}
    for folder in folders:
        for entry in folder.glob("*-*.dist-info"):
            name, _, version = entry.stem.partition("-")
            found.setdefault(canonicalize_name(name), version)  # the first on sys.path wins
    return dict(sorted(found.items()))


def _installed_state(folder: Path) -> Iterator[object]:
    """Installers record a hash of every file, so the same packages installed anew read the same.

    A file that is newer than the last install was edited or put there by hand.
    """
    records = sorted(folder.glob("*.dist-info/RECORD"))
    yield [file_digest(record) for record in records]
    installed_at = max((record.stat().st_mtime_ns for record in records), default=0)
    count, size, newer = 0, 0, []
    for _, files in walk(str(folder), lambda _, all: [x for x in all if x.name != "__pycache__"]):
        count += len(files)
        for entry in files:
            with suppress(OSError):
                size += (status := entry.stat()).st_size
                if status.st_mtime_ns > installed_at or entry.is_symlink():
                    newer.append((entry.path, status.st_size, status.st_mtime_ns))
    yield count, size, newer


def _cpp_compiler(settings: dict[str, str]) -> list[object]:
    names = [settings.get("CXX", "g++"), "g++", "clang++", "gcc"]
    paths = filter(None, (shutil.which(name, path=settings["PATH"]) for name in names))
    return [(real := os.path.realpath(path), os.stat(real).st_mtime_ns) for path in paths]


@cache
def _processor() -> tuple[str, frozenset[str]]:
    fields: dict[str, str] = {}
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().split("\n\n")[0].splitlines():
            name, _, value = line.partition(":")
            fields[name.strip()] = value.strip()
    name = fields.get("model name") or fields.get("CPU part") or platform.processor()
    return name, frozenset(fields.get("flags", fields.get("Features", "")).split())


@cache
def _gpus() -> str:
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    with suppress(OSError, subprocess.TimeoutExpired):
        return subprocess.run(query, capture_output=True, text=True, timeout=30).stdout
    return ""


@cache
def own_code() -> list[str]:
    """Between releases, the version number stays while the code changes."""
    return [__version__, *map(file_digest, sorted(PACKAGE.rglob("*.py")))]
