"""PyTorch's minifier on the haystack: `dump FAULT RELUS` writes its launcher, `minify` runs it."""

from __future__ import annotations

import json
import runpy
import sys
import time
from pathlib import Path
from typing import Any

import functorch.compile
import haystack
import torch
import torch._inductor.config


def dump(fault: str, relus: str) -> None:
    torch._dynamo.config.repro_after = "aot"
    torch._dynamo.config.repro_level = 4 if fault == "accuracy" else 2
    torch._dynamo.config.debug_dir_root = str(Path("minifier").absolute())
    torch._inductor.config.cpp.inject_relu_bug_TESTING_ONLY = fault
    with torch.no_grad():
        torch.compile(haystack.get_model(relus=relus).eval())(*haystack.get_inputs())


def minify() -> None:
    """Only the search is timed, after a warm-up like that of regress's server."""
    search = functorch.compile.minifier

    def timed(*arguments: Any, **keywords: Any) -> Any:
        started = time.perf_counter()
        module, inputs = search(*arguments, **keywords)
        figures = {
            "seconds": time.perf_counter() - started,
            "operators": sum(node.op == "call_function" for node in module.graph.nodes),
            "elements": sum(x.numel() for x in inputs),
        }
        Path("minifier.json").write_text(json.dumps(figures))
        return module, inputs

    with torch.no_grad():
        layers = torch.nn.Linear(8, 8), torch.nn.Tanh(), torch.nn.Softmax(-1)
        torch.compile(torch.nn.Sequential(*layers))(torch.ones(2, 8))
    functorch.compile.minifier = timed
    (launcher,) = Path("minifier").rglob("minifier_launcher.py")
    sys.argv = [str(launcher), "minify", "--no-isolate"]
    runpy.run_path(str(launcher), run_name="__main__")


if __name__ == "__main__":
    dump(*sys.argv[2:]) if sys.argv[1] == "dump" else minify()
