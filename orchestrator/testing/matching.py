"""One call of assert_matches: check what was given, judge it, and explain a failure."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from orchestrator.model.built_in import BUILT_IN
from orchestrator.model.device_names import is_cpu
from orchestrator.model.reports import Report
from orchestrator.model.trials import Backend, CaseRef, Job, Stage, Trial
from orchestrator.testing.errors import CaveatWarning, MismatchError
from orchestrator.testing.given_case import GivenCase
from orchestrator.testing.process_state import left_as_it_was
from orchestrator.testing.question import Question, as_meant, refuse_mistakes
from orchestrator.worker.compilers import compiler_class
from orchestrator.worker.formats.pytorch.in_process import judge
from orchestrator.worker.recording import private

GIVEN = "regress_given"  # the module in which the functions among the keywords have names


def answer(question: Question) -> MismatchError | None:
    refuse_mistakes(question)
    question = as_meant(question)
    trial, training = _trial(question), question.settings.get("training")
    with ExitStack() as stack:
        stack.enter_context(_naming(question.functions))
        given = GivenCase(question.function, question.reference, question.call, training)
        stack.enter_context(closing(given))
        trial = _as_it_is_placed(given, trial, question)
        if training is None and _would_train(given, trial):
            trial = replace(trial, training=True)
        stack.enter_context(left_as_it_was(trial.backend, question.settings.get("threads")))
        case = given.case(training=trial.training, device=trial.backend.device)
        stack.enter_context(case.keeping_its_default_device())
        report = judge(case, trial)
        _refuse_what_was_not_judged(report, question)
        if report.failure:
            from orchestrator.testing.explaining import error_for  # it needs the reports

            return error_for(question, given, case, trial, report)
    for caveat in report.caveats:
        warnings.warn(caveat, CaveatWarning, stacklevel=3)
    return None


def _trial(question: Question) -> Trial:
    keys = question.keys | {key: f"{GIVEN}:{key}" for key in question.functions}
    if question.settings or not (question.functions or str(keys["compiler"]) in BUILT_IN):
        # Checking them takes a while to import, and most calls have none.
        from orchestrator.testing.settings import trial_of

        trial = trial_of(keys)
    else:
        names = BUILT_IN[keys["compiler"]].stages if keys["compiler"] in BUILT_IN else ()
        backend = Backend(keys["compiler"], tuple(map(Stage, names)))
        trial = Trial(str(Path.cwd()), CaseRef("python", ""), backend)
    return replace(trial, job=Job.ASSERT)


@contextmanager
def _naming(functions: dict[str, Any]) -> Iterator[None]:
    sys.modules[GIVEN] = module = ModuleType(GIVEN)
    vars(module).update(functions)
    try:
        yield
    finally:
        sys.modules.pop(GIVEN, None)


def _as_it_is_placed(given: GivenCase, trial: Trial, question: Question) -> Trial:
    """The backend is the GPU that the call's tensors are on, unless the caller names a device."""
    backend, reached = (
        trial.backend,
        [*given.call.reached.values(), *given.function.reached.values()],
    )
    gpu = next((str(x.device) for x in reached if torch.is_tensor(x) and x.is_cuda), None)
    if gpu and "device" not in question.settings:
        backend, given.keeps_devices = replace(backend, device=gpu), True
    if not is_cpu(backend.device) and any(map(private.replays_cuda_graphs, reached)):
        backend = replace(backend, promises={"survival": False, **backend.promises})
    return replace(trial, backend=backend)


def _would_train(given: GivenCase, trial: Trial) -> bool:
    """Whether the caller's own call would be compiled with a backward pass, and for training."""
    promised = compiler_class(trial.backend.compiler).promised
    if given.reference or "gradients" not in promised or not torch.is_grad_enabled():
        return False
    modules = (x for x in given.function.reached.values() if isinstance(x, torch.nn.Module))
    return any(x.training and any(y.requires_grad for y in x.parameters()) for x in modules)


def _refuse_what_was_not_judged(report: Report, question: Question) -> None:
    """These are no AssertionError, which says that the function is wrong."""
    failure = report.failure
    if report.skipped:
        raise RuntimeError(f"assert_matches: nothing was judged, since {report.skipped}")
    if failure and failure.kind in ("parse", "infrastructure"):
        who = "the function in eager" if question.reference is None else "the reference"
        said = f"{who} cannot serve: {failure.told}" if failure.kind == "parse" else failure.told
        kind = ValueError if failure.kind == "parse" else RuntimeError
        raise kind(f"assert_matches: {said}\n\n{failure.traceback}".strip())
