"""From a case's files to a module and the values of its arguments."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy
import torch
import tvm
from tvm import relax
from tvm.script import ir as I
from tvm.script import relax as R

from orchestrator.worker.formats.relax.case import INPUTS, PARAMS, RelaxCase, invalid

SYMBOLIC_SIZE = 5  # for a dimension that no data gives
TIR = "tirx" if hasattr(tvm, "tirx") else "tir"
# The printer leaves its imports in comments, so a dumped module has none.
PRELUDE = {"tvm": tvm, "I": I, "R": R, "T": getattr(tvm.script, TIR), "TypeVar": TypeVar}
TAKES_INDICES = re.compile(r"R\.(nn\.)?(take|gather|scatter|index|one_hot|nll_loss)")


@dataclass(frozen=True)
class Loaded:
    module: Any  # as the case has it, with its parameters still arguments
    inputs: dict[str, torch.Tensor]
    params: dict[str, torch.Tensor]
    sizes: dict[str, int]  # of the symbolic dimensions

    def bound(self) -> Any:
        arrays = {name: to_numpy(x) for name, x in self.params.items()}
        return relax.transform.BindParams("main", arrays)(self.module) if arrays else self.module


def definition(text: str, name: str = "code.txt") -> tuple[list[ast.stmt], Any]:
    """The statements before the module, and the decorated class or function itself."""
    try:
        body = ast.parse(text, name).body
    except (SyntaxError, ValueError) as error:
        raise invalid(f"{name} is not TVMScript: {error}") from None
    for kind, decorator in ((ast.ClassDef, "ir_module"), (ast.FunctionDef, "function")):
        for index, node in enumerate(body):
            marks = map(ast.unparse, getattr(node, "decorator_list", ()))
            if isinstance(node, kind) and any(f".{decorator}" in mark for mark in marks):
                return body[:index], node
    raise invalid(f"{name} has no class under @I.ir_module and no function under @R.function")


def parse(text: str, name: str = "code.txt") -> Any:
    before, node = definition(text, name)
    names = dict(PRELUDE)
    exec(compile(ast.Module(before, []), name, "exec"), names)
    start = node.decorator_list[0].lineno - 1
    # Blank lines keep the parser's line numbers those of the file.
    source = "\n" * start + "\n".join(text.split("\n")[start : node.end_lineno])
    try:
        parsed = tvm.script.from_source(source, names)
    except Exception as error:
        raise invalid(f"{name}{_diagnosis(error)}") from error
    module = parsed if isinstance(parsed, tvm.IRModule) else tvm.IRModule({node.name: parsed})
    if "main" not in module or not isinstance(module["main"], relax.Function):
        raise invalid(f'{name} has no Relax function named "main"')
    return module


def load(case: RelaxCase, run: int = 0, module: Any = None) -> Loaded:
    module = module or parse(case.text, case.file.name)
    types = {name_of(x): type_of(x) for x in module["main"].params}
    for name, kind in types.items():
        if dimensions(kind) is None or not hasattr(torch, str(kind.dtype)):
            raise invalid(f"{name} must be a tensor with a shape and a dtype, and is {kind}")
    free = [name for name in types if name not in case.params]
    # numpy.savez(file, x, y) names its arrays by position.
    positions = {f"arr_{index}": name for index, name in enumerate(free)}
    named = {k if k in types else positions.get(k, k): x for k, x in case.inputs.items()}
    given: dict[str, torch.Tensor] = {}
    sizes: dict[str, int] = {}
    for file, arrays in ((INPUTS, named), (PARAMS, case.params)):
        for name, array in arrays.items():
            if name not in types:
                raise invalid(f'{file} has "{name}", and main takes {", ".join(types)}')
            given[name] = _fitting(array, types[name], sizes, f"{name} in {file}")
    generator = torch.Generator().manual_seed(run)
    as_indices = bool(TAKES_INDICES.search(case.text))
    for name in (name for name in types if name not in given):
        shape = [_size(x, sizes) for x in dimensions(types[name]) or ()]
        given[name] = seeded(shape, str(types[name].dtype), generator, as_indices)
    params = {name: given[name] for name in types if name in case.params}
    return Loaded(module, {name: given[name] for name in free}, params, sizes)


def seeded(shape: list[int], dtype: str, generator: Any, as_indices: bool) -> torch.Tensor:
    if "float" in dtype:
        values = torch.randn(shape, generator=generator)
    else:
        # An index must fit a short axis, and a divisor must not be zero.
        low, high = (0, 2) if as_indices or dtype == "bool" else (1, 10)
        values = torch.randint(low, high, shape, generator=generator)
    return values.to(getattr(torch, dtype))


def type_of(expression: Any) -> Any:
    return expression.struct_info if hasattr(expression, "struct_info") else expression.ty


def name_of(variable: Any) -> str:
    return str(getattr(variable, "name_hint", None) or variable.name)


def dimensions(kind: Any) -> list[int | str] | None:
    """A symbolic one as text. None for what is no tensor, or has no known shape."""
    values = getattr(getattr(kind, "shape", None), "values", None)
    if values is None:
        return None
    return [x.value if isinstance(getattr(x, "value", None), int) else str(x) for x in values]


def dtype_name(x: torch.Tensor) -> str:
    return str(x.dtype).removeprefix("torch.")


def to_numpy(x: torch.Tensor) -> Any:
    if x.dtype == torch.bfloat16:
        return x.float().numpy().astype("bfloat16")
    return x.contiguous().numpy()


def storable(x: torch.Tensor) -> Any:
    """An npz file has no bfloat16."""
    return to_numpy(x.float() if x.dtype == torch.bfloat16 else x)


def _diagnosis(error: Exception) -> str:
    said, _, place = str(error).strip().removeprefix("error: ").partition("\n --> ")
    # TVM names an operator by a dump of its whole definition.
    said = re.sub(r'ir\.Op\(.*?name="([\w.]+)".*?support_level=\d+\)', r"\1", said)
    line = re.match(r"<str>(:\d+)", place)
    return f"{line[1] if line else ''} is ill-formed: {' '.join(said.split()):.800}"


def _fitting(array: Any, kind: Any, sizes: dict[str, int], what: str) -> torch.Tensor:
    shape, dtype = dimensions(kind) or [], str(kind.dtype)
    wanted = [
        sizes.setdefault(size, given) if isinstance(size, str) else size
        for size, given in zip(shape, array.shape, strict=False)
    ]
    stored = "float32" if dtype == "bfloat16" else dtype
    if array.ndim != len(shape) or list(array.shape) != wanted or array.dtype.name != stored:
        got = f"{array.dtype.name}{list(array.shape)}"
        raise invalid(f"{what} is {got}, and main takes {dtype}{shape}")
    return torch.from_numpy(numpy.array(array, stored, order="C")).to(getattr(torch, dtype))


def _size(size: int | str, sizes: dict[str, int]) -> int:
    if isinstance(size, int):
        return size
    for name in re.findall(r"(?<![\w.])[A-Za-z_]\w*(?![\w.])", size):
        sizes.setdefault(name, SYMBOLIC_SIZE)
    return int(eval(size, {"T": PRELUDE["T"], **sizes}))
