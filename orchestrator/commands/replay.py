"""regress replay"""

from __future__ import annotations

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import zipfile
import zlib
from collections import deque
from contextlib import closing
from pathlib import Path, PurePosixPath
from typing import Any

from orchestrator.artifacts.bundles import FORMAT, MANIFEST
from orchestrator.artifacts.publisher import private_folders, user_cache
from orchestrator.environments import torch_builds
from orchestrator.environments.facts import Environment
from orchestrator.machines.machine import Machine
from orchestrator.migrations import evidence_of_earlier_zip
from orchestrator.model.errors import BROKEN, GREEN, RED, UsageError, no_such
from orchestrator.model.privacy import SCRIPT
from orchestrator.spec import tables
from orchestrator.spec.pipeline import Pipeline, load

LARGEST_CONTENT = 4 * 2**30
MOST_LINES = 10_000
BROKEN_SCRIPT = re.compile(r'\A  File ".*repro\.py", line \d+\n')  # it does not even parse
PIN = re.compile(r"\w[\w.-]*==[\w.!+-]+")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "This runs the code in the zip. Exit status: 1 if the bug shows, 0 if the script passes, "
        "3 if it fails in another way, and 2 if its data was kept back and is not at hand."
    )
    parser.add_argument("zip", type=Path, metavar="ZIP")
    parser.add_argument("-f", "--file", metavar="PIPELINE", help="default: pipeline.toml, if any")
    parser.add_argument("--environment", metavar="NAME", help="default: the one that it failed in")


def main(arguments: argparse.Namespace) -> int:
    with tempfile.TemporaryDirectory(prefix="regress-replay-") as name:
        folder = Path(name)
        manifest = _unpack(_whole_zip(arguments), folder)
        pipeline, chosen = _environment(arguments, manifest, folder)
        with closing(Machine(pipeline, lambda text: print(text, file=sys.stderr))) as machine:
            environment = machine.environment(chosen)
            seen, here = manifest.get("torch"), environment.packages.get("torch")
            if seen and seen != here:
                print(f"note: it failed on torch {seen!r}, and this is {here!r}", file=sys.stderr)
            status, output = _run_script(environment, folder, pipeline.root)
        evidence = manifest.get("evidence") or evidence_of_earlier_zip(folder)
    return _verdict(status, output, evidence, is_crash=manifest.get("kind") == "crash")


def _run_script(environment: Environment, folder: Path, project: Path) -> tuple[int, str]:
    """Its exit status and the end of its output, which is shown as it comes."""
    lines: deque[str] = deque(maxlen=MOST_LINES)
    with subprocess.Popen(
        [environment.interpreter, SCRIPT],
        cwd=folder,
        # A kernel's script calls the project's own kernel, if it finds that.
        env={**environment.variables, "REGRESS_PROJECT": str(project)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    ) as process:
        for line in process.stdout or ():
            print(line, end="", flush=True)
            lines.append(line)
    return process.returncode, "".join(lines)


def _verdict(status: int, output: str, evidence: str | None, is_crash: bool) -> int:
    how = f"died of signal {-status}" if status < 0 else f"ended with status {status}"
    # A SyntaxError quotes its line, which may be the one that tells of the bug.
    has_failed = (status != 0 or is_crash) and not BROKEN_SCRIPT.search(output)
    if has_failed and evidence and re.search(evidence, f"{output}\nexit status {status}"):
        print(f"the bug shows: repro.py {how}")
        return RED
    if status == 0:
        print("repro.py passes: the bug does not show here")
        return GREEN
    print(
        f"repro.py {how}, but not as the bug does: the script is broken here, or met another "
        "failure. Compare its output with error.txt in the zip."
    )
    return BROKEN


def _whole_zip(arguments: argparse.Namespace) -> Path:
    """The given one, or its private twin if some of its files were kept back."""
    manifest = _unpack(arguments.zip, None)
    if not (kept_back := manifest.get("kept_back")):
        return Path(arguments.zip)
    # Only the name is taken from the zip, which may have come from anywhere.
    place = str(manifest.get("private_bundle"))
    for folder in private_folders(Path(arguments.file or "pipeline.toml").parent):
        twin = folder / PurePosixPath(place).name
        if twin.is_file() and _unpack(twin, None).get("test") == manifest.get("test"):
            print(f"note: its data was kept back, so this runs {twin}", file=sys.stderr)
            return twin
    raise UsageError(
        f"{arguments.zip}: the bug needs files that were kept back as private: {kept_back!r}. "
        f"Replay {place!r} on the machine that ran the test, or run the test again with "
        "include_data = true under [diagnostics]."
    )


def _unpack(path: Path, folder: Path | None) -> dict[str, Any]:
    """Returns the manifest. Without a folder, nothing else is read."""
    try:
        with zipfile.ZipFile(path) as archive:
            _refuse_what_is_no_bundle(path, archive)
            names = archive.namelist()
            manifest = dict(json.loads(archive.read(MANIFEST))) if MANIFEST in names else {}
            re.compile(manifest.get("evidence", ""))
            if folder:
                archive.extractall(folder)
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except (zipfile.BadZipFile, zlib.error, re.error, ValueError, TypeError, RuntimeError) as error:
        raise UsageError(f"{path}: not a bundle of regress: {error}") from None
    if manifest.get("format", FORMAT) != FORMAT:
        found = manifest["format"]
        raise UsageError(f"{path}: this regress reads format {FORMAT}, not {found}. Upgrade it.")
    if SCRIPT not in names and not manifest.get("kept_back"):
        raise UsageError(f"{path}: has no {SCRIPT}")
    return manifest


def _refuse_what_is_no_bundle(path: Path, archive: zipfile.ZipFile) -> None:
    for name in archive.namelist():
        if name.startswith(("/", "\\")) or ".." in PurePosixPath(name.replace("\\", "/")).parts:
            raise UsageError(f"{path}: the entry {name!r} points outside the zip")
    if sum(entry.file_size for entry in archive.infolist()) > LARGEST_CONTENT:
        raise UsageError(f"{path}: holds more than the limit of {LARGEST_CONTENT // 2**30} GiB")


def _environment(
    arguments: argparse.Namespace, manifest: dict[str, Any], folder: Path
) -> tuple[Pipeline, str]:
    """The pipeline's own, or away from its project one made from the bundle's requirements."""
    if arguments.file or arguments.environment or Path("pipeline.toml").exists():
        pipeline = load(arguments.file or "pipeline.toml", needs_suites=False)
        name, known = (
            arguments.environment or manifest.get("environment"),
            pipeline.file.environments,
        )
        if isinstance(name, str) and name in known:
            return pipeline, name
        if arguments.environment:
            raise UsageError(f"--environment: {no_such('environment', str(name), known)}")
    listed = folder / "requirements.txt"
    pins = listed.read_text(errors="replace").split() if listed.exists() else []
    if not pins or not all(map(PIN.fullmatch, pins)):
        raise UsageError(f"{arguments.zip}: requirements.txt must list name==version, one a line")
    home = user_cache()
    home.mkdir(parents=True, exist_ok=True)
    name = "_".join(pins).replace("==", "-")[:200]
    build = str(manifest.get("torch", ""))
    # An index that is set for this machine may be the only one that it reaches.
    is_set = any(
        os.environ.get(x) for x in ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS")
    )
    index = None if is_set else torch_builds.index_of(build)
    more = ["--extra-index-url", index] if index else []
    environments = {name: tables.Environment(requires=pins, install_args=more)}
    file = tables.PipelineFile.model_construct(version=1, environments=environments)
    return Pipeline(home / "pipeline.toml", file), name
