"""The few lines that make an inlined case's model and inputs just as the gate made them."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from orchestrator.model.reports import Failure
from orchestrator.model.trials import Trial
from orchestrator.worker.compilers.script import Traits
from orchestrator.worker.literals import call
from orchestrator.worker.programs.code.dead_code import CASE_NAMES
from orchestrator.worker.scripts.layout import block
from orchestrator.worker.scripts.reproducer import Model

SEEDING = {"torch": "torch.manual_seed", "random": "random.seed", "numpy": "numpy.random.seed"}
Form = Literal["list", "dict", "tensor"]


@dataclass(frozen=True)
class Draw:
    """One run of get_inputs() or get_calls()."""

    seed: int = 1
    arguments: dict[str, Any] = field(default_factory=dict)
    changes: tuple[str, ...] = ()  # lines that make the gate's inputs of `{inputs}`


@dataclass
class CaseFacts:
    """What was seen of a case as it ran. `random` names the generators that each step draws on."""

    model: str
    random: dict[str, list[str]] = field(default_factory=dict)
    form: Form = "list"
    draws: list[Draw] = field(default_factory=lambda: [Draw()])
    is_generator: bool = False
    calls: int = 1  # of one draw
    needs_outputs: bool = False  # get_calls() goes on only once the model has run
    reuses_inputs: bool = False
    example: int = 0
    shapes: str = ""
    dynamic_axes: tuple[tuple[int | str, int], ...] = ()
    dataclasses: tuple[str, ...] = ()
    traits: Traits = field(default_factory=Traits)
    moves: bool = False  # to the backend's device
    helpers: list[Callable[..., Any]] = field(default_factory=list)  # whose source it quotes
    opened: set[str] = field(default_factory=set)


@dataclass
class InlinedCase:
    facts: CaseFacts
    trial: Trial
    imports: set[str] = field(default_factory=set)
    functions: list[str] = field(default_factory=list)

    def model(self, failure: Failure, gradients: bool) -> Model:
        facts, calls = self.facts, max(self.facts.calls, len(self.facts.draws))
        self.functions += [inspect.getsource(helper).strip() for helper in facts.helpers]
        self.imports |= {
            f"import {x}" for x in ("operator", "zlib") if x in "".join(self.functions)
        }
        new = self._made("make_model", self._seeds("model", 0), self._new_model())
        inputs = sequence = ""
        if facts.calls > 1:
            sequence = self._sequence(new)
        elif calls > 1:
            sequence = self._two_draws()
        else:
            (draw,) = facts.draws
            seeds = self._seeds("inputs", draw.seed)
            inputs = self._made("make_inputs", seeds, self._inputs(draw))
        registered = [call("torch.export.register_dataclass", x) for x in facts.dataclasses]
        first_lines = tuple(self._seeds("import", 0))
        if "Dim." in facts.shapes:
            self.imports.add("from torch.export import Dim")
        return Model(
            "\n\n\n".join(filter(None, ["\n".join(registered), *self.functions])),
            frozenset(self.imports),
            replace(facts.traits, sequence=facts.is_generator),
            gradients,
            calls=calls,
            example=facts.example,
            last=failure.call if facts.calls > 1 else calls - 1,
            dynamic_axes=facts.dynamic_axes,
            new=new,
            inputs=inputs,
            sequence=sequence,
            shapes=facts.shapes,
            by_name=facts.form == "dict",
            first_lines=first_lines,
            is_plain=facts.form == "list" and not (facts.needs_outputs or facts.draws[0].arguments),
            own_names=CASE_NAMES | set(facts.dataclasses),
        )

    def _made(self, name: str, lines: list[str], expression: str) -> str:
        """A function, unless the expression alone will do."""
        if not lines and len(expression) < 30:
            return expression
        self.functions.append(block(f"def {name}():", [*lines, f"return {expression}"]))
        return f"{name}()"

    def _seeds(self, step: str, seed: int) -> list[str]:
        drawn = self.facts.random.get(step, [])
        self.imports |= {f"import {name}" for name in drawn}
        return [f"{SEEDING[name]}({seed})" for name in drawn]

    def _new_model(self) -> str:
        if "copy." in self.facts.model:
            self.imports.add("import copy")
        moved = f'.to("{self.trial.backend.device}")' if self.facts.moves else ""
        return self.facts.model + moved

    def _inputs(self, draw: Draw) -> str:
        if self.facts.is_generator:
            return self._as_call(f"next({call('get_calls', **draw.arguments)})")
        return self._as_call(call("get_inputs", **draw.arguments))

    def _as_call(self, inputs: str) -> str:
        inputs = f"[{inputs}]" if self.facts.form == "tensor" else inputs
        if self.facts.moves:
            self.imports.add("from torch.utils._pytree import tree_map_only")
            move = f'lambda x: x.to("{self.trial.backend.device}")'
            return f"tree_map_only(torch.Tensor, {move}, {inputs})"
        return inputs

    def _copied(self, inputs: str) -> str:
        self.imports.add("import copy")
        return f"copy.deepcopy({inputs})"

    def _two_draws(self) -> str:
        lines = []
        for name, draw in zip(("first", "second"), self.facts.draws, strict=True):
            made = self._inputs(draw)
            if draw.changes:
                made = f"{'dict' if self.facts.form == 'dict' else 'list'}({self._copied(made)})"
            lines += [*self._seeds("inputs", draw.seed), f"{name} = {made}"]
            lines += [line.format(inputs=name) for line in draw.changes]
        if any("tree_leaves" in line for line in lines):
            self.imports.add("from torch.utils._pytree import tree_leaves")
        return self._made("make_calls", lines, "[first, second]")

    def _sequence(self, new_model: str) -> str:
        facts, (draw,) = self.facts, self.facts.draws
        seeds, calls = self._seeds("inputs", draw.seed), call("get_calls", **draw.arguments)
        each = self._as_call("inputs")
        if not facts.needs_outputs:
            each = self._copied(each) if facts.reuses_inputs else each
            listed = f"list({calls})" if each == "inputs" else f"[{each} for inputs in {calls}]"
            return self._made("make_calls", seeds, listed)
        lines = [f"model = {new_model}", *seeds, f"sequence, calls, output = {calls}, [], None"]
        lines += [
            f"for _ in range({facts.calls}):",
            f"    inputs = {self._as_call('sequence.send(output)')}",
            f"    calls.append({self._copied('inputs')})",
            f"    output = model({'**' if facts.form == 'dict' else '*'}inputs)",
            "    output = tree_map_only(torch.Tensor, torch.detach, output)",
        ]
        self.imports.add("from torch.utils._pytree import tree_map_only")
        return self._made("make_calls", lines, "calls")
