"""Write a failing kernel's script. It calls the user's own code, so it passes once mended."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from orchestrator.model.kernel_inputs import KernelInput
from orchestrator.model.mismatch import ON_EAGER_STREAM
from orchestrator.model.reports import Failure
from orchestrator.model.trials import Trial
from orchestrator.worker.judge.kernels import layouts
from orchestrator.worker.judge.kernels.arguments import Argument, Arguments
from orchestrator.worker.judge.kernels.check import ALLOCATED, OVERRUN, refill
from orchestrator.worker.judge.reference import seed_of
from orchestrator.worker.judge.repeats import SCRIPTS_LUCK
from orchestrator.worker.literals import call, literal
from orchestrator.worker.portable.guarded_memory import GuardedMemory, placed, surroundings
from orchestrator.worker.programs import spelling
from orchestrator.worker.programs.privacy import Privacy
from orchestrator.worker.scripts.assertions import Assertions, Names
from orchestrator.worker.scripts.layout import block, docstring, import_block, indented, with_main
from orchestrator.worker.scripts.reproducer import in_rounds, time_limit

DATA = "data.pt"
LOADER = f'''def load(name):
    return torch.load(Path(__file__).with_name("{DATA}"), weights_only=True)[name]'''
VARIABLES = (
    *("main", "load", "placed", "refill", "surroundings", "gradients"),
    *("inputs", "keywords", "actual", "expected", "got", "wanted", "first", "make", "memory"),
    *("x", "y", "new", "kept", "tensors", "before", "sources", "structure", "outline"),
)
NAN_IN_EMPTY = "torch.use_deterministic_algorithms(True, warn_only=True)  # fills torch.empty"


@dataclass
class Sides:
    """How a script gets at the user's code. Each pair is the kernel's, then the reference's."""

    functions: tuple[str, str]
    weights: tuple[str, str]  # the modules that hold them
    other_argument: Callable[[int], str]  # one that no literal spells, by its place
    pairs: dict[str, str]
    imports: set[str] = field(default_factory=set)
    head: str = ""  # before the script's own functions
    lines: list[str] = field(default_factory=list)  # the first of `main`
    helpers: list[Any] = field(default_factory=list)  # functions that its lines call
    search_path: list[str] = field(default_factory=list)
    local_modules: frozenset[str] = frozenset()


