"""Run PyTorch's CompilerBisector on a script that raises while its bug stands."""

from __future__ import annotations

import json
import runpy
import sys
import time
from contextlib import suppress
from pathlib import Path

import torch
from torch._inductor.compiler_bisector import CompilerBisector


def passes() -> bool:
    torch.compiler.reset()
    try:
        runpy.run_path(sys.argv[1], run_name="__main__")
    except Exception:
        return False
    return True


if __name__ == "__main__":
    # The first compile loads Inductor, which regress's server has done too.
    assert not passes()
    started, answer = time.perf_counter(), None
    with suppress(Exception):
        answer = CompilerBisector.do_bisect(passes)
    figures = {"seconds": time.perf_counter() - started, "part": answer and answer.subsystem}
    Path("bisector.json").write_text(json.dumps(figures))
