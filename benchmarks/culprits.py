"""The search for a culprit beside PyTorch's CompilerBisector, on Inductor's reported bugs.

python benchmarks/culprits.py [CASE...]
"""

from __future__ import annotations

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
PIPELINE = '[backends.inductor]\ncompiler = "inductor"\n[suites.s]\ncases = ["cases/*.py"]'


def by_the_bisector(bundle: Path) -> dict[str, Any]:
    """It gets the reduced script, and proves nothing on the original."""
    with project("") as folder, zipfile.ZipFile(bundle) as archive:
        archive.extractall(folder)
        measure([sys.executable, str(HERE / "bisector.py"), "repro.py"], folder, check=False)
        answer = folder / "bisector.json"
        return json.loads(answer.read_text()) if answer.exists() else {}


def main(names: list[str]) -> None:
    header("case", "regress", "time", "CompilerBisector", "time")
    with project(PIPELINE) as folder:
        (folder / "cases").mkdir()
        for name in names:
            shutil.copy(REPORTED / f"{name}.py", folder / "cases")
        measure([*REGRESS, "run"], folder, check=False)
        for result in (x for x in results(folder) if x["bundle"]):
            theirs = by_the_bisector(folder / "artifacts" / result["bundle"])
            ours = ", ".join(f"`{name}`" for name in result["culprit"] or ()) or "none"
            row(
                *(f"`{result['case']}`", ours, f"{result['blame']['seconds']:.1f} s"),
                theirs["part"] or "none" if theirs else "crashes",
                f"{theirs['seconds']:.1f} s" if theirs else "",
            )


if __name__ == "__main__":
    main(sys.argv[1:] or CASES)
