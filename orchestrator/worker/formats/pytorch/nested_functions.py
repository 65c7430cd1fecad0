"""Write control flow as its users do: nested functions, and a call of torch's public function."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from orchestrator.worker.programs import control_flow
from orchestrator.worker.programs.control_flow import CHECKPOINT, COND, FLEX_ATTENTION, REGION
from orchestrator.worker.programs.program import Body, Op, Ref


@dataclass
class NestedFunctions:
    op: Op
    name: str  # of the operator's result
    imports: set[str]
    value: Callable[[Any], str]
    statements: Callable[[Sequence[Op], Sequence[Any]], list[str]]  # for operators and outputs

    def lines(self) -> list[str]:
        write = {
            COND: self._cond,
            control_flow.WHILE_LOOP: self._while_loop,
            control_flow.SCAN: self._scan,
            control_flow.MAP: self._map,
            CHECKPOINT: self._checkpoint,
            REGION: self._region,
            FLEX_ATTENTION: self._flex_attention,
        }[self.op.target]
        return list(write())

    def _cond(self) -> Iterator[str]:
        predicate, *branches = self.op.args
        names = [f"{self.name}_true", f"{self.name}_false"]
        for name, body in zip(names, branches, strict=True):
            yield from self._function(name, body, [], _packed(self._outputs(body)))
        call = f"torch.cond({self.value(predicate)}, {', '.join(names)})"
        yield f"{_packed(result_names(self.op, self.name))} = {call}"

    def _while_loop(self) -> Iterator[str]:
        test, body, carried, _ = self.op.args
        name = self.name
        yield from self._function(
            f"{name}_test", test, self._taken(test), self.value(*test.outputs)
        )
        yield from self._function(
            f"{name}_body", body, self._taken(body), _tuple(self._outputs(body))
        )
        call = f"torch.while_loop({name}_test, {name}_body, {self.value(tuple(carried))})"
        yield f"{_tuple(result_names(self.op, name))} = {call}"

    def _scan(self) -> Iterator[str]:
        body, carried, rows = self.op.args

        def halves(values: list[str]) -> list[str]:
            return [_packed(values[: len(carried)]), _packed(values[len(carried) :])]

        name, returned = f"{self.name}_step", ", ".join(halves(self._outputs(body)))
        yield from self._function(name, body, halves(self._taken(body)), returned)
        given = ", ".join(halves([*map(self.value, [*carried, *rows])]))
        results = ", ".join(halves(result_names(self.op, self.name)))
        yield f"{results} = {self._imported()}({name}, {given})"

    def _map(self) -> Iterator[str]:
        body, _, rows = self.op.args
        name, taken = f"{self.name}_step", [_packed(self._taken(body))]
        yield from self._function(name, body, taken, _packed(self._outputs(body)))
        self.imports.add("from torch._higher_order_ops.map import map as map_rows")
        call = f"map_rows({name}, {_packed([*map(self.value, rows)])})"
        yield f"{_packed(result_names(self.op, self.name))} = {call}"

    def _checkpoint(self) -> Iterator[str]:
        # It finds the devices whose random state it must save among its arguments.
        (body,), name = self.op.args, f"{self.name}_body"
        given = [x for x in dict.fromkeys(map(self.value, self.op.refs)) if x.isidentifier()]
        yield from self._function(name, body, given, _packed(self._outputs(body)))
        option = f"use_reentrant={self.op.kwargs.get('use_reentrant', False)}"
        call = f"{self._imported()}({', '.join([name, *given, option])})"
        yield f"{_packed(result_names(self.op, self.name))} = {call}"

    def _region(self) -> Iterator[str]:
        (body,), name = self.op.args, f"{self.name}_body"
        yield f"@{REGION}"
        yield from self._function(name, body, [], _packed(self._outputs(body)))
        yield f"{_packed(result_names(self.op, self.name))} = {name}()"

    def _flex_attention(self) -> Iterator[str]:
        query, key, _ = given = [*map(self.value, self.op.args)]
        for option, value in self.op.kwargs.items():
            if not isinstance(value, Body):
                given.append(f"{option}={self.value(value)}")
                continue
            yield from self._function(option, value, self._taken(value), self.value(*value.outputs))
            if option == "score_mod":
                given.append("score_mod=score_mod")
                continue
            sizes = f"*{query}.shape[:3], {key}.shape[2], {query}.device"
            yield f"mask = {self._imported('create_block_mask')}(mask_mod, {sizes})"
            given.append("block_mask=mask")
        call = f"{self._imported()}({', '.join(given)})"
        yield f"{_packed(result_names(self.op, self.name))} = {call}"

    def _function(self, name: str, body: Body, taken: list[str], returned: str) -> Iterator[str]:
        """A parameter that is a tuple of names is unpacked on the first line."""
        plain = [x if x.isidentifier() else f"group_{i}" for i, x in enumerate(taken)]
        yield f"def {name}({', '.join(plain)}):"
        yield from (
            f"    {x} = {whole}" for x, whole in zip(taken, plain, strict=True) if x != whole
        )
        yield from (f"    {line}" for line in self.statements(body.ops, body.outputs))
        yield f"    return {returned}"
        yield ""

    def _taken(self, body: Body) -> list[str]:
        return [self.value(Ref(name)) for name in body.parameters]

    def _outputs(self, body: Body) -> list[str]:
        """Only a checkpoint may return a tensor that it did not make, or one tensor twice."""
        own, texts = {op.name for op in body.ops}, []
        for index, x in enumerate(body.outputs):
            is_alias = isinstance(x, Ref) and (x.name not in own or x in body.outputs[:index])
            needs_copy = is_alias and self.op.target != CHECKPOINT
            texts.append(f"{self.value(x)}.clone()" if needs_copy else self.value(x))
        return texts

    def _imported(self, name: str = "") -> str:
        module, _, own = self.op.target.rpartition(".")
        self.imports.add(f"from {module} import {name or own}")
        return name or own


def result_names(op: Op, name: str) -> list[str]:
    if op.target == FLEX_ATTENTION:
        count = 2 if op.kwargs.get("return_lse") else 1
    else:
        count = len(control_flow.result_bodies(op)[0].outputs)
    return [f"{name}_out"] if count == 1 else [f"{name}_out_{i}" for i in range(count)]


def _tuple(texts: list[str]) -> str:
    return f"({texts[0]},)" if len(texts) == 1 else f"({', '.join(texts)})"


def _packed(texts: list[str]) -> str:
    return texts[0] if len(texts) == 1 else _tuple(texts)
