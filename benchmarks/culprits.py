"""The search for a culprit beside PyTorch's CompilerBisector, on Inductor's known bugs.

python benchmarks/culprits.py [reported] [found] [CASE...]

`reported` is the default. `found` is Inductor's part of docs/bugs.md.
"""

from __future__ import annotations

import importlib
import json
import shutil
import sys
import zipfile
from pathlib import Path
from typing import Any

from common import HERE, REGRESS, header, measure, project, results, row

REPORTED = HERE.parent / "orchestrator/worker/sources/reported/cases/inductor"
CASES = [
    *("attention_3d_rewrite_error", "attention_key_layout", "avg_pool_ceil_grad"),
    *("dynamic_flip_negative_index", "half_sum_twice_cpp_error", "int8_bmm_dtype"),
    *("nearest_resize_same_size", "output_aliases_input", "size_constructor_shape"),
    *("snapshot_after_mutation", "uint8_min_zero_lanes", "zero_tensor_segfault"),
]
FOUND = HERE.parent / "suites/known/bugs"
PIPELINE = """
[backends.inductor]
compiler = "inductor"
[backends.dynamic]
compiler = "inductor"
dynamic = true
[suites.s]
backends = ["inductor"]
cases = ["cases/*.py"]
[reduction]
total_seconds = 7200
"""
DYNAMIC_SUITE = '[suites.dynamic]\nbackends = ["dynamic"]\ncases = ["dynamic/*.py"]\n'
FOUND_CASE = """import copy
from bugs.inductor import BUGS
def get_model():
    return copy.deepcopy(BUGS[{name!r}])
def get_inputs():
    return list(get_model().inputs)
"""


def by_the_bisector(bundle: Path) -> dict[str, Any]:
    """It gets the reduced script, and proves nothing on the original."""
    with project("") as folder, zipfile.ZipFile(bundle) as archive:
        archive.extractall(folder)
        measure([sys.executable, str(HERE / "bisector.py"), "repro.py"], folder, check=False)
        answer = folder / "bisector.json"
        return json.loads(answer.read_text()) if answer.exists() else {}


def found_bugs() -> dict[str, Any]:
    sys.path.insert(0, str(FOUND.parent))
    return dict(importlib.import_module("bugs.inductor").BUGS)


def write_cases(folder: Path, names: list[str]) -> None:
    shutil.copytree(FOUND, folder / FOUND.name)
    for name in names:
        is_dynamic = name not in CASES and found_bugs()[name].options.get("dynamic")
        path = folder / ("dynamic" if is_dynamic else "cases") / f"{name}.py"
        path.parent.mkdir(exist_ok=True)
        if name in CASES:
            shutil.copy(REPORTED / path.name, path)
        else:
            path.write_text(FOUND_CASE.format(name=name))
    if (folder / "dynamic").exists():
        with (folder / "pipeline.toml").open("a") as pipeline:
            pipeline.write(DYNAMIC_SUITE)


def main(names: list[str]) -> None:
    header("case", "regress", "time", "CompilerBisector", "time")
    with project(PIPELINE) as folder:
        write_cases(folder, names)
        measure([*REGRESS, "run"], folder, check=False)
        for result in results(folder):
            if not result["bundle"]:
                row(f"`{result['case']}`", result["outcome"], "", "", "")
                continue
            theirs = by_the_bisector(folder / "artifacts" / result["bundle"])
            ours = ", ".join(f"`{name}`" for name in result["culprit"] or ()) or "none"
            row(
                *(f"`{result['case']}`", ours, f"{result['blame']['seconds']:.1f} s"),
                theirs["part"] or "none" if theirs else "crashes",
                f"{theirs['seconds']:.1f} s" if theirs else "",
            )


if __name__ == "__main__":
    asked = sys.argv[1:] or ["reported"]
    groups = {"reported": CASES, "found": list(found_bugs())}
    main([name for part in asked for name in groups.get(part, [part])])
