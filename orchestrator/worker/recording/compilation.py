"""What Dynamo does during a call: it hands a graph to the backend, or falls back to eager."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from orchestrator.model.recording import Verdict
from orchestrator.model.reports import Failure, Report, Signature
from orchestrator.worker.failures import failure_from
from orchestrator.worker.recording import private
from orchestrator.worker.recording.graphs import DynamoGraph, Graph
from orchestrator.worker.recording.recorder import Call, failure_of
from orchestrator.worker.recording.sites import thread


def compile_graph(module: Any, inputs: list[Any], call_backend: Callable[[], Any]) -> Any:
    if (call := thread.call) is None:
        return call_backend()
    graph = None
    with call.guarded():
        graph = DynamoGraph(module, call.site.compiling)
        graph.whole_of = thread.code if private.ends_its_frame(module) else None
    try:
        compiled = private.ready_to_call(call_backend())
    except Exception as error:
        if graph and private.stage_of(error) == "backend":
            with call.guarded():
                _file_backend_error(call, graph, inputs, error)
        raise
    if graph is None:
        return compiled

    def run(*args: Any) -> Any:
        call = thread.call
        return call.run_graph(graph, compiled, args, {}) if call else compiled(*args)

    return run


def _file_backend_error(call: Call, graph: Graph, inputs: list[Any], error: Exception) -> None:
    """The graph never runs, so this is the one moment at which it can be written as a case."""
    report = Report(failure_of(error))
    subject = call.hearings.subject()
    verdict = Verdict(subject, call.number, "graph", (graph.number,), report)
    if call.session.is_first_to(subject, "backend"):
        folder = call.session.new_case_folder()
        try:
            with private.outside_compilation():
                verdict.cases.append(graph.write_case(tuple(map(private.real, inputs)), {}, folder))
        except Exception as obstacle:
            verdict.obstacles.append(f"{obstacle!s:.300}")
        call.session.file(verdict)


def suppressed(error: Exception) -> None:
    if (call := thread.call) and not call.fallback:
        failure = failure_from(error, "check", private.stage_of(error))
        message = f"a compile error is suppressed, so the call runs in eager: {failure.message}"
        call.fallback = replace(failure, message=message)


def hit_recompile_limit() -> None:
    if (call := thread.call) and (code := thread.code) and not call.fallback:
        message = f"{code.co_name} hit the recompile limit, and from then on it runs in eager"
        origin = (
            f"{os.path.basename(code.co_filename)}:{code.co_firstlineno}, in call {call.number}"
        )
        signature = Signature("check", "dynamo", "the recompile limit was hit")
        call.fallback = Failure(signature, message, reducible=False, origin=origin)
