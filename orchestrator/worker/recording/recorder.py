"""Meet each compiled call, and each graph that runs in it, and start their hearings."""

from __future__ import annotations

import copy
import inspect
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import CodeType
from typing import Any

import torch

from orchestrator.model.recording import Subject, Verdict
from orchestrator.model.reports import Failure, Report
from orchestrator.worker.device_failures import is_out_of_memory
from orchestrator.worker.failures import failure_from
from orchestrator.worker.judge.leaves import Leaves
from orchestrator.worker.judge.observe import Observation
from orchestrator.worker.recording import late_gradients, private, sandbox, session
from orchestrator.worker.recording.eager import Eager, InForks
from orchestrator.worker.recording.graphs import Graph
from orchestrator.worker.recording.hearing import FAILED, Hearing, InProcess, Returned
from orchestrator.worker.recording.history import Moment, Rewinder
from orchestrator.worker.recording.in_place import InPlace
from orchestrator.worker.recording.judging import Seen
from orchestrator.worker.recording.observing import Before
from orchestrator.worker.recording.on_copies import OnCopies
from orchestrator.worker.recording.reporter import Reporter, may_watch_backward
from orchestrator.worker.recording.sampling import ChangeDetector, Sampler, leaves_of
from orchestrator.worker.recording.scenarios import writers_for
from orchestrator.worker.recording.series import Series, series_of
from orchestrator.worker.recording.session import JudgedCall
from orchestrator.worker.recording.twins import Mailbox, Twin

MOST_SITES = 64  # of one function, before another torch.compile of it is no news
MODULE_CALL = torch.nn.Module.__call__


class Thread(threading.local):
    call: Call | None = None
    code: CodeType | None = None  # that Dynamo is compiling
    is_eager = False  # as all is in a twin
    is_paused = False  # for assert_matches, which judges its own calls


thread = Thread()


class Site:
    """One result of torch.compile, or one package that was loaded."""

    def __init__(self, target: Any, plain: Any, compiling: private.Compiling) -> None:
        """`plain` is the function in eager. Without one, only graphs are judged."""
        self.target, self.plain, self.compiling = target, plain, compiling
        self.changes, self.rewinder, self.is_new = ChangeDetector(), Rewinder(), True
        self.replays = compiling.replays
        self.was_whole = True  # in its last judged call

    def call(self, compiled: Callable[..., Any], args: tuple, kwargs: dict[str, Any]) -> Any:
        call = None
        # Under export or another tracer the values are not real, nor while a CUDA graph is made.
        if not (private.is_tracing() or thread.call or thread.is_paused or _is_capturing_stream()):
            try:
                call = Call(self, args, kwargs)
            except Exception as fault:
                session.note_fault(fault)
        if call is None:
            return compiled(*args, **kwargs)
        with call.guarded():
            call.begin()
        thread.call = call
        return call.run_and_tell(call.end, compiled, args, kwargs)

    def starts_in(self, code: CodeType | None) -> bool:
        """Whether a call runs no Python of the program's before and after that frame."""
        entries, module = [self.plain], self.target
        is_plain_module = inspect.getattr_static(type(module), "__call__", None) is MODULE_CALL
        if is_plain_module and not private.has_call_hooks(module):
            entries.append(module.forward)
        codes = (getattr(x, "__code__", None) for x in entries)
        return code in filter(None, codes)

    def in_eager(self, *args: Any, **kwargs: Any) -> Any:
        thread.is_eager = True
        try:
            return self.plain(*args, **kwargs)
        finally:
            thread.is_eager = False


