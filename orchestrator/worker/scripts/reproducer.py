"""Write repro.py for a PyTorch case: its model, how to compile it, and what to compare."""

from __future__ import annotations

from dataclasses import dataclass, replace

from orchestrator.shared.mismatch import ON_EAGER_STREAM
from orchestrator.shared.protocol import Failure, Trial
from orchestrator.worker.compilers import compiler_class
from orchestrator.worker.compilers.base import Compiler
from orchestrator.worker.compilers.script import Script, Traits
from orchestrator.worker.judge.reference import seed_of
from orchestrator.worker.literals import call
from orchestrator.worker.scripts.assertions import Assertions, Names
from orchestrator.worker.scripts.layout import block, docstring, import_block, indented

LONGEST_WAIT, START_UP_SECONDS = 60, 15
WITHOUT_TF32 = "torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False"


@dataclass(frozen=True)
class Model:
    """The part of a script that stands for the case, and what the rest must know of it."""

    definitions: str
    imports: frozenset[str]
    traits: Traits
    gradients: bool
    calls: int = 1
    example: int = 0  # the call to compile with
    dynamic_axes: tuple[tuple[int, int], ...] = ()  # input and axis
    uses_device: bool = False  # its definitions name a device, and no Case sees to TF32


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

    def text(self, search_path: list[str], local_modules: set[str]) -> str:
        imports = {*self.model.imports, *self.script.imports, "import torch"}
        title = docstring(self.trial.backend.compiler, self.failure.message)
        parts = [f"{title}\n\n{import_block(imports, search_path, local_modules)}"]
        parts += [self.model.definitions, *self.functions, block("def main():", self.main)]
        parts.append('if __name__ == "__main__":\n    main()\n')
        return "\n\n\n".join(parts).replace("\n\n\naten = ", "\n\naten = ")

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
        inputs = "get_inputs()" if model.calls == 1 else f"list(get_calls())[{model.example}]"
        shapes = {"dynamic_shapes": "get_dynamic_shapes()"} if model.traits.dynamic else {}
        return {"inputs": f"tuple({inputs})", **shapes}

    def _main(self) -> list[str]:
        example, is_original = self._example().values(), self.model.traits.original
        new = "case.model()" if is_original else "Model()"
        in_run = self.failure.signature.stage == "run" and not self.compiler.compiles_on_first_call
        lines = [f"torch.set_num_threads({self.trial.backend.threads})"]
        kind, _, index = self.trial.backend.device.partition(":")
        if kind == "cuda" and index:
            lines.append(f"torch.cuda.set_device({index})")
        if self.model.uses_device:
            lines.append(WITHOUT_TF32)
        if not self.model.gradients:
            lines.append("torch.set_grad_enabled(False)")
        lines += [] if in_run else self._time_limit(START_UP_SECONDS)
        lines.append(f"eager, model = {new}, {new}")
        if is_original and example:
            lines.append("(inputs, keywords), dynamic_shapes = case.example()")
        lines.append(call("compiled = compile_model", "model", *example))
        if self.other:
            lines.append(call("eager = compile_reference", "eager", *example))
        elif self.script.sets_reference:
            lines.append("eager = reference")
        lines += self._time_limit(0) if in_run else []
        checks = self._checks()
        lines += checks.before_calls
        lines += self._original_calls(checks) if is_original else self._calls(checks)
        return lines + checks.at_the_end + self.script.after_calls

    def _calls(self, checks: Assertions) -> list[str]:
        """Up to the one that failed, whose results the checks then look at."""
        marks = [
            line
            for index, axis in self.model.dynamic_axes
            for line in self.compiler.mark_dynamic_lines(f"inputs[{index}]", axis)
        ]
        later = checks.after_each_call
        if self.model.calls == 1 and "inputs" not in "".join(marks + later + checks.at_the_end):
            return self._both("eager(*get_inputs())", "compiled(*get_inputs())") + later
        body = marks + self._both("eager(*eager_inputs)", "compiled(*inputs)") + later
        if self.model.calls == 1:
            return ["eager_inputs, inputs = get_inputs(), get_inputs()", *body]
        pairs = "zip(get_calls(), get_calls())"
        if self.failure.mismatches and self.failure.call + 1 < self.model.calls:
            pairs = f"list({pairs})[:{self.failure.call + 1}]"
        return [f"for eager_inputs, inputs in {pairs}:", *indented(body)]

    def _original_calls(self, checks: Assertions) -> list[str]:
        run, index = self.failure.run, self.failure.call
        calls = f"case.calls({run})[:{index + 1}]" if index else "case.calls(0)[:1]"
        if run < 0:
            self.script.use_portable("unseen", "calls_of")
            calls = f"case.calls(0) + calls_of(case, {run})"
        elif run and not index:
            calls += f" + case.calls({run})[:1]"
        body = []
        if marks := self.compiler.mark_dynamic_lines("x", "axis"):
            body = ["for x, axis, _ in case.dynamic_dimensions(model, call):", *indented(marks)]
        body += self._both("eager_call.on(eager)", "call.on(compiled)") + checks.after_each_call
        return [f"for eager_call, call in zip({calls}, {calls}):", *indented(body)]

    def _both(self, expected: str, actual: str) -> list[str]:
        seeds = []
        if self.eager_stream:
            seeds = [f"torch.manual_seed({seed_of(self.failure.run, self.failure.call)})"]
        return [*seeds, f"expected = {expected}", *seeds, f"actual = {actual}"]

    def _checks(self) -> Assertions:
        def names(output: str, model: str, prefix: str, maker: Compiler | None) -> Names:
            inputs = f"{prefix}inputs", "{}"
            if self.model.traits.original:
                inputs = f"{prefix}call.args", f"{prefix}call.kwargs"
            is_listed = bool(maker and maker.returns_list())
            return Names(output, model, *inputs, f"{prefix}kept", is_listed)

        compiled = names("actual", "model", "", self.compiler)
        checks = Assertions((compiled, names("expected", "eager", "eager_", self.other)))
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


def time_limit(trial: Trial, allowance: int = START_UP_SECONDS) -> str:
    seconds = min(trial.timeout, LONGEST_WAIT) + allowance
    return f"faulthandler.dump_traceback_later({seconds:g}, exit=True)"
