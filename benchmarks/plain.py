"""What people write by hand: `plain.py COMPILER CASE...` compiles and compares in one process."""

from __future__ import annotations

import importlib
import sys
from pathlib import Path
from typing import Any

import torch


def inductor(model: Any, x: torch.Tensor) -> Any:
    torch._dynamo.reset()
    return torch.compile(model)(x)


def executorch(model: Any, x: torch.Tensor) -> Any:
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower
    from executorch.runtime import Runtime

    exported = torch.export.export(model, (x,))
    program = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()])
    loaded = Runtime.get().load_program(program.to_executorch().buffer)
    return loaded.load_method("forward").execute([x])[0]


def tvm(model: Any, x: torch.Tensor) -> Any:
    from tvm import cpu, relax, runtime
    from tvm.relax.frontend.torch import from_exported_program

    executable = relax.build(from_exported_program(torch.export.export(model, (x,))), "llvm")
    main = relax.VirtualMachine(executable, cpu())["main"]
    return torch.from_dlpack(main(runtime.from_dlpack(x))[0])


def check(compiler: str, path: Path) -> None:
    sys.path.append(str(path.parent))
    case = importlib.import_module(path.stem)
    model, (x,) = case.Model().eval(), case.get_inputs()
    with torch.no_grad():
        torch.testing.assert_close(globals()[compiler](model, x), model(x), atol=1e-3, rtol=1e-3)


if __name__ == "__main__":
    for name in sys.argv[2:]:
        check(sys.argv[1], Path(name))
