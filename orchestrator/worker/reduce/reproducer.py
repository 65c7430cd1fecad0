"""Write repro.py for a PyTorch case: its model, how to compile it, and what to compare."""

from __future__ import annotations

from dataclasses import dataclass, replace

from orchestrator.protocol import Failure, Trial
from orchestrator.worker.compilers import compiler_class
from orchestrator.worker.compilers.base import Compiler
from orchestrator.worker.compilers.script import Script, Traits, call
from orchestrator.worker.judge.examination import ON_EAGER_STREAM
from orchestrator.worker.reduce.assertions import GRADIENTS, TENSORS, Assertions
from orchestrator.worker.reduce.layout import block, docstring, import_block, indented

LONGEST_WAIT, START_UP_SECONDS = 60, 15
WITHOUT_TF32 = "torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False"


@dataclass(frozen=True)
class Model:
    """The part of a script that stands for the case, and what the rest must know of it."""

    definitions: str
    imports: frozenset[str]
    traits: Traits
    bounds: tuple[float, float]
    gradients: bool
    outputs: int | None = None  # None for the original case, whose structure may be anything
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
        self.aspect = self.failure.signature.cause.removesuffix(ON_EAGER_STREAM)
        self.eager_stream = self.aspect != self.failure.signature.cause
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
        lines += [call("eager = compile_reference", "eager", *example)] * bool(self.other)
        lines += ["eager = reference"] * self.script.sets_reference
        lines += self._time_limit(0) if in_run else []
        lines += self._original_calls() if is_original else self._calls()
        return lines + self.script.after_calls

    def _calls(self) -> list[str]:
        marks = [
            f"torch._dynamo.maybe_mark_dynamic(inputs[{index}], {axis})"
            for index, axis in self.model.dynamic_axes * self.compiler.compiles_on_first_call
        ]
        checks, fresh = self._checks(), "get_inputs()"
        if self.model.calls == 1 and not any("inputs" in line for line in marks + checks):
            return self._both(f"eager(*{fresh})", f"compiled(*{fresh})") + checks
        body = marks + self._both("eager(*eager_inputs)", "compiled(*inputs)") + checks
        if self.model.calls == 1:
            return [f"eager_inputs, inputs = {fresh}, {fresh}", *body]
        loop = "for eager_inputs, inputs in zip(get_calls(), get_calls()):"
        return [loop, *indented(body)]

    def _original_calls(self) -> list[str]:
        self.script.use("torch.utils._pytree", "tree_leaves")
        self.functions.append(TENSORS)
        runs = dict.fromkeys([self.failure.run] if self.failure.call else [0, self.failure.run])
        calls, checks = " + ".join(f"case.calls({run})" for run in runs), self._checks()
        body = [
            "for x, axis, _ in case.dynamic_dimensions(model, call):",
            "    torch._dynamo.maybe_mark_dynamic(x, axis)",
        ] * self.compiler.compiles_on_first_call
        body += self._both("eager_call.on(eager)", "call.on(compiled)")
        if any("inputs" in line for line in checks):
            body.append("eager_inputs, inputs = tensors(eager_call), tensors(call)")
        return [f"for eager_call, call in zip({calls}, {calls}):", *indented(body + checks)]

    def _both(self, expected: str, actual: str) -> list[str]:
        seed = ["torch.manual_seed(0)"] * self.eager_stream
        return [*seed, f"expected = {expected}", *seed, f"actual = {actual}"]

    def _checks(self) -> list[str]:
        """A script for an error compares too, so that it goes on to test a compiler's fix."""
        aspects = ["values", *["gradients"] * self.model.gradients]
        aspects = [self.aspect] if self.failure.kind == "compute" else aspects
        self.functions += [GRADIENTS] * ("gradients" in aspects)
        makers = {"actual": self.compiler, "expected": self.other}
        listed = {side for side, maker in makers.items() if maker and maker.returns_list()}
        assertions = Assertions(self.script, self.model.bounds, self.model.outputs, listed)
        return [line for aspect in aspects for line in assertions.lines(aspect)]

    def _time_limit(self, allowance: int) -> list[str]:
        if self.failure.kind != "timeout":
            return []
        self.script.imports.append("import faulthandler")
        return [time_limit(self.trial, allowance)]


def time_limit(trial: Trial, allowance: int = START_UP_SECONDS) -> str:
    seconds = min(trial.timeout, LONGEST_WAIT) + allowance
    return f"faulthandler.dump_traceback_later({seconds:g}, exit=True)"
