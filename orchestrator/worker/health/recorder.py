"""Turn what Dynamo and Inductor do into events, each with the user's line."""

from __future__ import annotations

import os
import re
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import CodeType
from typing import Any

import torch
from torch._dynamo import utils
from torch.fx.experimental.symbolic_shapes import is_concrete_int

from orchestrator.model.health import Event, EventKind, Health, Listing
from orchestrator.worker.health import cures
from orchestrator.worker.health.guards import FailedGuard, GuardReader, source_name
from orchestrator.worker.health.sources import RESUMED, Sources
from orchestrator.worker.portable.compile_watcher import BREAKS, Break, Call, CompileWatcher, Frame

REGRESS = f"{Path(__file__).parents[2]}/"
CACHES = {"fx_graph_cache": "FX graph cache", "autograd_cache": "AOTAutograd cache"}
LOOKUPS = {
    "hit": "hit",
    "miss": "miss, since no entry has this graph, these inputs and these settings",
    "guard_miss": "miss, since its entry is for other sizes",
    "bypass": "bypassed",
    "disabled": "switched off",
}
# What follows these in one of torch's sentences may be a value of the program.
DETAIL = re.compile(r"""[\n'"<{\[(]|: | 0x|\. Found from""")
REMARKED_PLACE = re.compile(r"# (\S+):(\d+) in (\S+)")
NO_REASON = "torch gives no reason, as it does for a graph with nothing on a GPU"
MOST_LISTINGS, LONGEST_LISTING, LONGEST_LINE = 50, 300, 300


@dataclass
class Recompile:
    """One in progress. Its line and its cure depend on how it turns out."""

    code: CodeType
    model: str  # the class of its `self`, if that is a module
    guard: FailedGuard
    attempt: int
    places: dict[str, Frame]  # where each guarded value of the graph that failed was first read
    is_dynamic: bool = False  # the new graph takes any size in the guard's dimension
    fixed_by: str = ""  # or else Dynamo's remark on the line that pins that size down


