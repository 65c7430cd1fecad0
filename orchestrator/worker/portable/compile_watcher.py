"""Listen to Dynamo as it compiles, and count its graph breaks and recompiles.

The hooks read Dynamo's own objects, and pass every call on as it came. No log is switched on.
"""

from __future__ import annotations

import functools
import inspect
import pkgutil
import sysconfig
import traceback
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import CodeType
from typing import Any, ClassVar, NamedTuple

import torch
from torch._dynamo import exc, symbolic_convert, utils
from torch._guards import CompileContext

STDLIB, TORCH = sysconfig.get_path("stdlib") + "/", torch.__path__[0] + "/"
RECOMPILE_LIMIT = "Dynamo recompile limit exceeded"
BREAKS = (exc.Unsupported, exc.UserError)
MOST_CANDIDATES = 64


class Frame(NamedTuple):
    file: str
    line: int
    name: str
    end: tuple[int, int] | None = None  # the line and column at which its expression ends

    @classmethod
    def start_of(cls, code: CodeType) -> Frame:
        return cls(code.co_filename, code.co_firstlineno, code.co_name)


class Break(NamedTuple):
    reason: str  # Dynamo's type of break, which never holds a value of the program
    stack: tuple[Frame, ...]  # the outermost first


class CompileWatcher:
    """Each method `on_NAME` is told of the calls of one function of torch, in `HOOKS`."""

    HOOKS: ClassVar[dict[str, str]] = {
        "torch._dynamo.convert_frame:_compile": "on_compile",
        "torch._dynamo.convert_frame:get_and_maybe_log_recompilation_reasons": "on_failed_guards",
        "torch._dynamo.exc:format_graph_break_message": "on_unsupported",
        "torch._dynamo.symbolic_convert:InstructionTranslatorBase.log_graph_break": "on_break",
    }
    # Up to torch 2.10, a branch on a tensor is worded through this module's own name for it.
    OPTIONAL = "torch._dynamo.symbolic_convert:format_graph_break_message"

    def __init__(self) -> None:
        self.gap = ""  # why the counts may be too low
        self.sites: set[tuple[Frame | None, Frame]] = set()
        self.attempts: Counter[Frame] = Counter()
        self.candidates: deque[tuple[str, Break]] = deque(maxlen=MOST_CANDIDATES)
        self.last_breaks: dict[object, Break] = {}  # of the compiles in progress, by their ids
        self.own_code = utils.ExactWeakKeyDictionary()  # what Dynamo made while this listened

    def start(self) -> None:
        with self.guarded():
            for reference, method in self.HOOKS.items():
                _hook(reference, method)
            with suppress(AttributeError):
                _hook(self.OPTIONAL, "on_unsupported")
        if self not in _LISTENING:
            _LISTENING.append(self)

    def stop(self) -> None:
        if self in _LISTENING:
            _LISTENING.remove(self)

    def assert_limits(self, **limits: int) -> None:
        assert not self.gap, self.gap
        recompiles = max(self.attempts.values(), default=0)
        found = {"max_graph_breaks": len(self.sites), "max_recompiles": recompiles}
        for key, most in limits.items():
            assert found[key] <= most, f"{key} = {most}: found {found[key]}"

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """A fault in here must neither reach the program nor pass for a count of 0."""
        try:
            yield
        except Exception as error:
            where = traceback.extract_tb(error.__traceback__)[-1].name
            problem = f"{type(error).__name__} in {where}"
            self.gap = self.gap or f"torch {torch.__version__} could not be followed ({problem})"

    def is_users(self, file: str) -> bool:
        is_installed = "/site-packages/" in file or "/dist-packages/" in file
        return not (is_installed or file.startswith(("<", STDLIB, TORCH)))

    def on_unsupported(self, call: Call) -> None:
        """Dynamo may yet get round it. Only now is it known how deep the tracing was."""
        self.candidates.append((call.result, Break(call.get(0, "gb_type"), _traced_stack())))

    def on_break(self, call: Call) -> None:
        found = self._candidate(call.get(2, "reason"), call.kwargs.get("exc"))
        self.last_breaks[CompileContext.current_compile_id()] = found
        self._count(found)

    def on_failed_guards(self, call: Call) -> None:
        if call.kwargs.get("skip_logging") or call.error:
            return
        frame, pairs = call.args[1], zip(_entries(call.args[0]), call.result, strict=False)
        # Code that was compiled before this listened, as for a reference, is not the program's.
        if own := [pair for pair in pairs if pair[0].code in self.own_code]:
            self.attempts[start := Frame.start_of(frame.f_code)] += 1
            self.recompiling(frame, own, self.attempts[start])

    def on_compile(self, call: Call) -> None:
        code, error = call.args[0], call.error
        last_break = self.last_breaks.pop(call.kwargs["compile_id"], None)
        if made := call.result and call.result.guarded_code:
            self.own_code[made.code] = None
        elif isinstance(error, BREAKS) and not call.get(6, "one_graph"):
            found = last_break or self._candidate("", error)
            if found.reason != RECOMPILE_LIMIT:
                self._count(found._replace(stack=found.stack or (Frame.start_of(code),)))
            self.skipped(code, found)
        elif last_break and not error:
            self.skipped(code, last_break)
        if _breaks_by_dynamo() > call.breaks_before and not self.sites:
            self.gap = f"torch {torch.__version__} did not tell of a graph break"
        self.candidates.clear()

    def broke(self, found: Break) -> None:
        """Once for each place. A subclass may listen here, and in the two methods below."""

    def recompiling(self, frame: Any, failed: list[tuple[Any, str]], attempt: int) -> None:
        """`failed` has each cached compile and why it does not fit, the last one used first."""

    def skipped(self, code: CodeType, cause: Break) -> None:
        pass

    def _candidate(self, text: str, error: BaseException | None) -> Break:
        """The first cause, since a break in a loop is reported as the loop's."""
        if error and type(error).__name__ == "RecompileLimitExceeded":
            return Break(RECOMPILE_LIMIT, ())
        cause = error
        while isinstance(cause, exc.TorchDynamoException):
            text, cause = f"{cause}\n{text}", cause.__cause__
        told = [pair for pair in reversed(self.candidates) if pair[0] in text]
        if told:
            return min(told, key=lambda pair: text.index(pair[0]))[1]
        stack = getattr(error, "real_stack", None) or ()
        frames = tuple(Frame(x.filename, x.lineno, x.name) for x in stack) or _traced_stack()
        return Break(type(error).__name__ if error else "Unsupported", frames)

    def _count(self, found: Break) -> None:
        """Dynamo meets a break again in each function around it, and in each recompile."""
        if not found.stack:
            return
        places = [frame._replace(name="") for frame in found.stack]
        own = next((x for x in reversed(places) if self.is_users(x.file)), None)
        is_known = own is None and any(site[1] == places[-1] for site in self.sites)
        if not is_known and (own, places[-1]) not in self.sites:
            self.sites.add((own, places[-1]))
            self.broke(found)


