"""Show the bugs of docs/bugs.md with torch and a compiler alone.

python suites/known/reproduce.py tvm                # all of one compiler
python suites/known/reproduce.py tvm.add_alpha      # one bug

It exits 1 while any of them shows, and 0 once all are fixed.
"""

from __future__ import annotations

import copy
import importlib
import multiprocessing
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from bugs.case import Case
from torch.utils._pytree import tree_leaves

COMPILERS = ("inductor", "executorch", "tvm", "onnxruntime", "openvino")


def described(y: torch.Tensor) -> str:
    values = y.double().round(decimals=4) + 0 if y.is_floating_point() else y
    return f"{values.tolist()} {y.dtype}"


def outcome(run: Callable[[Case], Any], original: Case, with_memory: bool) -> str:
    case = copy.deepcopy(original)
    with torch.no_grad():
        outputs = tree_leaves(run(case))
    facts = list(map(described, outputs))
    if with_memory:
        facts += [f"strides {y.stride()}" for y in outputs if y.numel() > 1]
        for index, (x, before) in enumerate(zip(case.inputs, original.inputs, strict=True)):
            if x.numel() and any(y.data_ptr() == x.data_ptr() for y in outputs):
                facts.append(f"aliases input {index}")
            if described(x) != described(before):
                facts.append(f"input {index} becomes {described(x)}")
    return ", ".join(facts)


def compare(compiler: ModuleType, case: Case) -> None:
    right = outcome(lambda x: x(*x.inputs), case, compiler.PROMISES_MEMORY)
    print(f"  eager:    {right}", flush=True)
    try:
        got = outcome(compiler.run, case, compiler.PROMISES_MEMORY)
    except Exception as error:
        got = f"{type(error).__name__}: {' '.join(str(error).split()):.300}"
    print(f"  compiled: {got}{' (fixed)' if got == right else ''}")
    sys.exit(got != right)


def shows(name: str, compiler: ModuleType, case: Case) -> bool:
    """In a process of its own, which the bug may kill."""
    print(name, flush=True)
    process = multiprocessing.get_context("fork").Process(target=compare, args=(compiler, case))
    process.start()
    process.join()
    if process.exitcode and process.exitcode < 0:
        print(f"  compiled: dies of signal {-process.exitcode}")
    return process.exitcode != 0


def chosen(asked: str) -> list[tuple[str, ModuleType, Case]]:
    prefix, _, bug = asked.partition(".")
    if prefix not in COMPILERS:
        return []
    compiler = importlib.import_module(f"bugs.{prefix}")
    return [(f"{prefix}.{x}", compiler, y) for x, y in compiler.BUGS.items() if bug in ("", x)]


if __name__ == "__main__":
    torch.set_num_threads(1)
    groups = [chosen(asked) for asked in sys.argv[1:]]
    if not (groups and all(groups)):
        print(__doc__, file=sys.stderr)
        sys.exit(2)
    sys.exit(sum(shows(*bug) for group in groups for bug in group) > 0)