class HealthRecorder(CompileWatcher):
    """Listens between `start` and `stop`. `root` is the folder that paths are given from."""

    HOOKS = CompileWatcher.HOOKS | {
        "torch._dynamo.guards:CheckFunctionManager.__init__": "on_guards",
        "torch._dynamo.utils:CompileEventLogger.instant": "on_cache_lookup",
        "torch._dynamo.utils:add_compilation_metrics_to_chromium": "on_metrics",
    }

    def __init__(self, root: str | None = None) -> None:
        super().__init__()
        self.sources = Sources(os.path.abspath(root or "."))
        self.owners: dict[str, bool] = {}
        self.events: list[Event] = []
        self.listings: dict[tuple[str, int], Listing] = {}
        self.lookups: Counter[str] = Counter()
        self.graphs = self.microseconds = 0
        self.cuda_graphs_skipped = _cuda_graphs_skipped()
        self.values_left: dict[Frame, set[tuple[str, str]]] = {}  # that a function has a graph for
        # Of the compile in progress:
        self.guard_places: dict[str, Frame] = {}
        self.recompile: Recompile | None = None
        self.losses: list[tuple[EventKind, str]] = []

    def health(self) -> Health:
        """So far. It is plain data, and may be asked for at any time."""
        with self.guarded():
            self._note_skipped_cuda_graphs("", None)
        return Health(
            tuple(self.events),
            tuple(self.listings.values()),
            self.graphs,
            round(self.microseconds / 1e6, 3),
            dict(self.lookups),
            self.gap,
        )

    def is_users(self, file: str) -> bool:
        if file not in self.owners:
            is_own = super().is_users(file) or self.sources.in_checkout(file) is not None
            self.owners[file] = is_own and not file.startswith(REGRESS)
        return self.owners[file]

    def broke(self, found: Break) -> None:
        frame = self._most_telling(found.stack)
        called = self.sources[frame.file].called_at(frame)
        cure = cures.of_break(found.reason, called)
        subject = "" if "branching" in found.reason else called
        event = self._event("break", found.reason, frame, found.stack)
        self.events.append(replace(event, subject=subject, cure=cure))

    def skipped(self, code: CodeType, cause: Break) -> None:
        reason = f"it runs in eager, after: {cause.reason}"
        event = self._event("skip", reason, Frame.start_of(code), cause.stack)
        if event not in self.events:
            self.events.append(event)
        if self.is_users(code.co_filename):
            self._list(Frame.start_of(code))

    def recompiling(self, frame: Any, failed: list[tuple[Any, str]], attempt: int) -> None:
        code = frame.f_code
        known = [self.own_code[entry.code] or {} for entry, _ in failed]
        files = {code.co_filename, *(place.file for places in known for place in places.values())}
        helpers = getattr(failed[0][0].guard_manager, "closure_vars", None) or {}
        reader = GuardReader(
            lambda value: any(self.sources[file].spells(value) for file in files),
            {**helpers, "G": frame.f_globals, **frame.f_locals},
        )
        guards = [reader.read(reason) for _, reason in failed]
        # A program that turns from training to evaluation and back fails the last graph's guards
        # each time. What is new is why the graph for this very mode did not fit.
        left = self.values_left.setdefault(Frame.start_of(code), set())
        index = next((i for i, x in enumerate(guards) if (x.subject, x.after) not in left), 0)
        left.add((guards[index].subject, guards[index].before))
        owner = type(frame.f_locals.get("self"))
        model = owner.__name__ if issubclass(owner, torch.nn.Module) else ""
        self.recompile = Recompile(code, model, guards[index], attempt, known[index])

    def on_guards(self, call: Call) -> None:
        output = call.get(2, "output_graph")
        for guard in output.guards:
            if guard.user_stack:
                stack = [Frame(x.filename, x.lineno, x.name) for x in guard.user_stack]
                self.guard_places.setdefault(source_name(guard.name), self._most_telling(stack))
        if self.recompile and self.recompile.guard.axis is not None:
            _note_new_size(self.recompile, output)

    def on_compile(self, call: Call) -> None:
        places, self.guard_places = self.guard_places, {}
        if self.recompile and self.recompile.code is call.args[0]:
            recompile, self.recompile = self.recompile, None
            self.events.append(self._recompiled(recompile))
        super().on_compile(call)
        if made := call.result and call.result.guarded_code:
            self.own_code[made.code] = places
        is_error = call.error and not isinstance(call.error, BREAKS)
        if is_error and torch._dynamo.config.suppress_errors:
            self.skipped(call.args[0], Break(f"a suppressed {type(call.error).__name__}", ()))

    def on_cache_lookup(self, call: Call) -> None:
        cache, _, state = call.get(0, "event_name").rpartition("_")
        if cache not in CACHES:
            return
        facts = call.get(1, "metadata")
        if state == "miss" and facts.get("cache_status_detailed") == "guard_miss":
            state = "guard_miss"
        self.lookups[f"{CACHES[cache]}: {LOOKUPS.get(state, state)}"] += 1
        if state == "bypass":
            cause = _without_values(facts.get("cache_bypass_reason", ""))
            self.losses.append(("uncached", f"the {CACHES[cache]} cannot hold it: {cause}"))

    def on_metrics(self, call: Call) -> None:
        """At the end of each compile, also that of a backward graph."""
        metrics = call.args[0]
        self.microseconds += metrics.duration_us or 0
        self.graphs += bool(metrics.has_guarded_code and metrics.graph_op_count)
        name = metrics.co_name
        start = Frame(metrics.co_filename, metrics.co_firstlineno, name) if name else None
        for kind, reason in self.losses:
            self._note_loss(kind, reason, start)
        self.losses.clear()
        self._note_skipped_cuda_graphs(metrics.cudagraph_skip_reason or "", start)

    def _recompiled(self, recompile: Recompile) -> Event:
        code, guard, places = recompile.code, recompile.guard, recompile.places
        made_at = [places[name] for name in guard.sources if name in places][:1]
        # A guard on a size is made where the size is used, and not where its tensor first is.
        remark = REMARKED_PLACE.search(recompile.fixed_by or guard.remark)
        if remark and (guard.axis is not None or not made_at):
            files = {code.co_filename, *(place.file for place in places.values())}
            file = next((file for file in sorted(files) if file.endswith(remark[1])), None)
            made_at = [Frame(file, int(remark[2]), remark[3])] if file else made_at
        is_input = not RESUMED.match(code.co_name)
        event = self._event("recompile", guard.reason, Frame.start_of(code), made_at)
        # A library's decorator, as around each model of transformers, is no name to go by.
        is_wrapper = not self.is_users(code.co_filename) and recompile.model not in event.function
        return replace(
            event,
            function=recompile.model if is_wrapper else event.function,
            subject=guard.subject,
            before=guard.before,
            after=guard.after,
            cure=cures.of_recompile(guard, is_input, recompile.is_dynamic),
            attempt=recompile.attempt,
        )

    def _note_skipped_cuda_graphs(self, said: str, start: Frame | None) -> None:
        before, self.cuda_graphs_skipped = self.cuda_graphs_skipped, _cuda_graphs_skipped()
        if self.cuda_graphs_skipped > before:
            reason = _without_values(said) or NO_REASON
            self._note_loss("no_cuda_graph", reason, start)

    def _note_loss(self, kind: EventKind, reason: str, start: Frame | None) -> None:
        nowhere = Event(kind, "a backward or replayed graph", reason)
        event = self._event(kind, reason, start, []) if start else nowhere
        if event not in self.events:
            self.events.append(event)

    def _event(self, kind: EventKind, reason: str, owner: Frame, stack: Sequence[Frame]) -> Event:
        """Of the function that `owner` is in, at the user's last line on the way to it."""
        traced = [owner, *stack]
        frame = self._most_telling([*self._callers(), *traced])
        self._list(frame)
        return Event(
            kind,
            self.sources[owner.file].function_at(owner)[0],
            reason,
            file=self._shown(frame),
            is_users=self.is_users(frame.file),
            line=frame.line,
            code=self.sources[frame.file].text_at(frame.line)[:LONGEST_LINE],
            inside="" if frame == traced[-1] else f"{self._shown(traced[-1])}:{traced[-1].line}",
        )

    def _list(self, frame: Frame) -> None:
        source, file = self.sources[frame.file], self._shown(frame)
        name, lines = source.function_at(frame)
        if len(lines) > LONGEST_LISTING:
            first = max(lines.start, frame.line - LONGEST_LISTING // 2)
            lines = range(first, min(lines.stop, first + LONGEST_LISTING))
        if source.lines and len(self.listings) < MOST_LISTINGS:
            text = tuple(x[:LONGEST_LINE] for x in source.lines[lines.start - 1 : lines.stop - 1])
            self.listings[file, lines.start] = Listing(file, name, lines.start, text)

    def _most_telling(self, stack: Sequence[Frame]) -> Frame:
        return next((x for x in reversed(stack) if self.is_users(x.file)), stack[-1])

    def _shown(self, frame: Frame) -> str:
        return self.sources.shown(frame.file, self.is_users(frame.file))

    def _callers(self) -> Iterable[Frame]:
        """The running frames, as far out as the judge's, whose own callers are not the case's."""
        frames: list[Frame] = []
        frame: Any = sys._getframe()
        while frame and not frame.f_code.co_filename.startswith(f"{REGRESS}worker/judge/"):
            frames.append(
                Frame(frame.f_code.co_filename, frame.f_lineno or 0, frame.f_code.co_name)
            )
            frame = frame.f_back
        return reversed(frames)


def _note_new_size(recompile: Recompile, output: Any) -> None:
    guard = recompile.guard
    for source, shape in output.input_source_to_sizes_strides.items():
        name = source.name if isinstance(source.name, str) else source.name()  # up to torch 2.10
        if source_name(name) not in guard.sources:
            continue
        for axis, size in enumerate(shape["size"]):
            if axis == guard.axis and isinstance(size, torch.SymInt):
                recompile.is_dynamic = not is_concrete_int(size)
                where = size.node.shape_env.replacements_slocs.get(size.node._expr)
                if where and not recompile.is_dynamic:
                    recompile.fixed_by = where.maybe_user_loc or ""


def _cuda_graphs_skipped() -> int:
    """Read without adding the key, since a program may print the counters."""
    return int(utils.counters.get("inductor", {}).get("cudagraph_skips", 0))


def _without_values(sentence: str) -> str:
    return DETAIL.split(sentence)[0].strip(" .")
