"""Hold each of the importer's converters to the operator that it stands for."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch.export.graph_signature import InputKind
from tvm import relax

from orchestrator.model.blame import RULE, Part
from orchestrator.worker.compilers.names import require, resolve
from orchestrator.worker.compilers.places import place_of
from orchestrator.worker.compilers.tvm import private
from orchestrator.worker.compilers.tvm.evaluation import Evaluation, declared
from orchestrator.worker.compilers.tvm.meanings import Undefined

ROUNDINGS = 16  # of the largest value. One operator is compared at a time, on exact inputs
UNCHECKED = "unchecked"


@dataclass
class Audit:
    wrong: Part | None = None  # the first converter whose Relax gives another result
    is_output: bool = False  # the program returns that result
    unchecked: list[Part] = field(default_factory=list)


@dataclass
class Converters:
    """What the importer made of each node, even if it stopped part way."""

    program: Any = None
    used: dict[Any, Any] = field(default_factory=dict)  # by node
    made: dict[Any, Any] = field(default_factory=dict)
    bindings: dict[Any, Any] = field(default_factory=dict)

    @contextmanager
    def recording(self) -> Iterator[None]:
        require(f"{private.IMPORTER}.{private.IMPORT}")
        kind = resolve(private.IMPORTER)
        original = getattr(kind, private.IMPORT)

        def recorded(importer: Any, program: Any, *more: Any, **options: Any) -> Any:
            self.program, self.made = program, importer.env
            for name, convert in importer.convert_map.items():
                importer.convert_map[name] = partial(self._convert, importer, convert)
            return original(importer, program, *more, **options)

        with mock.patch.object(kind, private.IMPORT, recorded):
            yield

    def unfinished(self) -> Part | None:
        """The converter that raised."""
        return next((self._part(node) for node in self.used if node not in self.made), None)

    def audit(self, inputs: list[Any]) -> Audit:
        found, truth = Audit(), _values_of(self.program, inputs)
        evaluation = Evaluation(self.bindings, {})
        for node, made in self.made.items():
            value = truth.get(node)
            # Several results are compared as they are taken, since an unused one may be a filler.
            is_taken = node.target is operator.getitem and node.args[0] in self.used
            source = node.args[0] if is_taken else node
            if node in self.used and (torch.is_tensor(value) or node not in truth):
                aspect = _difference(evaluation, made, value)
                if aspect == UNCHECKED:
                    found.unchecked.append(self._part(source))
                elif aspect:
                    subject = self._subject(source, aspect)
                    wrong = replace(self._part(source), subject=subject, one_fault=True)
                    is_output = any(user.op == "output" for user in node.users)
                    return replace(found, wrong=wrong, is_output=is_output)
            if torch.is_tensor(value) and isinstance(made, relax.Var):
                evaluation.values[made] = value
        return found

    def _convert(self, importer: Any, convert: Any, node: Any) -> Any:
        self.used[node] = convert
        made = convert(node)
        self._bind(importer.block_builder, made)
        return made

    def _bind(self, builder: Any, made: Any) -> None:
        """The builder forgets its bindings once the function is whole."""
        waiting = [made]
        while waiting:
            one = waiting.pop()
            if isinstance(one, list | tuple):
                waiting.extend(one)
            elif not isinstance(one, relax.Var):
                # With +=, TVM's Array would take the place of the list.
                waiting.extend(relax.analysis.free_vars(one) if isinstance(one, relax.Expr) else [])
            elif one not in self.bindings:
                self.bindings[one] = builder.lookup_binding(one)
                waiting.append(self.bindings[one])

    def _part(self, node: Any) -> Part:
        convert = self.used[node]
        name = _function_of(convert).partition(".<locals>")[0].rpartition(".")[2]
        name = f"of {node.target.__name__}" if "<lambda>" in _function_of(convert) else name
        return Part(f"the converter {name}", place_of(convert), RULE, optional=False)

    def _subject(self, node: Any, aspect: str) -> str:
        """A converter that a factory made serves many operators, and may hold many bugs."""
        if "<locals>" not in _function_of(self.used[node]):
            return aspect
        if node.kwargs:
            return f"{aspect} with {', '.join(sorted(node.kwargs))}"
        return f"{aspect} of {node.target.__name__.partition('.')[0]}"


def _function_of(convert: Any) -> str:
    return str(getattr(convert, "func", convert).__qualname__)


def _values_of(program: Any, inputs: list[Any]) -> dict[Any, Any]:
    """Of each node, as far as eager gets."""
    given, stored = iter(inputs), {**program.state_dict, **program.constants}
    arguments = [
        next(given) if spec.kind == InputKind.USER_INPUT else stored.get(spec.target)
        for spec in program.graph_signature.input_specs
    ]
    machine = torch.fx.Interpreter(program.graph_module, garbage_collect_values=False)
    with suppress(Exception), torch.no_grad(), torch.random.fork_rng(devices=[]):
        machine.run(*arguments, enable_io_processing=False)
    return dict(machine.env)


def _difference(evaluation: Evaluation, made: Any, expected: Any) -> str | None:
    try:
        dtype, shape = declared(made)
        if dtype != expected.dtype:
            return "dtype"
        if shape not in (None, expected.shape):
            return "shape"
        return None if _is_close(evaluation.of(made), expected.cpu()) else "values"
    except Undefined:
        return "values"
    except Exception:
        return UNCHECKED


def _is_close(actual: Any, expected: Any) -> bool:
    if not (expected.is_floating_point() and expected.numel()):
        return bool(torch.equal(actual.cpu(), expected))
    scale = float(expected.nan_to_num(0, 0, 0).abs().max())
    margin = ROUNDINGS * torch.finfo(expected.dtype).eps * scale
    return bool(torch.allclose(actual.cpu(), expected, rtol=0, atol=margin, equal_nan=True))
