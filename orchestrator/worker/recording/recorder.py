"""Follow each compiled call, and each graph that runs in it, and choose those to hear."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from orchestrator.model.recording import Verdict
from orchestrator.model.reports import Failure, Report
from orchestrator.worker.device_failures import is_out_of_memory
from orchestrator.worker.failures import failure_from
from orchestrator.worker.recording import private, session
from orchestrator.worker.recording.call_hearings import CallHearings
from orchestrator.worker.recording.graphs import Graph
from orchestrator.worker.recording.hearing import FAILED
from orchestrator.worker.recording.reporter import Reporter
from orchestrator.worker.recording.sampling import Sampler, leaves_of
from orchestrator.worker.recording.series import Series, series_of
from orchestrator.worker.recording.sites import Site, thread

MOST_SITES = 64  # of one function, before another torch.compile of it is no news


def record_call(
    site: Site, compiled: Callable[..., Any], args: tuple, kwargs: dict[str, Any]
) -> Any:
    call = None
    # Under export or another tracer the values are not real, nor while a CUDA graph is made.
    if not (private.is_tracing() or thread.call or thread.is_paused or _is_capturing_stream()):
        try:
            call = Call(site, args, kwargs)
        except Exception as fault:
            session.note_fault(fault)
    if call is None:
        return compiled(*args, **kwargs)
    with call.guarded():
        call.begin()
    thread.call = call
    return call.run_and_tell(call.end, compiled, args, kwargs)


class Call:
    def __init__(self, site: Site, args: tuple, kwargs: dict[str, Any]) -> None:
        self.site, self.args, self.kwargs, self.session = site, args, kwargs, session.current()
        self.series: Series = series_of(self.session, site.target, args)
        self.number = self.series.sampler.calls + 1
        self.graphs: dict[int, Sampler] = {}  # that have run, each with its runs in this call
        self.ran: list[Graph] = []  # the first two
        self.hearings = CallHearings(site, self.series, self.number, self.graphs, args, kwargs)
        self.fallback: Failure | None = None
        self.is_chosen = self.has_new_graph = False

    def guarded(self) -> Any:
        return self.hearings.guarded()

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
            self.hearings.hear_function()
            self.session.spent += time.perf_counter() - started
        else:
            site.rewinder.save()

    def end(self, output: Any, error: BaseException | None) -> None:
        thread.call = None
        site, hearings, started = self.site, self.hearings, time.perf_counter()
        subject = hearings.subject()
        self.session.in_flight -= 1
        try:
            failure = failure_of(error) or self.fallback
            has_news = self.series.sampler.has_new_magnitude("output", leaves_of((output,)))
            has_news = has_news and not self.session.mark(subject, FAILED).exists()
            if not self.is_chosen and (has_news or failure or self.has_new_graph):
                hearings.hear_function_late(failure, self.has_new_graph)
                self.series.is_due = not (failure or hearings.function)
            if self.has_new_graph and site.replays:
                self.series.sampler.forms.clear()
            if hearings.function:
                beside_calls = self.session.overlaps > self.overlaps
                changed = hearings.function.returned(
                    subject, tuple(self.graphs), output, error, failure, beside_calls
                )
                if self.is_chosen:
                    site.rewinder.learn(hearings.function.before, changed)
                    site.changes.settle()
                    self.series.remember(hearings.moment, self.has_new_graph)
                if hearings.in_place and (changed is not None or failure):
                    is_whole = self._was_whole(failure)
                    site.was_whole = is_whole or bool(failure)
                    if is_whole:
                        hearings.in_place.ended_whole()
                hearings.function.let_go()
            elif failure and failure.kind != "run":
                self.session.file(Verdict(subject, self.number, "function", report=Report(failure)))
        finally:
            if hearings.judged:
                if hearings.function:  # before another thread can, and while the state is this one
                    hearings.function.judge.catch_up()
                hearings.judged.has_returned, hearings.in_place = True, None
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
                reporter = self.hearings.hear_graph(graph, args, kwargs)
                reporter.custom_operators = graph.custom_operators
                self.session.spent += time.perf_counter() - started
        if reporter:
            return self.run_and_tell(
                partial(self._end_graph, graph, reporter), compiled, args, kwargs
            )
        output = compiled(*args, **kwargs)
        if torch.is_grad_enabled() and not graph.has_had_nan_gradient:
            with self.guarded():
                self.hearings.watch_gradients(graph, args, output, len(self.ran) == 1)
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
        reporter.returned(
            self.hearings.subject(), (graph.number,), output, error, failure_of(error)
        )
        reporter.let_go()
        if self.graphs[graph.number].calls > 1 and self.hearings.judged:
            self.hearings.judged.has_returned, self.hearings.judged = True, None
        self.session.spent += time.perf_counter() - started

    def _wants(self, graph: Graph, args: tuple) -> bool:
        is_new, graph.runs = graph.number not in self.series.graph_samplers, graph.runs + 1
        self.has_new_graph |= is_new
        self.ran = [*self.ran[:1], graph]
        is_first = graph.number not in self.graphs
        if is_first:
            self.graphs[graph.number] = self.series.sampler_of(graph.number)
        self.hearings.subject()
        if self.hearings.function and is_first:
            self.hearings.function.custom_operators += graph.custom_operators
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


def failure_of(error: BaseException | None) -> Failure | None:
    if not isinstance(error, Exception) or private.ends_recomputation(error):
        return None
    stage = private.stage_of(error)
    if stage == "run" and is_out_of_memory(error):  # as when a program seeks its batch size
        return None
    return failure_from(error, "run" if stage == "run" else "compile", stage)


def _is_capturing_stream() -> bool:
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