class Call(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any
    error: BaseException | None
    breaks_before: int  # by Dynamo's own count

    def get(self, position: int, name: str) -> Any:
        return self.args[position] if position < len(self.args) else self.kwargs[name]


_LISTENING: list[CompileWatcher] = []
_HOOKED: set[str] = set()


def _hook(reference: str, method: str) -> None:
    if reference in _HOOKED:
        return
    module, _, path = reference.partition(":")
    within, _, name = path.rpartition(".")
    owner = pkgutil.resolve_name(f"{module}:{within}")
    told = _telling(getattr(owner, name), method)
    is_static = isinstance(inspect.getattr_static(owner, name), staticmethod)
    setattr(owner, name, staticmethod(told) if is_static else told)
    _HOOKED.add(reference)


def _telling(original: Callable[..., Any], method: str) -> Callable[..., Any]:
    @functools.wraps(original)
    def told(*args: Any, **kwargs: Any) -> Any:
        before = _breaks_by_dynamo()
        try:
            result = original(*args, **kwargs)
        except Exception as error:
            _tell(method, Call(args, kwargs, None, error, before))
            raise
        _tell(method, Call(args, kwargs, result, None, before))
        return result

    return told


def _tell(method: str, call: Call) -> None:
    for watcher in tuple(_LISTENING):
        if listen := getattr(watcher, method, None):
            with watcher.guarded():
                listen(call)


def _breaks_by_dynamo() -> int:
    """Its own counter misses some kinds, but shows whether the hooks are deaf."""
    return int(sum(utils.counters.get("graph_break", {}).values()))


def _entries(first: Any) -> Iterator[Any]:
    """A function's cached compiles: a list, or up to torch 2.10 a chain."""
    if isinstance(first, list):
        yield from first
        return
    while first is not None:
        yield first
        first = first.next


def _traced_stack() -> tuple[Frame, ...]:
    root = getattr(symbolic_convert.tls, "current_tx", None)
    frames, tracer = [], root and root.output and root.output.current_tx
    while tracer:
        span, code = getattr(tracer.current_instruction, "positions", None), tracer.f_code
        end = (span.end_lineno, span.end_col_offset) if span and span.end_col_offset else None
        line = span.lineno if span and span.lineno else tracer.lineno
        frames.append(Frame(code.co_filename, line, code.co_name, end))
        tracer = getattr(tracer, "parent", None)
    return tuple(reversed(frames))
