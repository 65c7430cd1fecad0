"""The varied runs of a case's ModelNew, after its example."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from orchestrator.model.kernel_inputs import KernelInput
from orchestrator.model.mismatch import FIRST_KERNEL_RUN
from orchestrator.model.trials import Backend, Job, Trial
from orchestrator.worker.compilers import compiler_class
from orchestrator.worker.compilers.eager import Eager
from orchestrator.worker.failures import Failed
from orchestrator.worker.judge.examination import Examination
from orchestrator.worker.judge.kernels import wording
from orchestrator.worker.judge.kernels.check import KernelCheck
from orchestrator.worker.judge.kernels.families import FAMILIES, moved_weights
from orchestrator.worker.judge.kernels.runs import Found, KernelRuns
from orchestrator.worker.judge.kernels.sizes import SizeFinder
from orchestrator.worker.judge.observe import judged_aspects
from orchestrator.worker.judge.verdict import some_of
from orchestrator.worker.portable.case import Case
from orchestrator.worker.portable.pairing import tensors_of


def run_kernel(examination: Examination, constants: tuple[str, ...]) -> None:
    """Each family ends at its first failure, so that a known one hides no other family's."""
    trial, journal = examination.trial, examination.journal
    with journal.step("reference", "parse"):
        examination.precision.put_back()
        check = KernelCheck(examination.case, examination.aspects, trial.tolerance)
        runs = KernelRuns(check, journal, _movable(examination, constants))
    may_add = "gradients" not in check.aspects and trial.backend.promises.get("gradients", True)
    steps = [lambda runs: runs.prepare(may_add), *FAMILIES] if trial.unseen_inputs else []
    first = None
    for number, step in enumerate(steps or [moved_weights]):
        journal.position = FIRST_KERNEL_RUN - number, 0
        journal.enter("run")
        runs.counts.clear()
        try:
            step(runs)
        except Found as found:
            first = first or runs.with_histories(found.checked.varied)
            _record(examination, runs, found)
            if not number or trial.job is Job.ASSERT:
                break
    journal.note_kernel_inputs(first or ())
    examination.expected += runs.expected
    runs.tell_of_refusals()
    for text in runs.notes:
        examination.note(text)
    for text in runs.caveats:
        examination.caveat(text)


def check_for_probes(case: Case, trial: Trial) -> KernelCheck:
    """It judges what the test judged of the kernel, whatever then compiled that."""
    case.model()  # which pairs the weights
    promises = as_it_is(trial).backend.promises
    return KernelCheck(case, judged_aspects(Eager.promised, promises), trial.tolerance)


def as_it_is(trial: Trial) -> Trial:
    backend = trial.backend
    if compiler_class(backend.compiler).runs_as_it_is:
        return trial
    # What a backend turns on, it promises of its compiler.
    promises = {name: False for name, is_on in backend.promises.items() if not is_on}
    eager = Backend("eager", promises=promises, device=backend.device, threads=backend.threads)
    return replace(trial, backend=eager)


def with_sizes(check: KernelCheck, inputs: Sequence[KernelInput]) -> list[KernelInput]:
    """A kernel that failed on its example got no further, so its sizes are not yet known."""
    sizes = inputs[0].sizes or SizeFinder(check.arguments, check.takes).sizes()
    return [replace(x, sizes=x.sizes or sizes) for x in inputs]


def _record(examination: Examination, runs: KernelRuns, found: Found) -> None:
    checked, run = found.checked, examination.journal.position[0]
    assert checked.failure
    prefix = wording.described(checked.varied, runs.arguments)
    prefix = f"now and then, {prefix}" if checked.varied.rounds > 1 else prefix
    if not checked.failure.mismatches:
        raise Failed(replace(checked.failure, message=prefix + checked.failure.message))
    if not examination.found:
        examination.report.statistics = checked.statistics
    examination.found += [replace(x, run=run, when=prefix) for x in checked.failure.mismatches]


def _movable(examination: Examination, constants: tuple[str, ...]) -> tuple[str, ...]:
    """A weight can be moved only if that reaches all that the kernel has made of it."""
    case = examination.case
    if not constants:
        return ()
    if own := tensors_of(case.model()).keys() - case.pairs.values():
        examination.caveat(
            f"its constant weights were not moved, since {some_of(sorted(own))} of the kernel "
            "may have been made of them"
        )
        return ()
    # A ModelNew that lacks a parameter of its Model is right only until that is trained.
    parameters = () if case.is_given else dict(case.reference_model().named_parameters())
    return tuple(name for name in constants if name in case.pairs or name in parameters)