@dataclass
class KernelScript:
    sides: Sides
    arguments: Arguments
    varied: KernelInput
    failure: Failure
    trial: Trial
    privacy: Privacy = field(default_factory=Privacy)

    def __post_init__(self) -> None:
        self.imports, self.helpers = {"import torch"}, dict.fromkeys(self.sides.helpers)
        self.data: dict[str, torch.Tensor] = {}
        self.has_private_data = False
        self.wrong = next(iter(self.failure.mismatches), None)
        self.overrun = self.wrong.name if self.wrong and self.wrong.aspect == OVERRUN else None
        steps = self.arguments.steps(self.varied)
        end = self.wrong.call + 1 if self.wrong else len(steps)
        self.steps = (steps[end:] if self.varied.rounds > 1 else []) + steps[:end]
        self.makers = [f"earlier_inputs_{n}" for n in range(1, len(self.steps))] + ["get_inputs"]
        self.functions = list(map(self._maker, self.makers, self.steps))
        self.main = self._main()

    def save_data(self, folder: Path) -> None:
        if self.data:
            torch.save(self.data, folder / DATA)

    def text(self) -> str:
        quoted = [inspect.getsource(helper).strip() for helper in self.helpers]
        imports = self.imports | self.sides.imports
        imports |= {"from typing import Any"} if "Any" in "".join(quoted) else set()
        rest = with_main([*quoted, *([LOADER] if self.data else []), *self.functions], self.main)
        imports |= {"from pathlib import Path"} if self.data else set()
        imports |= (
            {"from torch.utils._pytree import tree_leaves"}
            if "tree_leaves(" in "".join(self.main)
            else set()
        )
        top = import_block(imports, self.sides.search_path, self.sides.local_modules)
        head = "\n\n".join(
            filter(None, [docstring("kernel", self.failure.message), top, self.sides.head])
        )
        return f"{head}\n\n\n{rest}"

    def _maker(self, name: str, step: KernelInput) -> str:
        parts, written, lines = self.arguments.parts(step), dict(step.written), []
        if any("rand" in text or "uniform_" in text for text in written.values()):
            lines.append(f"torch.manual_seed({step.seed})")
        variables = {
            index: _variable(self.arguments.names[index]) for index in self.arguments.tensors
        }
        for index, variable in variables.items():
            text = written.get(index) or self._values(f"{name} {variable}", parts[index].values)
            lines.append(f"{variable} = {self._laid_out(text, parts[index], index, step)}")
        words = [
            _Word(variables.get(index) or self._other(index, parts[index]))
            for index in self.arguments.same_as
        ]
        args, kwargs = pytree.tree_unflatten(words, self.arguments.spec)
        self.has_keywords = bool(kwargs)
        return block(
            f"def {name}():", [*lines, f"return {list(args)}" + (f", {kwargs}" if kwargs else "")]
        )

    def _values(self, name: str, x: torch.Tensor) -> str:
        x = x.clone(memory_format=torch.contiguous_format)
        is_private = self.privacy.holds_data(x)
        if not is_private and (text := spelling.exactly(x.cpu(), str(x.device))):
            return text
        self.data[name] = x
        self.has_private_data |= is_private
        return f'load("{name}")'

    def _laid_out(self, text: str, part: Argument, index: int, step: KernelInput) -> str:
        shape = part.values.shape
        order = sorted(range(len(shape)), key=lambda axis: (-part.strides[axis], shape[axis] == 1))
        has_gaps = part.offset or part.strides != layouts.in_order(shape, order)
        # Without margins, a kernel that reads or writes there would meet whatever the heap holds.
        if step.garbage_inputs or self.overrun or has_gaps:
            self.helpers[placed] = None
            options: dict[str, Any] = {"strides": part.strides}
            options |= {"offset": part.offset} if part.offset else {}
            text = call("placed", text, **options)
        elif part.strides != layouts.in_order(shape):
            back = [order.index(axis) for axis in range(len(shape))]
            text = f"{text}.permute({order}).contiguous().permute({back})"
        text += ".requires_grad_()" if part.requires_grad else ""
        layout = layouts.LAYOUTS.get(dict(step.layouts).get(index, ""))
        return f"{text}  # it {layout.said}" if layout else text

    def _other(self, index: int, value: Any) -> str:
        is_plain = value is None or type(value) in (bool, int, float, str, torch.dtype)
        if is_plain and (type(value) is int or not self.privacy.is_data(value)):
            return literal(value)
        return self.sides.other_argument(index)

    def _main(self) -> list[str]:
        varied, lines = self.varied, [*self.sides.lines, *self.trial.precision]
        if not any(step.backward for step in self.steps):
            lines.append("torch.set_grad_enabled(False)")
        if varied.garbage_outputs and not self.overrun:
            lines.append(NAN_IN_EMPTY)
        if self.failure.kind == "timeout":
            self.imports.add("import faulthandler")
            lines.append(time_limit(self.trial))
        checks = self._checks()
        body = self._calls(checks)
        if len(self.makers) > 1:
            first = ["first = None"] if varied.same_memory else []
            body = [*first, f"for make in [{', '.join(self.makers)}]:", *indented(body)]
        body += checks.at_the_end
        if varied.rounds > 1:
            body = in_rounds(SCRIPTS_LUCK * varied.rounds, body)
        return [*lines, *checks.before_calls, *body]

    def _checks(self) -> Assertions:
        kernel, reference = self.sides.weights
        keywords = ("keywords", "eager_keywords") if self.has_keywords else ("{}", "{}")
        sides = (
            Names("actual", kernel, "inputs", keywords[0], "kept", False, self.sides.pairs),
            Names("expected", reference, "eager_inputs", keywords[1], "eager_kept", False),
        )
        checks = Assertions(sides, self.trial)
        if self.wrong and not self.overrun:
            checks.hold(self.wrong)
        elif self.varied.backward:
            checks.run_backward()
        self.functions += checks.functions
        return checks

    def _calls(self, checks: Assertions) -> list[str]:
        make = "make" if len(self.makers) > 1 else self.makers[0]
        names = "{0}inputs, {0}keywords" if self.has_keywords else "{0}inputs"
        given = "*{0}inputs, **{0}keywords" if self.has_keywords else "*{0}inputs"
        own, (kernel, reference) = names.format(""), self.sides.functions
        lines = [f"{names.format(prefix)} = {make}()" for prefix in ("eager_", "")]
        if self.varied.same_memory:
            self.helpers[refill] = None
            lines += [
                f"first = first or ({own})",
                f"for x, new in zip(tree_leaves(first), tree_leaves(({own}))):",
                "    if torch.is_tensor(x) and x is not new:",
                "        refill(x, new)",
                f"{own} = first",
            ]
        is_seeded = self.failure.signature.cause.endswith(ON_EAGER_STREAM)
        seeds = [f"torch.manual_seed({seed_of(0, 0)})"] if is_seeded else []
        lines += [*seeds, *checks.eager_call(f"{reference}({given.format('eager_')})"), *seeds]
        calling = checks.compiled_call(f"{kernel}({given.format('')})")
        if hook := layouts.GRADIENT_LAYOUTS.get(self.varied.gradient_layout):
            calling += [
                "for y in tree_leaves(actual):",
                "    if torch.is_tensor(y) and y.requires_grad and y.dim():",
                f"        y.register_hook({hook})",
            ]
        return lines + self._guarded(calling + checks.after_each_call, own)

    def _guarded(self, calling: list[str], own: str) -> list[str]:
        if not self.overrun:
            return calling
        complaint = literal(f"the kernel writes outside {self.overrun}")
        self.helpers |= dict.fromkeys(
            [placed, GuardedMemory if self.overrun == ALLOCATED else surroundings]
        )
        if self.overrun == ALLOCATED:
            self.imports.add("from torch.utils._python_dispatch import TorchDispatchMode")
            check = f"assert not memory.was_overrun(), {complaint}"
            return ["with GuardedMemory() as memory:", *indented(calling), check]
        return [
            f"tensors = list(filter(torch.is_tensor, tree_leaves(({own}))))",
            "before = list(map(surroundings, tensors))",
            *calling,
            f"assert all(map(torch.equal, map(surroundings, tensors), before)), {complaint}",
        ]


class _Word(str):
    """Source text, which a container's repr leaves as it is."""

    __slots__ = ()
    __repr__ = str.__str__


def _variable(name: str) -> str:
    return "".join(c if c.isascii() and c.isalnum() else "_" for c in name)
