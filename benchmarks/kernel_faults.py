"""Wrong and sound kernels, judged by regress, by assert_close and by torch.library.opcheck.

Parts are the modules of kernel_cases/, or the names of kernels. With -v, each error is printed.
"""

from __future__ import annotations

import importlib
import itertools
import os
import statistics
import sys
import time
import warnings
from collections import defaultdict
from collections.abc import Callable

import torch
from common import HERE, header, row
from kernel_cases import KERNELS, Kernel

MODULES = ("in_python", "custom_operators", "in_cpp", "in_triton", "of_liger")
NUMBERS = itertools.count()


def example_of(kernel: Kernel, gradients: bool = False) -> list[torch.Tensor]:
    torch.manual_seed(0)
    return [x.requires_grad_(gradients and x.is_floating_point()) for x in kernel.example()]


def by_regress(kernel: Kernel) -> None:
    from orchestrator.testing import assert_matches

    assert_matches(kernel.function, example_of(kernel), reference=kernel.reference)


def by_assert_close(kernel: Kernel) -> None:
    """On the example, with the gradients of the output's sum where there is a backward pass."""

    def results(function: Callable) -> list:
        inputs = example_of(kernel, kernel.form == "custom operator")
        if (output := function(*inputs)) is None:
            return inputs
        if output.requires_grad:
            output.sum().backward()
        return [output, *(x.grad for x in inputs)]

    got, wanted = results(kernel.function), results(kernel.reference)
    torch.testing.assert_close(got, wanted)


def packed(function: Callable) -> Callable:
    """So that opcheck does not hold the reference's strides against the kernel."""
    return lambda *given: None if (y := function(*given)) is None else y.contiguous()


def by_opcheck(kernel: Kernel) -> None:
    """A kernel that is no operator is made one, with its reference as the fake kernel."""
    inputs, operator = example_of(kernel, kernel.form == "custom operator"), kernel.function
    if kernel.form != "custom operator":
        copies = example_of(kernel)
        result = "()" if kernel.reference(*copies) is None else "Tensor"
        written = [f"x{i}" for i, x in enumerate(copies) if not torch.equal(x, inputs[i])]
        names = [f"x{index}" for index in range(len(inputs))]
        typed = (
            f"Tensor({name}!) {name}" if name in written else f"Tensor {name}" for name in names
        )
        operator = torch.library.custom_op(
            f"peer::kernel_{next(NUMBERS)}",
            packed(kernel.function),
            mutates_args=written,
            schema=f"({', '.join(typed)}) -> {result}",
        )
        operator.register_fake((lambda *_: None) if written else packed(kernel.reference))
    try:
        torch.library.opcheck(operator, tuple(inputs))
    except Exception as error:
        raise AssertionError(str(error)) from error


TOOLS = {"assert_close": by_assert_close, "opcheck": by_opcheck, "regress": by_regress}


def error_of(tool: Callable[[Kernel], None], kernel: Kernel) -> tuple[str, float]:
    started = time.perf_counter()
    try:
        tool(kernel)
    except AssertionError as error:
        return str(error) or "fails", time.perf_counter() - started
    return "", time.perf_counter() - started


def main(parts: list[str]) -> None:
    if not torch.cuda.is_available():
        os.environ["TRITON_INTERPRET"] = "1"
    sys.path.insert(0, str(HERE.parent))
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    names = [x for x in parts if x not in (*MODULES, "-v")]
    for module in [x for x in MODULES if x in parts] or MODULES:
        importlib.import_module(f"kernel_cases.{module}")
    flagged: dict[tuple[str, bool], int] = defaultdict(int)
    seconds: dict[tuple[str, bool, bool], list[float]] = defaultdict(list)
    kernels = [x for x in KERNELS if x.name in names or not names]
    header("kernel", "form", "fault", "modelled on", *TOOLS, "seconds", "what regress says")
    for kernel in kernels:
        errors = {}
        for name, tool in TOOLS.items():
            errors[name], spent = error_of(tool, kernel)
            flagged[name, bool(kernel.fault)] += bool(errors[name])
            seconds[name, bool(kernel.fault), kernel.form in ("Triton", "Liger Kernel")].append(
                spent
            )
        said = "".join(errors["regress"].splitlines()[1:2]).partition(" s: ")[2]
        verdicts = ("fails" if error else "passes" for error in errors.values())
        facts = kernel.name, kernel.form, kernel.fault or "none", kernel.report
        row(*facts, *verdicts, f"{spent:.1f}", said)
        if "-v" in parts:
            print(*filter(None, errors.values()), sep="\n")
    wrong = sum(bool(kernel.fault) for kernel in kernels)
    times = [
        f"median seconds, {a} {b}" for b in ("not Triton", "Triton") for a in ("wrong", "sound")
    ]
    header("tool", f"caught of {wrong}", f"false alarms of {len(kernels) - wrong}", *times)
    for name in TOOLS:
        groups = (seconds[name, a, b] or [0] for b in (False, True) for a in (True, False))
        medians = (f"{statistics.median(x):.3f}" for x in groups)
        row(name, flagged[name, True], flagged[name, False], *medians)


if __name__ == "__main__":
    main(sys.argv[1:])
