"""Reduction: beside PyTorch's minifier, at ten times the size, and on pretrained models.

python benchmarks/reduction.py [minifier] [common] [size] [pretrained]
"""

from __future__ import annotations

import json
import sys
from itertools import product
from typing import Any

from common import HERE, REGRESS, Measured, header, measure, project, results, row

HAYSTACK = f"cases = [{json.dumps(str(HERE / 'haystack.py'))}]"
FAULTS = ("accuracy", "compile_error")


def reduce(suite: str, fault: str, op: str = "relu") -> tuple[dict[str, Any], Measured]:
    pipeline = f"""
        [backends.inductor]
        compiler = "inductor"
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


def minify(fault: str, relus: str) -> dict[str, Any]:
    script = [sys.executable, str(HERE / "minifier.py")]
    with project("") as folder:
        measure([*script, "dump", fault, relus], folder, check=False)
        measure([*script, "minify"], folder)
        return dict(json.loads((folder / "minifier.json").read_text()))


def beside_the_minifier(relus: str) -> None:
    header("ReLUs", "bug", "minifier", "ends at", "regress", "ends at", "probes", "faster")
    for fault in FAULTS:
        theirs = minify(fault, relus)
        ours, _ = reduce(f'{HAYSTACK}\nparameters = {{ relus = ["{relus}"] }}', fault)
        row(
            *(relus, fault, f"{theirs['seconds']:.1f} s"),
            f"{theirs['operators']} op, {theirs['elements']} elements",
            *(f"{ours['seconds']:.1f} s", _end(ours), ours["probes"]),
            f"{theirs['seconds'] / ours['seconds']:.1f}x",
        )


def size() -> None:
    header("blocks", "bug", "operators", "ends at", "probes", "time")
    for fault, blocks in product(FAULTS, (6, 60)):
        suite = f'{HAYSTACK}\nparameters = {{ blocks = [{blocks}], relus = ["half"] }}'
        ours, _ = reduce(suite, fault)
        figures = ours["probes"], f"{ours['seconds']:.1f} s"
        row(blocks, fault, ours["ops_before"], _end(ours), *figures)


def pretrained() -> None:
    header("model", "planted in", "operators", "ends at", "probes", "time", "peak memory")
    for model, op in (("resnet18", "relu"), ("distilgpt2", "tanh")):
        suite = f'source = "pretrained"\noptions = {{ models = ["{model}"] }}'
        ours, measured = reduce(suite, "accuracy", op)
        figures = f"{ours['seconds']:.1f} s", f"{measured.all_megabytes / 1000:.1f} GB"
        row(model, op, ours["ops_before"], _end(ours), ours["probes"], *figures)


def _end(reduction: dict[str, Any]) -> str:
    return f"{reduction['ops_after']} op, {reduction['input_elements']} elements"


PARTS = {
    "minifier": lambda: beside_the_minifier("one"),
    "common": lambda: beside_the_minifier("half"),
    "size": size,
    "pretrained": pretrained,
}

if __name__ == "__main__":
    for name in sys.argv[1:] or PARTS:
        PARTS[name]()
