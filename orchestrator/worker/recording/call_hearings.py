"""Start the hearings of one call, each in a twin or in the program's own process."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from orchestrator.model.recording import Subject, Verdict
from orchestrator.model.reports import Failure
from orchestrator.worker.judge.leaves import Leaves
from orchestrator.worker.judge.observe import Observation
from orchestrator.worker.recording import late_gradients, private, sandbox, session
from orchestrator.worker.recording.eager import Eager, InForks
from orchestrator.worker.recording.graphs import Graph
from orchestrator.worker.recording.hearing import Hearing, InProcess, Returned
from orchestrator.worker.recording.history import Moment
from orchestrator.worker.recording.in_place import InPlace
from orchestrator.worker.recording.judging import Seen
from orchestrator.worker.recording.observing import Before
from orchestrator.worker.recording.on_copies import OnCopies
from orchestrator.worker.recording.reporter import Reporter, may_watch_backward
from orchestrator.worker.recording.sampling import Sampler
from orchestrator.worker.recording.scenarios import writers_for
from orchestrator.worker.recording.series import Series
from orchestrator.worker.recording.session import JudgedCall
from orchestrator.worker.recording.sites import Site, Thread, thread
from orchestrator.worker.recording.twins import Mailbox, Twin


class CallHearings:
    """Of the function, of each graph that runs in it, and of a backward pass that went wrong."""

    def __init__(
        self,
        site: Site,
        series: Series,
        number: int,
        graphs: dict[int, Sampler],
        args: tuple,
        kwargs: dict[str, Any],
    ) -> None:
        """`graphs` fills up as the call runs them."""
        self.site, self.series, self.number, self.graphs = site, series, number, graphs
        self.args, self.kwargs, self.session = args, kwargs, session.current()
        self.casting = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else None
        self.judged: JudgedCall | None = None
        self.function: Reporter | None = None
        self.in_place: InPlace | None = None
        self.moment: Moment | None = None
        self._subject: Subject | None = None

    def guarded(self) -> Any:
        return self.session.guarded(self.subject)

    def subject(self) -> Subject:
        """Decided by the first graph that runs."""
        if self._subject is None:
            self._subject = self.series.count_call(self.session, next(iter(self.graphs), None))
        return self._subject

    def _folder(self) -> Path:
        self.judged = self.judged or self.session.begin_call()
        return self.judged.folder / str(len(self.judged.judges))

    def _roots(self) -> dict[str, Any]:
        target = self.site.target
        roots = {f"input {key}": x for key, x in (*enumerate(self.args), *self.kwargs.items())}
        if inspect.ismethod(target):
            name = getattr(target, "__name__", "function")  # a bound partial has none
            return roots | {"self": target.__self__, name: target.__func__}
        return roots | {"model" if isinstance(target, torch.nn.Module) else "function": target}

    def hear_function(self, rewind: Callable[[], None] | None = None) -> None:
        can_fork = sandbox.is_available()
        if self.site.plain is None or (rewind and not can_fork):
            return
        self._folder()  # earlier calls are judged first
        before = Before(self._roots())
        if rewind is None:
            self.site.changes.watch(before.places)
            self.moment = Moment.of(before, self.args, self.kwargs)

        def eager() -> Eager:
            if rewind:
                rewind()
            # Anew, since a library may have changed its objects on seeing the fork.
            return InForks(lambda: self.site.plain, self.args, self.kwargs, Before(before.roots))

        def writers(eager: Eager, verdict: Verdict) -> Any:
            site = self.site
            return writers_for(site.target, eager, verdict, site.compiling, self.series.history)

        hearing = Hearing(self.session, "function", self.number, eager, self._last_subject, writers)
        judge: Twin | InProcess | None
        if can_fork:
            judge = self._twin(hearing)
        else:
            given = self.site.in_eager, self.args, self.kwargs
            self.in_place = in_place = InPlace(*given, before, self.site.was_whole)
            judge = self._in_process(replace(hearing, eager=lambda: in_place))
        if judge:
            by_inductor = self.site.compiling.backend is None
            self.function = Reporter(self.session, judge, before, by_inductor)
            # In place, it is judged at once. Its graph answers for the gradients.
            self.function.watches_backward = can_fork

    def hear_function_late(self, failure: Failure | None, has_new_graph: bool) -> None:
        """A call that nobody chose may still be judged, if its state can be put back."""
        rewinder = self.site.rewinder
        is_safe = rewinder.can_rewind and not has_new_graph
        claim = failure and f"late-{hash(failure.signature)}"
        if claim and not self.session.is_first_to(self.subject(), claim):
            return
        # An error of the compiler seldom depends on what the call has already changed.
        if is_safe or (failure and failure.kind != "run"):
            self.hear_function(rewinder.rewind)
            if self.function:
                rewinder.backdate(self.function.before)
                self.function.generator = rewinder.generator

    def hear_graph(self, graph: Graph, args: tuple, kwargs: dict[str, Any]) -> Reporter:
        before = _before(graph, args, kwargs)
        hearing = self._hearing_of(
            graph, lambda: InForks(partial(graph.in_eager, {}), args, kwargs, before)
        )
        is_first = self.graphs[graph.number].calls == 1
        other = self.function.judge if self.function and is_first else None
        hearing.function_twin = other.folder if isinstance(other, Twin) else None
        judge: Twin | InProcess | None = None
        if sandbox.is_available() and all(map(_survives_fork, before.tensors().values())):
            judge = self._twin(hearing)
        if judge is None:
            self._folder()  # earlier calls are judged first, and their copies freed
            subject, copies = self.subject(), OnCopies(graph, args, kwargs)
            hearing = replace(hearing, eager=lambda: copies, subject=lambda: subject)
            judge = self._in_process(hearing, other if isinstance(other, InProcess) else None)
        return Reporter(self.session, judge, before, self.site.compiling.backend is None)

    def _hearing_of(self, graph: Graph, eager: Callable[[], Eager]) -> Hearing:
        def writers(eager: Eager, _: Verdict) -> Any:
            return [lambda folder: graph.write_case(*eager.arguments(), folder)]

        return Hearing(
            self.session, "graph", self.number, eager, self.subject, writers, (graph.number,)
        )

    def _in_process(self, hearing: Hearing, of_function: InProcess | None = None) -> InProcess:
        assert self.judged
        self.judged.judges.append(judge := InProcess(hearing, of_function))
        return judge

    def _twin(self, hearing: Hearing) -> Twin | None:
        def live(mailbox: Mailbox) -> None:
            thread.is_eager = Thread.is_eager = True
            thread.call = None
            hearing.live_as_twin(mailbox)

        folder = self._folder()
        try:
            twin = Twin(folder, live)
        except OSError:
            return None
        assert self.judged
        self.judged.judges.append(twin)
        return twin

    def _last_subject(self) -> Subject:
        """In a twin, which never learns which graph its call ran."""
        return self.series.last_subject or self.subject()

    def watch_gradients(self, graph: Graph, args: tuple, output: Any, is_only: bool) -> None:
        """Of a graph that is not judged. `is_only` says that no other has run in this call."""
        if not (may_watch_backward() and late_gradients.can_watch(output)):
            return
        # It holds no more of this call than the graph's inputs, and those only if it can use them.
        call, rewinder, generator = copy.copy(self), self.site.rewinder, torch.get_rng_state()
        can_hear = is_only and rewinder.can_rewind and sandbox.is_available()
        call.args, call.kwargs, call.judged = args if can_hear else (), {}, None
        saving = rewinder.generator if can_hear else None

        def found(as_pass: late_gradients.PassOf) -> None:
            graph.has_had_nan_gradient = call.series.is_due = True
            if can_hear and rewinder.generator is saving and sandbox.is_available():
                with call.guarded():
                    call._hear_backward(graph, as_pass, generator)

        late_gradients.watch(output, found)

    def _hear_backward(
        self, graph: Graph, as_pass: late_gradients.PassOf, generator: torch.Tensor
    ) -> None:
        rewinder, casting = self.site.rewinder, self.casting

        def in_forks() -> Eager:
            rewinder.rewind()
            torch.set_grad_enabled(True)
            torch.set_autocast_enabled("cpu", casting is not None)
            torch.set_autocast_dtype("cpu", casting or torch.bfloat16)
            return InForks(
                partial(graph.in_eager, {}), self.args, {}, _before(graph, self.args, {})
            )

        if twin := self._twin(self._hearing_of(graph, in_forks)):
            drawn = None if torch.equal(generator, rewinder.generator) else generator
            by_inductor = self.site.compiling.backend is None
            nothing = Observation("", {"values": Leaves()})
            seen = Seen(nothing, None, drawn, by_inductor=by_inductor, is_past=True)
            twin.send(Returned(self.subject(), (graph.number,), seen))
            twin.send(as_pass(_before(graph, self.args, {}).sources))
            twin.close()
        assert self.judged
        self.judged.has_returned = True


def _before(graph: Graph, args: tuple, kwargs: dict[str, Any]) -> Before:
    return Before(graph.roots(args, kwargs) | graph.attributes(), is_graph=True)


def _survives_fork(x: torch.Tensor) -> bool:
    x = private.unwrapped_tensor(x)
    is_dense = x.layout == torch.strided and not x.is_nested and x.is_cpu
    is_large = (
        is_dense and x.is_shared() and x.untyped_storage().nbytes() > sandbox.LARGEST_SHARED_COPY
    )
    return (x.is_cpu or x.is_meta) and not is_large
