"""Files that were built elsewhere, which a case names in get_artifact()."""

from __future__ import annotations

import zipfile
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from orchestrator.model.trials import Stage

BUILT_STAGE = "artifact"  # at fault, if a fresh export is not
PROGRAM = "exported program's .pt2"  # as opposed to AOTInductor's package
KINDS = (".onnx", ".xml", ".pte", ".pt2")
WEIGHTS = (".bin", ".data", ".onnx.data", ".onnx_data")  # the endings of a file's neighbours


def kind_of(file: Path) -> str:
    if file.suffix not in KINDS:
        raise ValueError(f"get_artifact() names {file.name}. It must be one of {', '.join(KINDS)}")
    # A runtime reads natively. Only what Python has opened is sure to count as the case's data.
    for part in filter(Path.is_file, [file, *map(file.with_suffix, WEIGHTS)]):
        part.open("rb").close()
    if file.suffix != ".pt2":
        return file.suffix
    if not zipfile.is_zipfile(file):
        raise ValueError(f"get_artifact() names {file.name}, which is not a whole .pt2 archive")
    with zipfile.ZipFile(file) as archive:
        return ".pt2" if any("/aotinductor/" in x for x in archive.namelist()) else PROGRAM


def require_fit(
    kind: str,
    runs_files: Mapping[str, Collection[str]],
    compiler: str,
    stages: Sequence[Stage],
    checked: Collection[str],
) -> None:
    """Raises ValueError if the backend would have to pass over the file, or over a check."""
    if stages[0].name not in runs_files.get(kind, ()):
        raise ValueError(
            f'get_artifact() gives a {kind} file, which this backend of "{compiler}" cannot run. '
            "Put the case in a suite whose `backends` can"
        )
    *left_out, last = (stage.name for stage in stages if stage.name in runs_files[kind])
    for name in (x for x in left_out if x in checked):
        raise ValueError(
            f'the stage "{name}" has checks, and does not run for the file of get_artifact(). '
            f'Those of "{last}" look at that file'
        )
