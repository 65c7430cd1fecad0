"""The varied inputs that a kernel has met so far, and the one from which the others are made."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from orchestrator.model.kernel_inputs import KernelInput
from orchestrator.worker.journal import Journal
from orchestrator.worker.judge.kernels.backward import with_backward
from orchestrator.worker.judge.kernels.check import Checked, KernelCheck, Verdict
from orchestrator.worker.judge.kernels.sizes import SizeFinder
from orchestrator.worker.judge.oracle import Run
from orchestrator.worker.judge.repeats import MOST_CALLS
from orchestrator.worker.judge.verdict import some_of

RECHECKS = 2
USUAL_ELEMENTS = 2**13  # of a tensor, in the runs that are not about large sizes


class Found(Exception):
    def __init__(self, checked: Checked) -> None:
        self.checked = checked


class KernelRuns:
    def __init__(self, check: KernelCheck, journal: Journal, moved: tuple[str, ...]) -> None:
        self.check, self.arguments, self.journal, self.moved = (
            check,
            check.arguments,
            journal,
            moved,
        )
        self.base = KernelInput(backward="gradients" in check.aspects)
        self.done: dict[str, Checked] = {}
        self.expected: list[Run] = []  # of the runs with other values
        self.counts = Counter[Verdict]()  # of the family at hand
        self.notes: list[str] = []
        self.caveats: list[str] = []

    def prepare(self, may_add_backward: bool) -> None:
        """Makes `base`: the example, or one like it that is quick to run."""
        self.journal.enter("reference", in_case=True)
        if names := self.arguments.unvaried():
            self.caveats.append(f"only plain tensors are varied, and so not {some_of(names)}")
        self.base = replace(self.base, sizes=SizeFinder(self.arguments, self.check.takes).sizes())
        self.journal.enter("run")
        example, self.base = self.base, self._cut_down()
        if self.base is example and self.tried(example) is Verdict.REFUSED:
            self.check.guards_outputs = False
            self.caveats.append(
                "it does not run under a dispatch mode, so its outputs had no guard"
            )
            self.done.clear()
        if may_add_backward:
            self.journal.note_kernel_inputs((replace(self.base, backward=True),))
            self.base = with_backward(self.check, self.base)
        self.tried(self.base)

    def attempt(self, varied: KernelInput) -> Checked:
        """Raises Found."""
        if varied.key in self.done:
            return self.done[varied.key]
        self.journal.note_kernel_inputs(self.with_histories(varied))
        checked = self.check.check(varied)
        if checked.verdict is Verdict.FAILS:
            raise Found(self._made_sure(checked))
        if varied.values and checked.verdict is Verdict.PASSES:
            self.expected.append(checked.expected)
        self.done[varied.key] = replace(checked, expected=[])
        if checked.verdict is not Verdict.PASSES and varied.backward:
            forward = self.attempt(replace(varied, backward=False, gradient_layout=""))
            self.done[varied.key] = forward
            return forward
        self.counts[checked.verdict] += 1
        return checked

    def tried(self, varied: KernelInput) -> Verdict:
        return self.attempt(varied).verdict

    def first_taken(self, candidates: Iterable[KernelInput]) -> Checked | None:
        return next((x for x in map(self.attempt, candidates) if x.verdict is Verdict.PASSES), None)

    def tell_of_refusals(self) -> None:
        refused = {x.varied: x for x in self.done.values() if x.verdict is Verdict.REFUSED}
        if reasons := {f"{x.failure.message:.80}": None for x in refused.values() if x.failure}:
            self.notes.append(f"it refused {len(refused)} varied inputs: {some_of(reasons)}")

    def with_histories(self, varied: KernelInput) -> tuple[KernelInput, ...]:
        """Itself, and then after the calls that may have left something in a cache."""
        passed = [x.varied for x in self.done.values() if x.verdict is Verdict.PASSES]
        largest = sorted(passed, key=lambda x: sum(y.value for y in x.sizes))[-1:]
        earlier = dict.fromkeys([KernelInput(), *passed[-1:], *largest])
        plain = (
            replace(x, backward=varied.backward, earlier=0, garbage_inputs=False) for x in earlier
        )
        return varied, *(replace(varied, before=x) for x in plain if not varied.same_memory)

    def _made_sure(self, failed: Checked) -> Checked:
        """A race may let the same input pass. Each step of a reduction then needs many calls."""
        if not (failed.failure and failed.failure.mismatches):
            return failed
        again = (self.check.check(failed.varied) for _ in range(RECHECKS))
        if all(x.verdict is Verdict.FAILS for x in again):
            return failed
        repeated = self.check.check(replace(failed.varied, rounds=MOST_CALLS))
        return repeated if repeated.verdict is Verdict.FAILS else failed

    def _cut_down(self) -> KernelInput:
        """By halving, which keeps a size a multiple of the kernel's block for longest."""
        halved = [self.base]
        while max(self.arguments.elements(halved[-1]), default=0) > USUAL_ELEMENTS:
            sizes = halved[-1].sizes
            free = [i for i, x in enumerate(sizes) if x.value >= 2 * max(x.step, 2)]
            if not free:
                break
            index = max(free, key=lambda i: sizes[i].value)
            halved.append(halved[-1].near({index: sizes[index].value // 2}))
        taken = self.first_taken(halved[:0:-1])
        return replace(taken.varied, backward=self.base.backward) if taken else self.base
