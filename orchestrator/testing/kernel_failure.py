"""Shrink the input on which a caller's kernel fails, here in this process, and write its script."""

from __future__ import annotations

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from orchestrator.model.kernel_inputs import KernelInput
from orchestrator.model.reports import Failure, Report
from orchestrator.model.trials import Trial
from orchestrator.results import Bug, Reduction
from orchestrator.testing.given_case import GivenCase, holding
from orchestrator.testing.question import Question
from orchestrator.testing.saving import OwnCode, Unsavable
from orchestrator.worker.judge.kernels.check import KernelCheck
from orchestrator.worker.judge.kernels.examining import check_for_probes, with_sizes
from orchestrator.worker.literals import literal
from orchestrator.worker.portable.case import Case
from orchestrator.worker.portable.pairing import copy_weights
from orchestrator.worker.portable.variation import is_constant, move_constants
from orchestrator.worker.reduce.kernel_phase import shrunk
from orchestrator.worker.reduce.kernel_search import InputProber, KernelSearch
from orchestrator.worker.scripts.kernel_script import KernelScript, Sides

SECONDS = 60


def reduced_kernel(
    question: Question, given: GivenCase, case: Case, trial: Trial, report: Report, folder: Path
) -> tuple[Reduction, Bug] | None:
    """None if one call on its own does not show the failure."""
    assert report.failure and report.kernel_inputs
    started, check = time.monotonic(), check_for_probes(case, trial)
    inputs = with_sizes(check, report.kernel_inputs)
    prober = InputProber(check.probe, report.failure, lambda: time.monotonic() < started + SECONDS)
    search = KernelSearch(prober, check.arguments, inputs, report.failure)
    # It has met the example in this process, and a script's own kernel may need to as well.
    condition = shrunk(search, after_example=given.function.remembers and report.failure.run < 0)
    if not search.confirmed:
        return None
    best, failure = search.best, search.failure
    reduction = Reduction(
        ops_before=1,
        ops_after=1,
        operators=[question.name],
        input_elements=sum(check.arguments.elements(best)),
        condition=condition,
        minimal=search.minimal,
        probes=len(prober.answers),
        seconds=time.monotonic() - started,
    )
    trial = replace(trial, precision=report.precision)
    script = _script(question, given, check, best, failure, trial, folder)
    return reduction, Bug(kind=failure.kind, message=failure.told, reproducer=script)


def _script(
    question: Question,
    given: GivenCase,
    check: KernelCheck,
    varied: KernelInput,
    failure: Failure,
    trial: Trial,
    folder: Path,
) -> str:
    code, leaves = OwnCode(), check.arguments.leaves
    names = _named(code, question.function, "kernel"), _named(code, question.reference, "reference")
    sides = Sides(names, names, lambda i: code.expression(leaves[i], "input"), check.case.pairs)
    is_of_weights = any(x.address.root in ("parameter", "buffer") for x in failure.mismatches[:1])
    is_any_gradient = varied.backward and not any(x.bound for x in failure.mismatches[:1])
    if varied.moved or is_of_weights or is_any_gradient:
        _name_weights(sides, code, given)
    if moved := list(varied.moved):
        sides.helpers += [is_constant, move_constants, copy_weights]
        sides.imports |= {"import operator", "import zlib"}
        kernel, reference = sides.weights
        pairs = literal({name: sides.pairs[name] for name in moved})
        sides.lines += [f"move_constants({reference}, {literal(moved)})"]
        sides.lines += [f"copy_weights({reference}, {kernel}, {pairs})"]
    script = KernelScript(sides, check.arguments, varied, failure, trial)
    script.save_data(folder)
    imports, sides.head = code.imports_and_rest(folder)
    sides.imports |= imports
    return script.text()


def _named(code: OwnCode, function: Any, role: str) -> str:
    try:
        return code.expression(function, role)
    except Unsavable:
        return f"your_{role}"  # it has no source, so whoever runs the script must define it


def _name_weights(sides: Sides, code: OwnCode, given: GivenCase) -> None:
    """A function's weights get a module, as they have in the judge."""
    names = []
    for role, original in zip(sides.functions, (given.function, given.reference), strict=True):
        assert original
        is_module = isinstance(original.value, torch.nn.Module)
        names.append(role if is_module else code.expression(holding(original.held()), "weights"))
    sides.weights = names[0], names[1]
