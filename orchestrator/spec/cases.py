"""Find a suite's case files and name them, without importing any."""

from __future__ import annotations

import glob
import itertools
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from orchestrator.model.formats import CaseFormat
from orchestrator.model.trials import CaseRef

FORMATS: dict[str, CaseFormat] = {
    ".py": "python",
    ".pt2": "exported",
    ".relax": "relax",
    ".txt": "relax",
    ".yaml": "operator_list",
    ".yml": "operator_list",
}
RELAX_MODULE = re.compile(rb"^@(?:I|tvm\.script)\.ir_module", re.MULTILINE)
INPUTS, MODEL = re.compile(rb"\bget_(inputs|calls)\b"), re.compile(rb"\b(Model|get_model)\b")


def matches(root: Path, pattern: str) -> list[str]:
    """A path that exists stands for itself, whatever brackets its name has."""
    if os.path.exists(root / pattern):
        return [os.path.normpath(pattern)]
    found = glob.glob(pattern, root_dir=root, recursive=True)
    return sorted(map(os.path.normpath, found), key=natural_order)


def natural_order(text: str) -> list[Any]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", text))]


def case_at(root: Path, location: str) -> CaseRef | None:
    path = root / location
    if path.is_dir():
        return CaseRef("fuzzer", location) if (path / "code.txt").is_file() else None
    if path.suffix not in FORMATS or path.name == "__init__.py" or not path.is_file():
        return None
    if path.suffix == ".py" and RELAX_MODULE.search(path.read_bytes()):
        return CaseRef("relax", location)
    return CaseRef(FORMATS[path.suffix], location)


def is_script(path: Path) -> bool:
    """A Python file that is no case: it lacks a model or its inputs, or both."""
    if path.suffix != ".py" or RELAX_MODULE.search(content := path.read_bytes()):
        return False
    parts = INPUTS.search(content), MODEL.search(content)
    if b".compile" in content:
        return not all(parts)
    # Half a case gets a case's error, and a star may bring in the rest.
    return not (any(parts) or b"import *" in content)


def find_cases(root: Path, pattern: str) -> list[CaseRef]:
    return list(filter(None, (case_at(root, location) for location in matches(root, pattern))))


def name_cases(cases: Iterable[CaseRef]) -> dict[str, CaseRef]:
    """A name is the file's stem. Namesakes take as many of their folders as tell them apart."""
    unique = {case.location: case for case in cases}
    candidates = {location: _names(case) for location, case in unique.items()}
    uses = Counter(name for names in candidates.values() for name in set(names))
    return {
        next((name for name in names if uses[name] == 1), location): unique[location]
        for location, names in candidates.items()
    }


def with_parameters(
    cases: dict[str, CaseRef], parameters: dict[str, list[Any]]
) -> Iterator[tuple[str, CaseRef]]:
    for name, case in cases.items():
        for values in itertools.product(*parameters.values()):
            label = f"[{'-'.join(map(value_label, values))}]" if values else ""
            yield name + label, replace(case, parameters=dict(zip(parameters, values, strict=True)))


def value_label(value: object) -> str:
    if isinstance(value, list | dict):
        return "x".join(map(value_label, value.values() if isinstance(value, dict) else value))
    return printable(str(value).lower() if isinstance(value, bool) else str(value))


def _names(case: CaseRef) -> list[str]:
    path = Path(case.location)
    parts = [*path.parts[:-1], path.name if case.kind.is_folder else path.stem]
    names = ["/".join(parts[-depth:]) for depth in range(1, len(parts) + 1)]
    return [printable(name) for name in (*names, path.name)]


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
