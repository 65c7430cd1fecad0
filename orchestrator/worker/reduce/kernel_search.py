"""Shrink the input on which a kernel fails. A new pass is a function, and a line in PASSES."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from orchestrator.model.kernel_inputs import KernelInput
from orchestrator.model.reports import Failure, Report
from orchestrator.worker.judge.kernels.arguments import Arguments
from orchestrator.worker.programs import spelling, tensors
from orchestrator.worker.programs.privacy import HANDFUL, Privacy
from orchestrator.worker.reduce.probes import Answer, OutOfTime
from orchestrator.worker.reduce.search import SearchOf

SMALL_SIZES = (1, 2, 3, 4, 5, 8, 9)
EXACT_SIZES, CHEAP_ELEMENTS = 2048, 2**16
Probe = Callable[[KernelInput], Report]  # it is skipped if either side does not take the input


class InputProber:
    """What a search needs of a Prober, for probes that need no case to be written."""

    def __init__(self, probe: Probe, failure: Failure, has_time: Callable[[], bool]) -> None:
        self.probe, self.signature, self.has_time = probe, failure.signature, has_time
        self.answers: dict[str, Answer] = {}

    def keep_time(self) -> None:
        if not self.has_time():
            raise OutOfTime

    def ask(self, key: str, varied: KernelInput) -> Answer:
        if key not in self.answers:
            self.keep_time()
            failure = (report := self.probe(varied)).failure
            self.answers[key] = Answer(
                report, bool(failure and failure.signature == self.signature)
            )
        return self.answers[key]

    def first_showing(self, questions: Iterable[Any]) -> tuple[int, Answer] | None:
        answers = ((i, self.ask(*question)) for i, question in enumerate(questions) if question)
        return next(((index, answer) for index, answer in answers if answer.shows), None)


class KernelSearch(SearchOf[KernelInput, Arguments]):
    """Over a kernel's inputs."""

    def __init__(
        self,
        prober: InputProber,
        arguments: Arguments,
        inputs: Sequence[KernelInput],
        failure: Failure,
    ) -> None:
        super().__init__(None, prober, (inputs[0], arguments), failure)  # type: ignore[arg-type]
        self.arguments, self.inputs, self.first_failure = arguments, inputs, failure

    def has_nan(self, flow: Arguments) -> bool:
        return False  # such an input is out of the reference's domain

    def passes(self, varied: KernelInput) -> bool | None:
        """None if the input tells nothing of this bug, or is too large to ask about."""
        elements = (sum(self.arguments.elements(x)) for x in (varied, self.best))
        if next(elements) > max(CHEAP_ELEMENTS, 4 * next(elements)):
            return None
        answer = self.peek(varied)
        if answer.report.skipped or (answer.report.failure and not answer.shows):
            return None
        return not answer.shows

    def _values_of(self, candidate: KernelInput) -> Arguments:
        return self.arguments

    def _question(self, candidate: KernelInput) -> Any:
        return candidate.key, candidate


def shrink_input(search: KernelSearch) -> None:
    """`confirmed` stays False if the failure does not show again."""
    if any(map(search.take, search.inputs)):
        for step in PASSES:
            step(search)
        search.minimal = True


def drop_traits(search: KernelSearch) -> None:
    def change(**changes: Any) -> Callable[[], KernelInput]:
        return lambda: replace(search.best, **changes)

    def without(field: str, item: object) -> KernelInput:
        rest: Any = tuple(x for x in getattr(search.best, field) if x != item)
        return replace(search.best, **{field: rest})

    edits = [change(backward=False, gradient_layout=""), change(gradient_layout="")]
    if search.best.earlier:
        edits += [change(earlier=1), change(earlier=2), change(same_memory=False)]
    for field in ("layouts", "values", "moved"):
        edits += [partial(without, field, item) for item in getattr(search.best, field)]
    search.sweep(edits)


def shrink_sizes(search: KernelSearch) -> None:
    places = range(len(search.best.sizes))
    search.try_any(
        search.best.near({i: min(cap, search.best.sizes[i].value) for i in places})
        for cap in (1, 2)
    )
    before = None
    while search.best is not before:
        before = search.best
        for index in sorted(places, key=lambda i: -search.best.sizes[i].value):
            _shrink_size(search, index)


def _shrink_size(search: KernelSearch, index: int) -> None:
    def now() -> int:
        return search.best.sizes[index].value // step

    def shows_at(counts: Iterable[int]) -> bool:
        return search.try_any(search.best.resized({index: count * step}) for count in counts)

    step = search.best.sizes[index].step
    # Bugs sit at the edges of powers of two.
    edges = (2**power + more for power in range(4, now().bit_length()) for more in (0, 1))
    counts = [count for count in (*SMALL_SIZES, *edges) if count < now()]
    shows_at(counts)
    lost = max((count for count in counts if count < now()), default=0)
    # Far out, each probe is dear, and the last digits tell little.
    while lost + max(1, now() // 16 if now() > EXACT_SIZES else 0) < now():
        if not shows_at([middle := (lost + now()) // 2]):
            lost = middle


def drop_garbage(search: KernelSearch) -> None:
    """Zeros stand in for it. A kernel that fails on them too needs no lines for it in a script."""
    search.try_any([replace(search.best, garbage_inputs=False)])
    search.try_any([replace(search.best, garbage_outputs=False)])


def write_values(search: KernelSearch) -> None:
    """As Python that makes them, so that a script needs no file, and none of the user's data."""

    def written(varied: KernelInput, index: int) -> Iterator[KernelInput]:
        for text in _texts(search.arguments.parts(varied)[index].values):
            yield replace(varied, written=(*varied.written, (index, text)))

    for index, x in search.arguments.tensors.items():
        # Other values could be wrong for a kernel even once it is mended.
        if not (x.structures or x.is_mask or x.is_offsets or x.tensor.is_complex()):
            search.try_any(written(search.best, index))
            earlier = written(search.best.before, index) if search.best.before else ()
            search.try_any(replace(search.best, before=each) for each in earlier)


def _texts(x: torch.Tensor) -> Iterator[str]:
    if x.is_floating_point() and x.numel() <= HANDFUL:
        yield from (spelling.alike(tensors.rounded(x, digits), Privacy()) for digits in (1, 2))
    if x.is_floating_point() or x.numel() > HANDFUL:
        yield spelling.alike(x, Privacy(reads_data=True))


PASSES: list[Callable[[KernelSearch], None]] = [
    drop_traits,
    shrink_sizes,
    drop_traits,
    drop_garbage,
]
