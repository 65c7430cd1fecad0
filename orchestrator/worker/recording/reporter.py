"""Tell a call's judge what the real call did: first what it returned, then each backward pass."""

from __future__ import annotations

import weakref
from typing import Any

import torch

from orchestrator.model.recording import Subject
from orchestrator.model.reports import Failure
from orchestrator.worker.recording import collectives, private, sandbox, threads
from orchestrator.worker.recording.backward import Pass, Region
from orchestrator.worker.recording.hearing import BEGUN, InProcess, Returned
from orchestrator.worker.recording.judging import Seen
from orchestrator.worker.recording.observing import Before
from orchestrator.worker.recording.session import Session
from orchestrator.worker.recording.state import Place
from orchestrator.worker.recording.twins import Twin

MOST_PASSES = 4  # through one call. A Jacobian takes one for each element
COMPILED_AUTOGRAD = "its backward pass is compiled as a whole, and cannot be watched"

_regions: weakref.WeakKeyDictionary[Region, Reporter] = weakref.WeakKeyDictionary()
_may_watch = [True]


class Reporter:
    def __init__(
        self, session: Session, judge: Twin | InProcess, before: Before, by_inductor: bool
    ) -> None:
        self.session, self.judge, self.before, self.by_inductor = (
            session,
            judge,
            before,
            by_inductor,
        )
        self.generator, self.passes = torch.get_rng_state(), 0
        self.gpu_generator = torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None
        self.awaits_backward, self.thread_times = False, threads.times()
        self.watches_backward = True
        self.custom_operators: tuple[str, ...] = ()
        collectives.start_log(self)

    def returned(
        self,
        subject: Subject,
        graphs: tuple[int, ...],
        output: Any,
        error: BaseException | None,
        failure: Failure | None,
        beside_calls: bool = False,
    ) -> dict[str, Place] | None:
        """Returns what the call changed, if it got to its end."""
        self.subject, exchanges = subject, collectives.end_log(self)
        try:
            if error and not failure:
                self.judge.send(Returned(subject, graphs, None))
                return None
            seen = Seen(None, failure, by_inductor=self.by_inductor, beside_calls=beside_calls)
            seen.beside_threads = threads.have_run_since(self.thread_times)
            seen.exchanges, seen.custom_operators = exchanges, self.custom_operators
            self._note_draws(seen)
            entries: dict[str, torch.Tensor] = {}
            if not failure:
                seen.observation, entries = self.before.observe(output)
            self.judge.send(Returned(subject, graphs, seen))
            if entries and self.watches_backward:
                self._watch_backward(entries)
            return None if failure else self.before.changed
        finally:
            if not self.awaits_backward:
                self.judge.close()

    def let_go(self) -> None:
        """Of the program's objects, which must be freed when they would be without us."""
        del self.before

    def give_up_backward(self) -> None:
        self.judge.send(Pass(obstacle=COMPILED_AUTOGRAD))
        self.judge.close()

    def _note_draws(self, seen: Seen) -> None:
        with private.unnoticed():
            if not torch.equal(now := torch.get_rng_state(), self.generator):
                seen.generator = now
            if self.gpu_generator is not None:
                seen.draws_on_gpu = not torch.equal(torch.cuda.get_rng_state(), self.gpu_generator)

    def _watch_backward(self, entries: dict[str, torch.Tensor]) -> None:
        if not _may_watch[0]:
            self.give_up_backward()
            return
        region = Region(
            entries, self.before.sources, self.before.first_node, self._ended, self._begun
        )
        if region.entries:
            self.awaits_backward, _regions[region] = True, self
            weakref.finalize(region, self.judge.close)

    def _begun(self) -> None:
        with self.session.guarded(lambda: self.subject):
            self.judge.send(BEGUN)
            collectives.start_log(self)

    def _ended(self, done: Pass, region: Region) -> None:
        with self.session.guarded(lambda: self.subject):
            done.exchanges = collectives.end_log(self)
            if region.builds_graph and not done.obstacle and self.judge.closed_at is None:
                done.second_order = _second_order(region)
            self.judge.send(done)
        self.passes += 1
        if done.is_last or self.passes == MOST_PASSES or self.judge.closed_at:
            region.close()
            self.judge.close()


def _second_order(region: Region) -> dict[str, torch.Tensor] | None:
    """None where that raises, as most backends do: the program is then not misled."""

    def differentiate() -> dict[str, torch.Tensor]:
        for other in _regions:
            other.close()
        return region.second_order()

    try:
        return sandbox.run_apart(differentiate) if sandbox.is_available() else None
    except sandbox.CannotRunEager:
        return None


def stop_watching_backward() -> None:
    """Compiled autograd would trace our hooks into its graph."""
    _may_watch[0] = False
    for region, reporter in list(_regions.items()):
        for handle in region.handles:
            handle.remove()
        reporter.give_up_backward()


def may_watch_backward() -> bool:
    return _may_watch[0]