class Call:
    def __init__(self, site: Site, args: tuple, kwargs: dict[str, Any]) -> None:
        self.site, self.args, self.kwargs, self.session = site, args, kwargs, session.current()
        self.series: Series = series_of(self.session, site.target, args)
        self.number = self.series.sampler.calls + 1
        self.graphs: dict[int, Sampler] = {}  # that have run, each with its runs in this call
        self.ran: list[Graph] = []  # the first two
        self.judged: JudgedCall | None = None
        self.in_place: InPlace | None = None
        self.casting = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else None
        self.function: Reporter | None = None
        self.fallback: Failure | None = None
        self.moment: Moment | None = None
        self.is_chosen = self.has_new_graph = False
        self._subject: Subject | None = None

    def guarded(self) -> Any:
        return self.session.guarded(self.subject)

    def subject(self) -> Subject:
        """Decided by the first graph that runs."""
        if self._subject is None:
            self._subject = self.series.count_call(self.session, next(iter(self.graphs), None))
        return self._subject

    def begin(self) -> None:
        site, sampler, started = self.site, self.series.sampler, time.perf_counter()
        self.session.in_flight += 1
        self.session.overlaps += self.session.in_flight > 1
        self.overlaps = self.session.overlaps - (self.session.in_flight > 1)
        arguments = leaves_of((*self.args, *self.kwargs.values()))
        is_larger = sampler.has_new_magnitude("input", arguments) or self.series.is_due
        news = [sampler.has_new_form(arguments, site.replays), site.changes.has_news()]
        if site.is_new:
            site.is_new, self.series.sites = False, self.series.sites + 1
            news.append(self.series.sites <= MOST_SITES)
        self.is_chosen = sampler.wants(self.session, is_larger or any(news))
        self.series.is_due = False
        if self.is_chosen and not any(news) and self.series.has_failed(self.session):
            self.is_chosen = False
        if self.is_chosen:
            self._hear_function()
            self.session.spent += time.perf_counter() - started
        else:
            site.rewinder.save()

    def end(self, output: Any, error: BaseException | None) -> None:
        thread.call = None
        site, started, subject = self.site, time.perf_counter(), self.subject()
        self.session.in_flight -= 1
        try:
            failure = failure_of(error) or self.fallback
            has_news = self.series.sampler.has_new_magnitude("output", leaves_of((output,)))
            has_news = has_news and not self.session.mark(subject, FAILED).exists()
            if not self.is_chosen and (has_news or failure or self.has_new_graph):
                self._hear_function_late(failure)
                self.series.is_due = not (failure or self.function)
            if self.has_new_graph and site.replays:
                self.series.sampler.forms.clear()
            if self.function:
                beside_calls = self.session.overlaps > self.overlaps
                changed = self.function.returned(
                    subject, tuple(self.graphs), output, error, failure, beside_calls
                )
                if self.is_chosen:
                    site.rewinder.learn(self.function.before, changed)
                    site.changes.settle()
                    self.series.remember(self.moment, self.has_new_graph)
                if self.in_place and (changed is not None or failure):
                    is_whole = self._was_whole(failure)
                    site.was_whole = is_whole or bool(failure)
                    if is_whole:
                        self.in_place.ended_whole()
                self.function.let_go()
            elif failure and failure.kind != "run":
                self.session.file(Verdict(subject, self.number, "function", report=Report(failure)))
        finally:
            if self.judged:
                if self.function:  # before another thread can, and while the state is this one
                    self.function.judge.catch_up()
                self.judged.has_returned, self.in_place = True, None
                self.session.catch_up()
                self.session.working()
                self.session.spent += time.perf_counter() - started

    def _was_whole(self, failure: Failure | None) -> bool:
        """Whether Dynamo has traced all that the call did, or all up to an error in tracing."""
        if failure:
            is_of_tracing = failure.kind == "compile" and failure.signature.stage == "dynamo"
            return is_of_tracing and not self.ran and self.site.starts_in(thread.code)
        is_one = len(self.ran) == 1 and not self.ran[0].has_collectives
        return is_one and self.site.starts_in(self.ran[0].whole_of)

    def run_graph(
        self, graph: Graph, compiled: Callable[..., Any], args: tuple, kwargs: dict
    ) -> Any:
        reporter = None
        with self.guarded():
            if self._wants(graph, args):
                started = time.perf_counter()
                reporter = self._hear_graph(graph, args, kwargs)
                reporter.custom_operators = graph.custom_operators
                self.session.spent += time.perf_counter() - started
        if reporter:
            return self.run_and_tell(
                partial(self._end_graph, graph, reporter), compiled, args, kwargs
            )
        output = compiled(*args, **kwargs)
        if torch.is_grad_enabled() and not graph.has_had_nan_gradient:
            with self.guarded():
                self._watch_gradients(graph, args, output)
        return output

    def run_and_tell(
        self, end: Callable[..., None], compiled: Callable[..., Any], args: tuple, kwargs: dict
    ) -> Any:
        output, error = None, None
        try:
            output = compiled(*args, **kwargs)
        except BaseException as raised:
            error = raised
            raise
        finally:
            with self.guarded():
                end(output, error)
            del error
        return output

    def _end_graph(
        self, graph: Graph, reporter: Reporter, output: Any, error: BaseException | None
    ) -> None:
        started = time.perf_counter()
        reporter.returned(self.subject(), (graph.number,), output, error, failure_of(error))
        reporter.let_go()
        if self.graphs[graph.number].calls > 1 and self.judged:
            self.judged.has_returned, self.judged = True, None
        self.session.spent += time.perf_counter() - started

    def _watch_gradients(self, graph: Graph, args: tuple, output: Any) -> None:
        if not (may_watch_backward() and late_gradients.can_watch(output)):
            return
        # It holds no more of this call than the graph's inputs, and those only if it can use them.
        call, rewinder, generator = copy.copy(self), self.site.rewinder, torch.get_rng_state()
        can_hear = len(self.ran) == 1 and rewinder.can_rewind and sandbox.is_available()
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

    def _wants(self, graph: Graph, args: tuple) -> bool:
        is_new, graph.runs = graph.number not in self.series.graph_samplers, graph.runs + 1
        self.has_new_graph |= is_new
        self.ran = [*self.ran[:1], graph]
        is_first = graph.number not in self.graphs
        if is_first:
            self.graphs[graph.number] = self.series.sampler_of(graph.number)
        self.subject()
        if self.function and is_first:
            self.function.custom_operators += graph.custom_operators
        # A graph may run many times in one call, as when a whole loop is compiled.
        sampler = self.graphs[graph.number]
        if is_first:
            sampler.calls = 1
            return is_new or self.is_chosen
        if self.is_chosen or sampler.calls > 16:
            is_news = sampler.has_new_form(list(args))
            return sampler.wants(self.session, is_news and sampler.calls > 1)
        sampler.calls += 1
        return False

    def _folder(self) -> Path:
        self.judged = self.judged or self.session.begin_call()
        return self.judged.folder / str(len(self.judged.judges))

    def _roots(self) -> dict[str, Any]:
        target = self.site.target
        roots = {f"input {key}": x for key, x in (*enumerate(self.args), *self.kwargs.items())}
        if inspect.ismethod(target):
            return roots | {"self": target.__self__, target.__name__: target.__func__}
        return roots | {"model" if isinstance(target, torch.nn.Module) else "function": target}

    def _hear_function(self, rewind: Callable[[], None] | None = None) -> None:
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

    def _hear_function_late(self, failure: Failure | None) -> None:
        """A call that nobody chose may still be judged, if its state can be put back."""
        rewinder = self.site.rewinder
        is_safe = rewinder.can_rewind and not self.has_new_graph
        claim = failure and f"late-{hash(failure.signature)}"
        if claim and not self.session.is_first_to(self.subject(), claim):
            return
        # An error of the compiler seldom depends on what the call has already changed.
        if is_safe or (failure and failure.kind != "run"):
            self._hear_function(rewinder.rewind)
            if self.function:
                rewinder.backdate(self.function.before)
                self.function.generator = rewinder.generator

    def _hear_graph(self, graph: Graph, args: tuple, kwargs: dict[str, Any]) -> Reporter:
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


def failure_of(error: BaseException | None) -> Failure | None:
    if not isinstance(error, Exception) or private.ends_recomputation(error):
        return None
    stage = private.stage_of(error)
    if stage == "run" and is_out_of_memory(error):  # as when a program seeks its batch size
        return None
    return failure_from(error, "run" if stage == "run" else "compile", stage)


def _before(graph: Graph, args: tuple, kwargs: dict[str, Any]) -> Before:
    return Before(graph.roots(args, kwargs) | graph.attributes(), is_graph=True)


def _is_capturing_stream() -> bool:
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


def _survives_fork(x: torch.Tensor) -> bool:
    x = private.unwrapped_tensor(x)
    is_dense = x.layout == torch.strided and not x.is_nested and x.is_cpu
    is_large = (
        is_dense and x.is_shared() and x.untyped_storage().nbytes() > sandbox.LARGEST_SHARED_COPY
    )
    return (x.is_cpu or x.is_meta) and not is_large
