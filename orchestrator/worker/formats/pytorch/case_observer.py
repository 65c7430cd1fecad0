"""Watch a case make its model and inputs, so that a script can do the same without regress."""

from __future__ import annotations

import copy
import inspect
import os
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from orchestrator.model.reports import Failure
from orchestrator.model.trials import Trial
from orchestrator.worker.compilers.script import Traits
from orchestrator.worker.formats.pytorch.eager import case_at
from orchestrator.worker.literals import call, literal
from orchestrator.worker.portable.case import Call, seed_all
from orchestrator.worker.portable.dynamic_sizes import drawn_sizes
from orchestrator.worker.portable.unseen import RESIZED, SCALE, SIGNED, calls_of
from orchestrator.worker.portable.variation import give_both_signs, is_constant, move_constants
from orchestrator.worker.programs.tensors import is_dense
from orchestrator.worker.scripts.inlined_case import CaseFacts, Draw, Form
from orchestrator.worker.scripts.inlining import CannotInline

UNSEEN_SEED = 2**31


class CaseObserver:
    """It loads the case, so it belongs in a child."""

    def __init__(self, path: Path, trial: Trial, failure: Failure, exports: bool) -> None:
        self.trial, self.failure, self.exports = trial, failure, exports
        self.text, self.facts = path.read_text("utf-8"), CaseFacts("")
        sys.addaudithook(self._note_opened)
        with self._drawing("import", 0):
            self.case = case_at(path, trial)
        self.module = self.case.definitions

    def watch(self) -> CaseFacts:
        facts, case, run = self.facts, self.case, self.failure.run
        if case.has_methods:
            raise CannotInline("its calls name methods")
        if case.has_artifact:
            raise CannotInline("it runs a file that was built elsewhere")
        with self._drawing("model", 0):
            self.model = case.model()
        facts.model, facts.is_generator = self._new_model(), case.has_sequence
        if moved := case.moved_in(self.model):
            facts.model = call("move_constants", facts.model, literal(moved))
            facts.helpers += [is_constant, move_constants]
        facts.calls = len(calls := self._first_calls(max(run, 0) if case.has_sequence else 0))
        if facts.calls > 1 and run in (SIGNED, RESIZED):
            raise CannotInline("the inputs of its calls were varied")
        if facts.calls > 1:
            facts.draws = [self._draw(run)]
            self._watch_sequence(calls)
        else:
            facts.draws = [self._draw(0), *([self._second_draw(run)] if run else [])]
        self._watch_inputs(calls)
        if self.exports and "dataclass" in self.text:
            self._watch_dataclasses()
        return facts

    def _note_opened(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(arguments[0], str | Path):
            path = os.path.realpath(arguments[0])
            with suppress(ValueError):
                path = source_from_cache(path)
            self.facts.opened.add(path)

    @contextmanager
    def _drawing(self, step: str, seed: int) -> Iterator[None]:
        seed_all(seed)
        before = _generators()
        yield
        after = _generators()
        self.facts.random[step] = [name for name in before if before[name] != after[name]]

    def _arguments(self, function: Any, skipped: int = 0) -> dict[str, Any]:
        names = list(inspect.signature(function).parameters)[skipped:]
        return {name: x for name, x in self.trial.case.parameters.items() if name in names}

    def _new_model(self) -> str:
        module = self.module
        if self.case.defines("get_model"):
            new = call("get_model", **self._arguments(module.get_model))
            new = f"copy.deepcopy({new})" if self.case.model() is self.model else new
        elif self.case.defines("get_init_inputs"):
            named = self._arguments(module.get_init_inputs)
            form, given = (
                _form(found := module.get_init_inputs(**named)),
                call("get_init_inputs", **named),
            )
            others = self._arguments(module.Model, {"list": len(found), "tensor": 1}.get(form, 0))
            others = {x: others[x] for x in others if form != "dict" or x not in found}
            new = call("Model", {"list": "*", "dict": "**", "tensor": ""}[form] + given, **others)
        else:
            new = call("Model", **self._arguments(module.Model))
        has_modes = next(self.model.children(), None) is not None or "train" in self.text
        has_modes |= type(self.model).__module__ != module.__name__
        if isinstance(self.model, torch.fx.GraphModule) or not has_modes:
            return new
        return f"{new}.{'train' if self.trial.training else 'eval'}()"

    def _first_calls(self, run: int) -> list[Call]:
        with self._drawing("inputs", run + 1):
            calls = self.case.calls(run)
        first = self._asked(self._draw(run))
        self.facts.form = _form(next(first) if self.case.has_sequence else first)
        if any(x.args if self.facts.form == "dict" else x.kwargs for x in calls):
            raise CannotInline("its calls give their inputs in different ways")
        return calls

    def _draw(self, run: int) -> Draw:
        offer = self.case._offer(drawn_sizes(self.case.dynamic_shapes(), run), run)
        return Draw(run + 1 if run >= 0 else UNSEEN_SEED, self._arguments(self._source) | offer)

    @property
    def _source(self) -> Any:
        return getattr(self.module, "get_calls" if self.case.has_sequence else "get_inputs")

    def _asked(self, draw: Draw) -> Any:
        seed_all(draw.seed)
        return self._source(**draw.arguments)

    def _watch_sequence(self, calls: list[Call]) -> None:
        facts, (draw,) = self.facts, self.facts.draws
        facts.needs_outputs = True
        with suppress(Exception):
            copies = [copy.deepcopy(inputs) for inputs in self._asked(draw)]
            facts.needs_outputs = not _same(copies, calls)
            both = pytree.tree_leaves([list(self._asked(draw)), list(self._asked(draw))])
            held = [x for x in both if not isinstance(x, int | float | str | None)]
            places = {x.untyped_storage().data_ptr() if is_dense(x) else id(x) for x in held}
            facts.reuses_inputs = len(places) < len(held)

    def _second_draw(self, run: int) -> Draw:
        draw = self._draw(0 if run in (SIGNED, RESIZED) else run)
        (wanted,), drawn = calls_of(self.case, run), self._asked(draw)
        drawn = next(drawn) if self.case.has_sequence else drawn
        given = wanted.kwargs or wanted.args
        keys = list(given) if wanted.kwargs else range(len(given))
        names = {id(given[key]): f"{{inputs}}[{_in_template(key)}]" for key in keys}
        pairs = enumerate(zip(pytree.tree_leaves(drawn), pytree.tree_leaves(wanted), strict=True))
        changes, done = [], set()
        for index, (old, new) in pairs:
            if is_dense(old) and not _same(old, new) and id(new) not in done:
                done.add(id(new))
                name = names.get(id(new), f"tree_leaves({{inputs}})[{index}]")
                changes += (
                    [f"give_both_signs({name})"] if run == SIGNED else _change(name, old, new)
                )
        if run == SIGNED:
            self.facts.helpers.append(give_both_signs)
        return Draw(draw.seed, draw.arguments, tuple(changes))

    def _watch_inputs(self, calls: list[Call]) -> None:
        facts, case = self.facts, self.case
        given: list[dict[Any, Any]] = [{**x.kwargs, **dict(enumerate(x.args))} for x in calls]
        tensors = [[x for x in pytree.tree_leaves(each) if torch.is_tensor(x)] for each in calls]
        facts.example = max(range(len(calls)), key=lambda i: sum(x.numel() for x in tensors[i]))
        if self.case.defines("get_dynamic_shapes"):
            named = self._arguments(self.module.get_dynamic_shapes)
            facts.shapes = call("get_dynamic_shapes", **named)
            keys = {id(x): key for key, x in given[0].items()}
            marked = [(id(x), axis) for x, axis, _ in case.dynamic_dimensions(self.model, calls[0])]
            if not self.exports and any(x not in keys for x, _ in marked):
                raise CannotInline("a dynamic size lies inside one of its inputs")
            facts.dynamic_axes = tuple((keys[x], axis) for x, axis in marked if x in keys)
        elif self.exports and len(calls) > 1 and case.example()[1] is not None:
            facts.shapes = _varying_shapes(given, by_name=facts.form == "dict")
        is_packed = all(is_dense(x) and x.is_contiguous() for each in tensors for x in each)
        facts.traits = Traits(
            keywords=facts.form == "dict" or not all(map(torch.is_tensor, given[0].values())),
            dynamic=bool(facts.shapes),
            strided=not is_packed,
            mutates_inputs=True,
            special_values=True,
            calibration=case.defines("get_calibration"),
            has_state=next(self.model.buffers(), None) is not None,
        )
        on_cpu = self.trial.backend.device.startswith("cpu")
        facts.moves = not (on_cpu or getattr(self.module, "keep_devices", False))
        if facts.moves and not is_packed:
            raise CannotInline("its inputs would lose their strides on the way to the device")

    def _watch_dataclasses(self) -> None:
        before = set(pytree.SUPPORTED_NODES)
        self.case.register_dataclasses()
        found = pytree.SUPPORTED_NODES.keys() - before
        if any(getattr(self.module, x.__name__, None) is not x for x in found):
            raise CannotInline("one of its dataclasses has no global name")
        self.facts.dataclasses = tuple(sorted(x.__name__ for x in found))


def _generators() -> dict[str, object]:
    states: dict[str, object] = {
        "torch": bytes(torch.get_rng_state().tolist()),
        "random": random.getstate(),
    }
    if numpy := sys.modules.get("numpy.random"):
        states["numpy"] = [numpy.get_state()[1].tobytes(), numpy.get_state()[2]]
    return states


def _form(inputs: Any) -> Form:
    if isinstance(inputs, Call):
        raise CannotInline("its inputs come in regress's own form")
    return "tensor" if torch.is_tensor(inputs) else "dict" if hasattr(inputs, "keys") else "list"


def _same(one: Any, other: Any) -> bool:
    def same(x: Any, y: Any) -> bool:
        if is_dense(x) and is_dense(y):
            return x.shape == y.shape and bool(((x == y) | (x != x)).all())
        return x == y if isinstance(x, int | float | str) else type(x) is type(y)

    xs, ys = pytree.tree_leaves(one), pytree.tree_leaves(other)
    return len(xs) == len(ys) and all(map(same, xs, ys))


def _in_template(key: int | str) -> str:
    return literal(key).replace("{", "{{").replace("}", "}}")


def _change(name: str, old: torch.Tensor, new: torch.Tensor) -> list[str]:
    if old.shape != new.shape and not name.startswith("tree_leaves"):
        sizes = [(i, *x) for i, x in enumerate(zip(old.shape, new.shape, strict=True))]
        steps = [f".index_select({i}, torch.arange({m}) % {n})" for i, n, m in sizes if n != m]
        steps += [".detach().requires_grad_()"] if new.requires_grad else []
        return [f"{name} = {name}{''.join(steps)}"]
    is_float = old.is_floating_point() or old.is_complex()
    scaled, data = old.detach() * SCALE if is_float else old, f"{name}.data"
    lines = [f"{data}.mul_({SCALE})"] if is_float else []
    if _same(scaled, new):
        return lines
    axis = next((i for i, size in enumerate(old.shape) if size > 1), None)
    if axis is not None and _same(scaled.roll(1, axis), new):
        return [*lines, f"{data}.copy_({name}.roll(1, {axis}))"]
    raise CannotInline("the input that fails was made from its own in a way that has no plain line")


def _varying_shapes(given: list[dict[Any, Any]], by_name: bool) -> str:
    entries = {}
    for key, first in given[0].items():
        if not torch.is_tensor(first) and any(map(torch.is_tensor, pytree.tree_leaves(first))):
            raise CannotInline("a size may vary inside one of its inputs")
        shapes = [each[key].shape for each in given] if torch.is_tensor(first) else []
        sizes = enumerate(zip(*shapes, strict=True))
        dims = [f"{axis}: Dim.AUTO(max={max(x)})" for axis, x in sizes if len(set(x)) > 1]
        entries[key] = "{" + ", ".join(dims) + "}" if dims else "None"
    if by_name:
        return "{" + ", ".join(f"{literal(key)}: {text}" for key, text in entries.items()) + "}"
    return f"[{', '.join(entries.values())}]"
