"""Write repro.py for a Relax case. It needs TVM and NumPy alone."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass, replace

import torch

from orchestrator.model.mismatch import Bound
from orchestrator.model.reports import Failure
from orchestrator.model.trials import Trial
from orchestrator.worker.compilers.script import Script, Traits
from orchestrator.worker.formats.relax.case import INPUTS, PARAMS, reference_of
from orchestrator.worker.formats.relax.compiler import RelaxCompiler
from orchestrator.worker.formats.relax.loading import TIR, definition
from orchestrator.worker.literals import call, literal
from orchestrator.worker.programs import spelling
from orchestrator.worker.scripts.layout import block, docstring, import_block, with_main
from orchestrator.worker.scripts.reproducer import time_limit

IMPORTS = {
    r"\bI\.": "from tvm.script import ir as I",
    r"\bR\.": "from tvm.script import relax as R",
    r"\bT\.": f"from tvm.script import {TIR} as T",
    r"\bTypeVar\(": "from typing import TypeVar",
    r"\bnp\.": "import numpy as np",
    r"\bPath\(": "from pathlib import Path",
    r"\bfaulthandler\.": "import faulthandler",
}
# The gate runs a module through torch tensors, and this script must do without them.
RUN = """def run(executable, inputs):
    device = {device}
    main = relax.VirtualMachine(executable, device)["main"]
    return arrays(main(*(tvm.runtime.tensor(x, device) for x in inputs)))


def arrays(result):
    if hasattr(result, "numpy"):
        return [result.numpy()]
    if hasattr(result, "__len__"):
        return [x for part in result for x in arrays(part)]
    return [result]"""


@dataclass
class RelaxScript:
    trial: Trial
    failure: Failure
    code: str
    inputs: dict[str, torch.Tensor]
    params: dict[str, torch.Tensor]
    may_spell: bool = True  # False for the user's data, since the reports quote the script

    def __post_init__(self) -> None:
        signature, backend, fault = self.failure.signature, self.trial.backend, self.trial.fault
        self.compares = signature.kind == "compute"
        self.runs = signature.stage in ("run", "reference") and signature.kind != "compile"
        self.runs |= signature.kind == "parse"
        if signature.stage == "reference":
            backend, fault = reference_of(backend), None
        self.script = Script(Traits(), self.failure)
        self.functions = [_function("build", RelaxCompiler(backend, fault), self.script)]
        if fault:
            self.functions.insert(0, call("fault = PlantedFault", fault=fault.fault, op=fault.op))
        if self.compares:
            script = replace(self.script, lines=[])
            reference = RelaxCompiler(reference_of(backend))
            self.functions.append(_function("build_reference", reference, script))
            self.script.needs_project |= script.needs_project
        if self.runs:
            device = "tvm.cpu()" if backend.device == "cpu" else f'tvm.device("{backend.device}")'
            self.functions.append(RUN.format(device=device))
        self.planted = fault is not None

    def text(self, search_path: list[str], local_modules: set[str]) -> str:
        _, node = definition(self.code)
        module = "\n".join(self.code.split("\n")[: node.end_lineno]).strip()
        module = re.sub(r"^from __future__ .*\n", "", module, flags=re.MULTILINE)
        name = node.name if isinstance(node, ast.ClassDef) else 'tvm.IRModule({"main": main_ir})'
        if not isinstance(node, ast.ClassDef):
            module += "\n\n\nmain_ir = main"
        body = with_main([module, *self.functions], self._main(name))
        imports = {line for use, line in IMPORTS.items() if re.search(use, body)}
        imports |= {*self.script.imports, "import tvm", "from tvm import relax"}
        head = import_block(imports, search_path, local_modules)
        return f"{docstring('tvm', self.failure.message)}\n\n{head}\n\n\n{body}"

    def _main(self, module: str) -> list[str]:
        lines = []
        if self.failure.kind == "timeout":
            lines.append(time_limit(self.trial))
        if self.params:
            lines += _assignments(self.params, PARAMS, self.may_spell)
            bound = ", ".join(f'"{name}": {_variable(name)}' for name in self.params)
            lines.append(f'module = relax.transform.BindParams("main", {{{bound}}})({module})')
            module = "module"
        if not self.runs:
            return [*lines, f"build({module})"]
        lines += _assignments(self.inputs, INPUTS, self.may_spell)
        inputs = f"[{', '.join(map(_variable, self.inputs))}]"
        run = "fault.at_run_time(run)" if self.planted else "run"
        if self.planted:
            lines.append(f"executable = build({module})")
        actual = f"{run}({'executable' if self.planted else f'build({module})'}, {inputs})"
        if not self.compares:
            return [*lines, actual]
        lines += [f"expected = run(build_reference({module}), {inputs})", f"actual = {actual}"]
        return lines + self._comparison()

    def _comparison(self) -> list[str]:
        aspect, index = self.failure.signature.cause, self.failure.output
        if aspect == "structure":
            return ["assert len(actual) == len(expected), (actual, expected)"]
        got, wanted = f"actual[{index}]", f"expected[{index}]"
        if aspect != "values":
            got, wanted = f"{got}.{aspect}", f"{wanted}.{aspect}"
            return [f"assert {got} == {wanted}, ({got}, {wanted})"]
        bound = self.failure.mismatches[0].bound or Bound()
        atol, rtol = bound.atol, bound.rtol
        if bound.index:
            got, wanted = f"{got}{list(bound.index)}", f"{wanted}{list(bound.index)}"
        if not (atol or rtol):
            return [call("np.testing.assert_array_equal", got, wanted)]
        if "bfloat16" in self.code:
            got, wanted = f"{got}.astype(float)", f"{wanted}.astype(float)"
        return [call("np.testing.assert_allclose", got, wanted, atol=atol, rtol=rtol)]


def _function(name: str, compiler: RelaxCompiler, script: Script) -> str:
    compiler.write_module(script)
    return block(f"def {name}(module):", script.lines)


def _assignments(values: dict[str, torch.Tensor], file: str, may_spell: bool) -> list[str]:
    spelled = {name: spelling.in_numpy(x) if may_spell else None for name, x in values.items()}
    lines = []
    if None in spelled.values():
        lines.append(f'data = np.load(Path(__file__).with_name("{file}"))')
    for name, x in values.items():
        loaded = f"data[{literal(name)}]"
        if x.dtype == torch.bfloat16:
            loaded += '.astype("bfloat16")'
        lines.append(f"{_variable(name)} = {spelled[name] or loaded}")
    return lines


def _variable(name: str) -> str:
    taken = ("data", "module", "run", "build", "np", "tvm", "relax", "fault", "expected", "actual")
    return f"{name}_array" if name in taken else name
