"""Write repro.py for a PyTorch case: its model, how to compile it, and what to compare."""

from __future__ import annotations

import ast
from dataclasses import dataclass, replace

from orchestrator.model import scopes
from orchestrator.model.mismatch import ON_EAGER_STREAM
from orchestrator.model.reports import Failure
from orchestrator.model.syntax_trees import IMPORTS, changed
from orchestrator.model.trials import Trial
from orchestrator.worker.compilers import compiler_class
from orchestrator.worker.compilers.base import Compiler
from orchestrator.worker.compilers.script import Script, Traits
from orchestrator.worker.judge.reference import seed_of
from orchestrator.worker.literals import call, literal
from orchestrator.worker.programs.code.dead_code import CASE_NAMES
from orchestrator.worker.programs.code.printing import printed
from orchestrator.worker.scripts.assertions import Assertions, Names, under_autocast
from orchestrator.worker.scripts.layout import block, docstring, import_block, indented, with_main
from orchestrator.worker.scripts.overruns import measuring_lines

LONGEST_WAIT, START_UP_SECONDS = 60, 15
NEW_STEP = "torch.compiler.cudagraph_mark_step_begin()"


@dataclass(frozen=True)
class Model:
    """The part of a script that stands for the case, and what the rest must know of it."""

    definitions: str
    imports: frozenset[str]
    traits: Traits
    gradients: bool
    calls: int = 1
    example: int = 0  # the call to compile with
    last: int = 0  # the call that fails
    dynamic_axes: tuple[tuple[int | str, int], ...] = ()  # input and axis
    new: str = "Model()"
    inputs: str = "get_inputs()"
    sequence: str = "list(get_calls())"
    shapes: str = "get_dynamic_shapes()"
    is_plain: bool = True  # get_inputs() or get_calls() gives lists, and needs nothing
    by_name: bool = False  # a call's inputs are a dict of keywords
    first_lines: tuple[str, ...] = ()  # of the script, before the user's own code
    own_names: frozenset[str] = CASE_NAMES  # what the definitions take from the user's own code
    private: tuple[str, ...] = ()  # the files through which its definitions get the user's data


