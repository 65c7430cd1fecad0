"""Choose the compiled calls to save, and save each as it was before and after. Eager never runs."""

from __future__ import annotations

import inspect
import itertools
import json
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from ...model.recording import TEST_VARIABLE, RecordedCall
from . import origins, private
from .cases import CallCase, write_backend

CALLS_PER_GRAPH = 3
NEW_FORMS_PER_GRAPH = 8  # further calls, whose arguments are unlike any before
_numbers = itertools.count()


@dataclass
class Series:
    """The calls of one function, in one test."""

    name: str
    key: str = field(default_factory=lambda: f"{os.getpid()}-{next(_numbers)}")
    graphs: int = 0
    calls_left: int = CALLS_PER_GRAPH
    forms_left: int = NEW_FORMS_PER_GRAPH
    forms: set[object] = field(default_factory=set)

    def wants(self, wrapper: int, target: Any, arguments: Any) -> bool:
        if not (self.calls_left or self.forms_left):
            return False
        leaves = tuple(map(_form, pytree.tree_leaves(arguments)))
        mode = getattr(getattr(target, "__self__", target), "training", None) is True
        form = wrapper, mode, torch.is_grad_enabled(), leaves
        if self.calls_left:
            self.calls_left -= 1
        elif form in self.forms:
            return False
        else:
            self.forms_left -= 1
        self.forms.add(form)
        return True

    def start_graph(self, saved: bool) -> None:
        self.graphs += 1
        self.calls_left = CALLS_PER_GRAPH - 1 if saved else CALLS_PER_GRAPH
        self.forms_left = NEW_FORMS_PER_GRAPH


def _form(x: Any) -> object:
    if isinstance(x, torch.Tensor) and x.layout == torch.strided and not x.is_nested:
        return x.shape, x.stride(), x.dtype, x.device, x.requires_grad
    return x if type(x) in (bool, int, float, str) else type(x)


class Recorder(threading.local):
    is_busy = False
    save: Callable[[], None] | None = None  # the call that is under way, if it was not chosen

    def __init__(self, folder: Path, series: dict[object, Series], compiled: set[object]) -> None:
        self.folder, self.series, self.compiled = folder, series, compiled

    def wrap(self, context: Any, function: Any, compiled: Any) -> Any:
        number, target = next(_numbers), private.uncompiled(function)
        pause = torch._C._dynamo.eval_frame.set_eval_frame

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            # Called from compiled code, it is a part of that call.
            if self.is_busy:
                return compiled(*args, **kwargs)
            before, self.is_busy = pause(None), True
            try:
                return self._call(context, number, target, compiled, args, kwargs)
            finally:
                self.is_busy = False
                pause(before)

        return private.disguise(wrapper, compiled)

    def _compiling(self, *_: Any) -> None:
        if self.save and private.has_run_nothing(since=self._call.__code__):
            self.save()

    def _call(
        self, context: Any, number: int, target: Any, compiled: Any, args: tuple, kwargs: dict
    ) -> Any:
        if torch.compiler.is_compiling():
            return compiled(*args, **kwargs)
        code, test = _code_of(target), os.environ.get(TEST_VARIABLE, "").rpartition(" ")[0]
        if (series := self.series.get(key := (os.getpid(), test, code))) is None:
            series = self.series[key] = Series(_name_of(target, test))
        saved: SavedCall | None = None

        def save() -> None:
            nonlocal saved
            saved, self.save = SavedCall(self.folder, series, target), None
            saved.begin(context, args, kwargs)

        self.save = save
        private.on_each_compile(self._compiling)
        if series.wants(number, target, (args, kwargs)):
            save()
        graphs, output, error = private.graphs_so_far(), None, None
        try:
            output = compiled(*args, **kwargs)
        except BaseException as raised:
            error = raised
            raise
        finally:
            self.save = None
            if is_new := private.graphs_so_far() > graphs:
                self.compiled.add(code)
                series.start_graph(saved is not None)
            if saved:
                saved.end(series, code in self.compiled, output, error)
            elif is_new or (error and private.described(error)["kind"] == "compile"):
                SavedCall(self.folder, series, target).missed(series, context, args, kwargs, error)
            del error
        return output


