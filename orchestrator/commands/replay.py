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
from contextlib import closing
from pathlib import Path, PurePosixPath
from typing import Any

from orchestrator.artifacts.bundles import FORMAT, MANIFEST
from orchestrator.environments import torch_builds
from orchestrator.executors.machine import Machine
from orchestrator.shared.errors import GREEN, RED, UsageError, no_such
from orchestrator.spec import tables
from orchestrator.spec.pipeline import Pipeline, load

LARGEST_CONTENT = 4 * 2**30
PIN = re.compile(r"\w[\w.-]*==[\w.!+-]+")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "This runs the code in the zip. Exit status: 1 if the bug shows, 0 if not."
    parser.add_argument("zip", type=Path, metavar="ZIP")
    parser.add_argument("-f", "--file", metavar="PIPELINE", help="default: pipeline.toml, if any")
    parser.add_argument("--environment", metavar="NAME", help="default: the one that it failed in")


def main(arguments: argparse.Namespace) -> int:
    with tempfile.TemporaryDirectory(prefix="regress-replay-") as name:
        folder = Path(name)
        manifest = _unpack(arguments.zip, folder)
        pipeline, chosen = _environment(arguments, manifest, folder)
        with closing(Machine(pipeline, lambda text: print(text, file=sys.stderr))) as machine:
            environment = machine.environment(chosen)
            seen, here = manifest.get("torch"), environment.packages.get("torch")
            if seen and seen != here:
                print(f"note: it failed on torch {seen!r}, and this is {here!r}", file=sys.stderr)
            command = [environment.interpreter, "repro.py"]
            status = subprocess.run(command, cwd=folder, env=environment.variables).returncode
    how = f"died of signal {-status}" if status < 0 else f"ended with status {status}"
    print(f"repro.py {how}" if status else "repro.py passes: the bug does not show here")
    return RED if status else GREEN


def _unpack(path: Path, folder: Path) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            _refuse_what_is_no_bundle(path, archive)
            archive.extractall(folder)
            names = archive.namelist()
            manifest = dict(json.loads(archive.read(MANIFEST))) if MANIFEST in names else {}
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except (zipfile.BadZipFile, zlib.error, ValueError, TypeError, RuntimeError) as error:
        raise UsageError(f"{path}: not a bundle of regress: {error}") from None
    if manifest.get("format", FORMAT) != FORMAT:
        found = manifest["format"]
        raise UsageError(f"{path}: this regress reads format {FORMAT}, not {found}. Upgrade it.")
    return manifest


def _refuse_what_is_no_bundle(path: Path, archive: zipfile.ZipFile) -> None:
    for name in archive.namelist():
        if name.startswith(("/", "\\")) or ".." in PurePosixPath(name.replace("\\", "/")).parts:
            raise UsageError(f"{path}: the entry {name!r} points outside the zip")
    if sum(entry.file_size for entry in archive.infolist()) > LARGEST_CONTENT:
        raise UsageError(f"{path}: holds more than the limit of {LARGEST_CONTENT // 2**30} GiB")
    if "repro.py" not in archive.namelist():
        raise UsageError(f"{path}: has no repro.py")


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
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "regress")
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
