"""Reduction: real bugs beside PyTorch's minifier, ten times the size, and pretrained models.

python benchmarks/reduction.py [CASE...] [size] [pretrained]

By default, every case of buried/.
"""

from __future__ import annotations

import json
import os
import shutil
import sys
import tempfile
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any
from unittest import mock

from common import HERE, REGRESS, Measured, header, measure, project, results, row

INDUCTOR = '[backends.inductor]\ncompiler = "inductor"'
MINIFIER = [sys.executable, str(HERE / "minifier.py")]
ERROR, ACCURACY = "2", "4"
# The minifier is told where to look, and for what. It cannot see a bug that lies before that place.
CASES = {
    "cached_keys": ("dynamo", ACCURACY),
    "speech_memory": ("dynamo", ERROR),
    "feature_pyramid": ("dynamo", ACCURACY),
    "keyword_spotter": ("aot", ACCURACY),
    "point_cloud": ("aot", ERROR),
    "auto_contrast": ("aot", ACCURACY),
    "hashed_features": ("aot", ACCURACY),
    "stream_state": ("aot", ACCURACY),
    # The search was not tuned on these.
    "slot_attention": ("dynamo", ACCURACY),
    "depth_zoom": ("dynamo", ACCURACY),
    "span_picker": ("aot", ACCURACY),
    "audio_dequantizer": ("aot", ACCURACY),
}
SOUND = """import torch
class Model(torch.nn.Module):
    def forward(self, x):
        return x.cos()
def get_inputs():
    return [torch.ones(3)]
"""


@cache
def used_cache() -> tempfile.TemporaryDirectory[str]:
    """Inductor's cache on a machine where both tools have run before, on another model."""
    kernels = tempfile.TemporaryDirectory(prefix="kernels-")
    with (
        project(INDUCTOR) as folder,
        mock.patch.dict(os.environ, TORCHINDUCTOR_CACHE_DIR=kernels.name),
    ):
        (folder / "sound.py").write_text(SOUND)
        measure([*REGRESS, "reduce", "sound.py"], folder, cold=False)
        measure([*MINIFIER, "dump", str(folder / "sound.py"), "aot", ACCURACY], folder, cold=False)
    return kernels


def seconds_of(folder: Path, *commands: list[str]) -> float:
    """One after the other, on a copy of that cache."""
    with tempfile.TemporaryDirectory() as kernels:
        shutil.copytree(used_cache().name, kernels, dirs_exist_ok=True)
        with mock.patch.dict(os.environ, TORCHINDUCTOR_CACHE_DIR=kernels):
            return sum(measure(x, folder, check=False, cold=False).seconds for x in commands)


def by_the_minifier(name: str) -> tuple[float | None, str]:
    dump = [*MINIFIER, "dump", str(HERE / f"buried/{name}.py"), *CASES[name]]
    with project("") as folder:
        seconds = seconds_of(folder, dump, [*MINIFIER, "minify"])
        if not any(folder.rglob("minifier_launcher.py")):
            return None, "sees no bug"
        if not (folder / "minifier.json").exists():
            return None, "gives no script"
        figures = json.loads((folder / "minifier.json").read_text())
        return seconds, _size(figures["operators"], figures["elements"])


def by_regress(name: str) -> tuple[float, dict[str, Any]]:
    with project(INDUCTOR) as folder:
        shutil.copy(HERE / f"buried/{name}.py", folder)
        seconds = seconds_of(folder, [*REGRESS, "reduce", f"{name}.py"])
        return seconds, results(folder)[-1]


def beside_the_minifier(names: list[str]) -> None:
    header("case", "operators", "minifier", "ends at", "regress", "ends at", "probes", "faster")
    for name in names:
        ours, result = by_regress(name)
        reduction = result.get("reduction")
        if not (reduction and reduction["verified"] and reduction["minimal"]):
            row(f"`{name}`", f"no minimal, verified script: {result['outcome']}", *[""] * 6)
            continue
        theirs, their_end = by_the_minifier(name)
        row(
            *(f"`{name}`", reduction["ops_before"], f"{theirs:.0f} s" if theirs else "", their_end),
            *(f"{ours:.0f} s", _end(reduction), reduction["probes"]),
            f"{theirs / ours:.1f}x" if theirs else "",
        )


def planted(suite: str, fault: str, op: str = "relu") -> tuple[dict[str, Any], Measured]:
    pipeline = f"""
        {INDUCTOR}
        [suites.s]
        timeout = 1200
        {suite}
        [injections.planted]
        fault = "{fault}"
        op = "{op}"
        suite = "s"
        native = {str(op == "relu").lower()}
    """
    with project(pipeline) as folder:
        measured = measure([*REGRESS, "run"], folder, weigh_all="pretrained" in suite)
        return results(folder)[-1]["reduction"], measured


def size() -> None:
    header("blocks", "bug", "operators", "ends at", "probes", "time")
    cases = f"cases = [{json.dumps(str(HERE / 'haystack.py'))}]"
    for fault, blocks in product(("accuracy", "compile_error"), (6, 60)):
        ours, _ = planted(f"{cases}\nparameters = {{ blocks = [{blocks}] }}", fault)
        figures = ours["probes"], f"{ours['seconds']:.1f} s"
        row(blocks, fault, ours["ops_before"], _end(ours), *figures)


def pretrained() -> None:
    header("model", "planted in", "operators", "ends at", "probes", "time", "peak memory")
    for model, op in (("resnet18", "relu"), ("distilgpt2", "tanh")):
        suite = f'source = "pretrained"\noptions = {{ models = ["{model}"] }}'
        ours, measured = planted(suite, "accuracy", op)
        figures = f"{ours['seconds']:.1f} s", f"{measured.all_megabytes / 1000:.1f} GB"
        row(model, op, ours["ops_before"], _end(ours), ours["probes"], *figures)


def _end(reduction: dict[str, Any]) -> str:
    return _size(reduction["ops_after"], reduction["input_elements"])


def _size(operators: int, elements: int) -> str:
    return f"{operators} op, {elements:,} elements"


PARTS = {"size": size, "pretrained": pretrained}

if __name__ == "__main__":
    asked = sys.argv[1:] or list(CASES)
    if unknown := [x for x in asked if x not in {*CASES, *PARTS}]:
        sys.exit(f"no such part: {', '.join(unknown)}. There are {', '.join([*CASES, *PARTS])}")
    if cases := [x for x in asked if x in CASES]:
        beside_the_minifier(cases)
    for part in (PARTS[x] for x in asked if x in PARTS):
        part()