class SavedCall:
    def __init__(self, root: Path, series: Series, target: Any) -> None:
        self.folder = root / f"{time.time_ns()}-{os.getpid()}-{next(_numbers)}"
        self.target = target
        graph = f"{series.key}-{series.graphs}"
        self.facts = RecordedCall(series.name, graph, series.key, _caller(), sys.executable)
        if inspect.iscode(code := _code_of(target)):
            self.facts.defined = f"{code.co_filename}:{code.co_firstlineno}"

    def begin(self, context: Any, args: tuple, kwargs: dict[str, Any]) -> None:
        facts = self.facts
        with self._saving():
            self.folder.mkdir(exist_ok=True)
            facts.save(self.folder)
            self._note_backend(context)
            self.case = CallCase(self.target, args, kwargs, self.folder)
            contents = self.case.save_before()
            facts.lines, facts.form = self.case.write(), self.case.expression
            facts.unsaved = sorted(contents.unsaved)
            facts.grad_enabled = torch.is_grad_enabled() and contents.requires_grad
            facts.device = max(contents.devices - {"cpu", "meta"}, default="cpu")
            kind = facts.device.partition(":")[0]
            if torch.is_autocast_enabled(kind):
                facts.autocast = str(torch.get_autocast_dtype(kind)).removeprefix("torch.")
            facts.tf32 = kind == "cuda"
        with self._saving():
            facts.state, self.started = "running", time.monotonic()

    def end(self, series: Series, compiled: bool, output: Any, error: BaseException | None) -> None:
        facts = self.facts
        facts.graph, facts.compiled = f"{series.key}-{series.graphs}", compiled
        facts.state, facts.seconds = "returned", time.monotonic() - self.started
        with self._saving():
            if error:
                self._note_error(error)
            elif not facts.obstacle:
                contents = self.case.save_after(output)
                facts.gradients, facts.lines = contents.flows, self.case.write()
                if contents.unsaved:
                    raise origins.Unsavable(f"its output holds a {min(contents.unsaved)}")

    def missed(
        self, series: Series, context: Any, args: tuple, kwargs: dict, error: BaseException | None
    ) -> None:
        """A part of it had run by the time that Dynamo began to compile."""
        if error:
            # The state is no longer that before the call, which seldom matters to an error.
            self.begin(context, args, kwargs)
            self.end(series, True, None, error)
            return
        with self._saving():
            self.folder.mkdir()
            self.facts.state, self.facts.compiled = "returned", True
            self.facts.obstacle = (
                "it was compiled anew after a graph break, in a call that was not saved"
            )

    def _note_error(self, error: BaseException) -> None:
        if not isinstance(error, Exception) or private.ends_recomputation(error):
            raise origins.Unsavable(f"it was ended by {type(error).__name__}")
        text = "".join(traceback.format_exception(error))
        self.facts.state, self.facts.error = (
            "raised",
            private.described(error) | {"traceback": text},
        )

    def _note_backend(self, context: Any) -> None:
        facts, (backend, keywords) = self.facts, private.compile_settings(context)
        facts.fullgraph, facts.dynamic = private.is_fullgraph(context), private.dynamic_of(context)
        try:
            if backend is None or isinstance(backend, str):
                facts.backend = backend
                facts.options = json.loads(json.dumps(keywords.get("options", {})))
            else:
                facts.backend = write_backend(backend, keywords, self.folder)
        except Exception as error:
            facts.backend_obstacle = f"its backend or options could not be saved: {error}"

    @contextmanager
    def _saving(self) -> Iterator[None]:
        """No fault in here may reach the program."""
        try:
            with private.without_modes():
                yield
        except origins.Unsavable as reason:
            self.facts.obstacle = str(reason)
        except Exception as error:
            self.facts.obstacle = f"it could not be saved: {type(error).__name__}: {error!s:.300}"
        # A call that stays "saving" or "running" on disk is never green.
        with suppress(OSError):
            self.facts.save(self.folder)


def _code_of(target: Any) -> object:
    function = type(target).forward if isinstance(target, torch.nn.Module) else target
    function = origins.unwrapped(getattr(function, "__func__", getattr(function, "func", function)))
    return getattr(function, "__code__", type(function))


def _name_of(target: Any, test: str) -> str:
    own = getattr(target, "__qualname__", None) if not isinstance(target, torch.nn.Module) else None
    name = (own or type(target).__name__).rpartition("<locals>.")[2].replace("<lambda>", "lambda")
    file = os.path.basename(_caller().rpartition(":")[0]).strip("<>")
    return f"{test or file}::{name}"


def _caller() -> str:
    """The innermost line outside installed packages, or else outside torch."""
    frames = [(x.f_code.co_filename, line) for x, line in traceback.walk_stack(sys._getframe())]
    frames = [x for x in frames if not x[0].startswith((private.TORCH, os.path.dirname(__file__)))]
    own = (x for x in frames if not x[0].startswith((*origins.installed_folders(), "<frozen")))
    file, line = next(own, frames[0])
    return f"{file}:{line}"


def install(eval_frame: Any, folder: str) -> None:
    private.intercept(eval_frame, Recorder(Path(folder), {}, set()).wrap)