@dataclass
class Writer:
    trial: Trial
    compiler: Compiler
    model: Model
    failure: Failure

    def __post_init__(self) -> None:
        self.eager_stream = self.failure.signature.cause.endswith(ON_EAGER_STREAM)
        self.script = Script(self.model.traits, self.failure)
        self.functions = [self._function("compile_model", self.compiler, self.script)]
        self.other: Compiler | None = None
        if reference := self.trial.backend.reference:
            self.other = compiler_class(reference.compiler)(reference)
            script = replace(self.script, lines=[], artifact="model")
            self.functions.append(self._function("compile_reference", self.other, script))
            self.script.needs_project |= script.needs_project
        self.main = self._main()

    def fits_the_compiler(self) -> bool:
        """A stage that calibrates calls the case's own functions, and expects a list of each."""
        lines, model = "\n".join(self.script.lines), self.model
        calibrates = any(f"get_{what}()" in lines for what in ("inputs", "calls", "calibration"))
        return model.is_plain or not calibrates

    def text(self, own: ast.Module, search_path: list[str], local_modules: set[str]) -> str:
        """`own` is the user's own code."""
        imports = {*self.model.imports, *self.script.imports, "import torch"}
        rest = with_main([self.model.definitions, *self.functions], self.main)
        whole = ast.parse(f"{import_block(imports, search_path, ())}\n{rest}")
        own_imports, lines = _imports_apart(scopes.apart_from(own, whole, self.model.own_names))
        title = docstring(self.trial.backend.compiler, self.failure.message)
        text = f"{title}\n\n{import_block(imports | own_imports, search_path, local_modules)}"
        for part in filter(None, ["\n".join(self.model.first_lines), printed(lines), rest]):
            has_room = (
                part.startswith(("class ", "def ", "@")) or text.rpartition("\n")[2][:1] == " "
            )
            text += ("\n\n\n" if has_room else "\n\n") + part
        return text

    def _function(self, name: str, compiler: Compiler, script: Script) -> str:
        compiler.write(script, self.eager_stream)
        return block(f"def {name}({', '.join(['model', *self._example()])}):", script.lines)

    def _example(self) -> dict[str, str]:
        """What compiling takes besides the model: each parameter, and what `main` passes for it."""
        model = self.model
        if self.compiler.compiles_on_first_call and not self.trial.backend.reference:
            return {}
        if model.traits.original:
            return {name: name for name in ("inputs", "keywords", "dynamic_shapes")}
        inputs = model.inputs if model.calls == 1 else f"{model.sequence}[{model.example}]"
        example = {"inputs": "()" if model.by_name else f"tuple({inputs})"}
        if model.traits.keywords:
            example["keywords"] = f"dict({inputs})" if model.by_name else "{}"
        if model.traits.dynamic:
            example["dynamic_shapes"] = model.shapes
        return example

    def _main(self) -> list[str]:
        example, is_original = self._example().values(), self.model.traits.original
        new = "case.model()" if is_original else self.model.new
        in_run = self.failure.signature.stage == "run" and not self.compiler.compiles_on_first_call
        lines = [f"torch.set_num_threads({self.trial.backend.threads})"]
        kind, _, index = self.trial.backend.device.partition(":")
        if kind == "cuda" and index:
            lines.append(f"torch.cuda.set_device({index})")
        lines += self.trial.precision
        if not self.model.gradients:
            lines.append("torch.set_grad_enabled(False)")
        lines += [] if in_run else self._time_limit(START_UP_SECONDS)
        reference = "case.reference_model()" if self.compiler.runs_as_it_is else new
        lines.append(f"eager, model = {reference}, {new}")
        if is_original and example:
            lines.append("(inputs, keywords), dynamic_shapes = case.example()")
        compiling = [call("compiled = compile_model", "model", *example)]
        if self.failure.is_of_evaluation:
            return lines + self._evaluation(compiling)
        if self.failure.overruns:
            return lines + self._measuring()
        if self.other:
            compiling.append(call("eager = compile_reference", "eager", *example))
        elif self.script.sets_reference:
            compiling.append("eager = reference")
        checks = self._checks()
        lines += checks.under_autocast(compiling) if example else compiling
        lines += self._time_limit(0) if in_run else []
        lines += checks.before_calls
        calls = self._original_calls(checks) if is_original else self._calls(checks)
        if rounds := self.failure.rounds:
            calls = in_rounds(rounds.count, calls)
        return lines + calls + self.script.after_calls

    def _measuring(self) -> list[str]:
        model, example = self.model, self._example().values()
        calls = model.sequence if model.calls > 1 else f"[{model.inputs}]"
        calls = "case.calls" if model.traits.original else f"lambda: {calls}"
        overrun = self.failure.overruns[0]
        lines = measuring_lines(self.script, overrun, list(example), calls, model.gradients)
        return under_autocast(self.trial, lines)

    def _evaluation(self, compiling: list[str]) -> list[str]:
        """The original case against its float model, held to the limits that it broke."""
        self.script.use_portable("accuracy_limits", "assert_limits")
        settings: dict[str, object] = {"runs": self.trial.runs} if self.trial.runs > 1 else {}
        if self.compiler.returns_list():
            settings["flat"] = True
        settings |= {x.name: x.bound.atol for x in self.failure.mismatches if x.bound}
        if self.failure.overruns:
            settings["min_sqnr"] = round(self.failure.overruns[0].most, 2)
        holding = call("assert_limits", "case", "eager", "compiled", **settings)
        return [*under_autocast(self.trial, compiling), holding, *self.script.after_calls]

    def _calls(self, checks: Assertions) -> list[str]:
        """Up to the one that failed, whose results the checks then look at."""
        marks = [
            line
            for index, axis in self.model.dynamic_axes
            for line in self.compiler.mark_dynamic_lines(f"inputs[{literal(index)}]", axis)
        ]
        later, made = checks.after_each_call, self.model.inputs
        star = "**" if self.model.by_name else "*"
        if self.model.calls == 1 and "inputs" not in "".join(marks + later + checks.at_the_end):
            both = self._both(checks, f"eager({star}{made})", f"compiled({star}{made})")
            return both + later + checks.at_the_end
        body = (
            marks
            + self._both(checks, f"eager({star}eager_inputs)", f"compiled({star}inputs)")
            + later
        )
        if self.model.calls == 1:
            return [f"eager_inputs, inputs = {made}, {made}", *body, *checks.at_the_end]
        calls = self.model.sequence.replace("list(get_calls())", "get_calls()")
        pairs = f"zip({calls}, {calls})"
        if self.failure.mismatches and self.model.last + 1 < self.model.calls:
            pairs = f"list({pairs})[:{self.model.last + 1}]"
        return self._for_each("eager_inputs, inputs", pairs, body, checks)

    def _for_each(self, names: str, pairs: str, body: list[str], checks: Assertions) -> list[str]:
        if not (self.failure.rounds and checks.at_the_end):
            return [f"for {names} in {pairs}:", *indented(body), *checks.at_the_end]
        body = [*body, f"if place == {self.failure.rounds.place}:", *indented(checks.at_the_end)]
        return [f"for place, ({names}) in enumerate({pairs}):", *indented(body)]

    def _original_calls(self, checks: Assertions) -> list[str]:
        run, index = self.failure.run, self.failure.call
        calls = f"case.calls({run})[:{index + 1}]" if index else "case.calls(0)[:1]"
        if run < 0:
            self.script.use_portable("unseen", "calls_up_to")
            calls = f"calls_up_to(case, {run}, {index})"
        elif run and not index:
            calls += f" + case.calls({run})[:1]"
        body = []
        if marks := self.compiler.mark_dynamic_lines("x", "axis"):
            body = ["for x, axis, _ in case.dynamic_dimensions(model, call):", *indented(marks)]
        body += (
            self._both(checks, "eager_call.on(eager)", "call.on(compiled)") + checks.after_each_call
        )
        return self._for_each("eager_call, call", f"zip({calls}, {calls})", body, checks)

    def _both(self, checks: Assertions, expected: str, actual: str) -> list[str]:
        seeds = []
        if self.eager_stream:
            seeds = [f"torch.manual_seed({seed_of(self.failure.run, self.failure.call)})"]
        step = [NEW_STEP] if self.compiler.reuses_outputs() else []
        return [*seeds, *checks.eager_call(expected), *seeds, *step, *checks.compiled_call(actual)]

    def _checks(self) -> Assertions:
        def names(output: str, model: str, prefix: str, maker: Compiler | None) -> Names:
            inputs = ("()", f"{prefix}inputs") if self.model.by_name else (f"{prefix}inputs", "{}")
            if self.model.traits.original:
                inputs = f"{prefix}call.args", f"{prefix}call.kwargs"
            is_listed = bool(maker and maker.returns_list())
            return Names(output, model, *inputs, f"{prefix}kept", is_listed)

        compiled = names("actual", "model", "", self.compiler)
        checks = Assertions(
            (compiled, names("expected", "eager", "eager_", self.other)), self.trial
        )
        if self.failure.mismatches:
            checks.hold(self.failure.mismatches[0])
        elif self.model.gradients:
            checks.run_backward()
        if "tree_leaves" in "".join(checks.after_each_call + checks.at_the_end):
            self.script.use("torch.utils._pytree", "tree_leaves")
        self.functions += checks.functions
        return checks

    def _time_limit(self, allowance: int) -> list[str]:
        if self.failure.kind != "timeout":
            return []
        self.script.imports.append("import faulthandler")
        return [time_limit(self.trial, allowance)]


def _imports_apart(own: ast.Module) -> tuple[set[str], list[ast.stmt]]:
    """The imports that can move to the top, and the other statements."""
    imports, lines, can_move = set[str](), [], True
    for node in own.body:
        if can_move and isinstance(node, IMPORTS):
            imports |= {ast.unparse(changed(node, names=[alias])) for alias in node.names}
        else:
            lines.append(node)
            # A library reads its variables as it is imported, so later imports stay below these.
            can_move &= not any(x in ast.unparse(node) for x in ("environ", "sys.path"))
    return imports, lines


def in_rounds(count: int, lines: list[str]) -> list[str]:
    return [f"for _ in range({count}):  # it is not wrong in every round", *indented(lines)]


def time_limit(trial: Trial, allowance: int = START_UP_SECONDS) -> str:
    seconds = min(trial.timeout, LONGEST_WAIT) + allowance
    return f"faulthandler.dump_traceback_later({seconds:g}, exit=True)"
