"""The two steps of PyTorch's minifier: `dump CASE AFTER LEVEL` meets the bug, `minify` cuts it."""

from __future__ import annotations

import json
import runpy
import sys
from pathlib import Path
from typing import Any

import functorch.compile
import torch

FOLDER, FIGURES = Path("minifier"), Path("minifier.json")


def dump(case: str, after: str, level: str) -> None:
    """Writes the launcher, if the minifier sees the bug. The model is the one that regress gets."""
    config = torch._dynamo.config
    config.repro_after, config.repro_level = after, int(level)
    config.debug_dir_root = str(FOLDER.absolute())
    sys.path.insert(0, str(Path(case).parent))
    module = __import__(Path(case).stem)
    torch.manual_seed(0)
    model, inputs = module.Model().eval(), module.get_inputs()
    with torch.set_grad_enabled(any(x.requires_grad for x in inputs)):
        output = torch.compile(model)(*inputs)
        if torch.is_grad_enabled():
            output.sum().backward()


def minify() -> None:
    search = functorch.compile.minifier

    def counted(*arguments: Any, **keywords: Any) -> Any:
        module, inputs = search(*arguments, **keywords)
        operators = sum(node.op.startswith("call") for node in module.graph.nodes)
        elements = sum(x.numel() for x in inputs if torch.is_tensor(x))
        FIGURES.write_text(json.dumps({"operators": operators, "elements": elements}))
        return module, inputs

    functorch.compile.minifier = counted
    (launcher,) = FOLDER.rglob("minifier_launcher.py")
    # After Dynamo it never isolates, and has no such flag.
    flags = ["--no-isolate"] if "after_aot" in launcher.read_text() else []
    sys.argv = [str(launcher), "minify", *flags]
    runpy.run_path(str(launcher), run_name="__main__")


if __name__ == "__main__":
    dump(*sys.argv[2:]) if sys.argv[1] == "dump" else minify()
