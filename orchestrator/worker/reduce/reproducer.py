"""Write repro.py for a PyTorch case: its model, how to compile it, and what to compare."""

from __future__ import annotations

from dataclasses import dataclass, replace

from orchestrator.protocol import Failure, Trial
from orchestrator.worker.compilers import compiler_class
from orchestrator.worker.compilers.base import Compiler
from orchestrator.worker.compilers.script import Script, Traits, call
from orchestrator.worker.judge.examination import ON_EAGER_STREAM
from orchestrator.worker.reduce.layout import block, docstring, import_block, indented

LONGEST_WAIT, START_UP_SECONDS = 60, 15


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
        return block(f"def {name}({', '.join(self._arguments('model'))}):", script.lines)

    def _arguments(self, model: str) -> list[str]:
        traits = self.model.traits
        if self.compiler.compiles_on_first_call and not self.trial.backend.reference:
            return [model]
        return [
            model,
            "inputs",
            *["keywords"] * traits.keywords,
            *["dynamic_shapes"] * traits.dynamic,
        ]

    def _main(self) -> list[str]:
        lines = [f"torch.set_num_threads({self.trial.backend.threads})"]
        lines += ["torch.set_grad_enabled(False)"] * (not self.model.gradients)
        is_lazy = self.compiler.compiles_on_first_call
        hangs_in_run = self.failure.signature.stage == "run" and not is_lazy
        lines += self._models() + self._time_limit(not hangs_in_run, START_UP_SECONDS)
        lines.append(call("compiled = compile_model", *self._arguments("model")))
        if self.other:
            lines.append(call("eager = compile_reference", *self._arguments("eager")))
        lines += ["eager = reference"] * self.script.sets_reference
        lines += self._time_limit(hangs_in_run, 0)
        return lines + self._calls() + self.script.after_calls

    def _models(self) -> list[str]:
        needs_example = len(self._arguments("model")) > 1
        if self.model.traits.original:
            example = ["(inputs, keywords), dynamic_shapes = case.example()"] * needs_example
            return ["eager, model = case.model(), case.model()", *example]
        new = f"Model(){self._to_device()}"
        first = (
            "get_inputs()" if self.model.calls == 1 else f"list(get_calls())[{self.model.example}]"
        )
        lines = [f"eager, model = {new}, {new}", f"inputs = tuple({self._moved(first)})"]
        lines += ["dynamic_shapes = get_dynamic_shapes()"] * self.model.traits.dynamic
        return lines if needs_example else lines[:1]

    def _calls(self) -> list[str]:
        seed = ["torch.manual_seed(0)"] * self.eager_stream
        if self.model.traits.original:
            self.script.use("torch.utils._pytree", "tree_leaves")
            runs = dict.fromkeys([self.failure.run] if self.failure.call else [0, self.failure.run])
            calls = " + ".join(f"case.calls({run})" for run in runs)
            marks = [
                "for x, axis, _ in case.dynamic_dimensions(model, call):",
                "    torch._dynamo.maybe_mark_dynamic(x, axis)",
            ] * self.compiler.compiles_on_first_call
            body = [
                *marks,
                *seed,
                "expected = eager_call.on(eager)",
                *seed,
                "actual = call.on(compiled)",
            ]
            body.append("eager_inputs, inputs = tensors(eager_call), tensors(call)")
            helper = [
                "def tensors(value):",
                "    return list(filter(torch.is_tensor, tree_leaves(value)))",
                "",
            ]
            loop = f"for eager_call, call in zip({calls}, {calls}):"
            return [*helper, loop, *indented(body + self._comparison())]
        marks = [
            f"torch._dynamo.maybe_mark_dynamic(inputs[{index}], {axis})"
            for index, axis in self.model.dynamic_axes * self.compiler.compiles_on_first_call
        ]
        body = [
            *marks,
            *seed,
            "expected = eager(*eager_inputs)",
            *seed,
            "actual = compiled(*inputs)",
        ]
        body += self._comparison()
        if self.model.calls == 1:
            fresh = self._moved("get_inputs()")
            return [f"eager_inputs, inputs = {fresh}, {fresh}", *body]
        moves = [f"{x} = {self._moved(x)}" for x in ("eager_inputs", "inputs") if self._to_device()]
        return [
            "for eager_inputs, inputs in zip(get_calls(), get_calls()):",
            *indented(moves + body),
        ]

    def _comparison(self) -> list[str]:
        atol, rtol = self.failure.bounds or self.model.bounds

        def close(actual: str, expected: str) -> str:
            bounds = {"atol": float(f"{atol:.6g}"), "rtol": rtol, "equal_nan": True}
            return call("torch.testing.assert_close", actual, expected, **bounds)

        def same(template: str, what: str) -> list[str]:
            sides = (template.format(y=self._outputs(x), x=y) for x, y in SIDES)
            return [
                f"got, wanted = {', '.join(sides)}",
                f'assert got == wanted, f"{what} {{got}}, expected {{wanted}}"',
            ]

        aspect = self.aspect if self.failure.kind == "compute" else "values"
        if aspect == "structure":
            self.script.use("torch.utils._pytree", "tree_flatten")
            part = "[0]" if self.compiler.returns_list() else "[1]"
            shown = "len({})" if self.compiler.returns_list() else "{}"
            got, wanted = (shown.format(f"tree_flatten({x}){part}") for x, _ in SIDES)
            return [f"assert {got} == {wanted}, (actual, expected)", close("actual", "expected")]
        if aspect in ("shape", "dtype", "strides"):
            form = "stride()" if aspect == "strides" else aspect
            return same(f"[y.{form} for y in {{y}}]", aspect)
        if aspect == "aliasing":
            template = "[[torch._C._is_alias_of(y, z) for z in [*{x}, *{y}]] for y in {y}]"
            return same(template, "aliases")
        if aspect == "mutation":
            return [close("inputs", "eager_inputs")]
        if aspect == "buffers":
            return [close("list(model.buffers())", "list(eager.buffers())")]
        lines = (
            [] if aspect == "gradients" else [close(*map(self._compared, ("actual", "expected")))]
        )
        if self.model.gradients and (aspect == "gradients" or self.failure.kind != "compute"):
            self.functions.append(GRADIENTS)
            lines.append(
                f"got = gradients({self._outputs('actual')}, [*inputs, *model.parameters()])"
            )
            lines.append(
                f"wanted = gradients({self._outputs('expected')}, [*eager_inputs, *eager.parameters()])"
            )
            lines.append(close("got", "wanted"))
        return lines

    def _is_sequence(self, side: str) -> bool:
        maker = self.compiler if side == "actual" else self.other
        return self.model.outputs != 1 or bool(maker and maker.returns_list())

    def _outputs(self, side: str) -> str:
        if self.model.outputs is None:
            return f"tensors({side})"
        return side if self._is_sequence(side) else f"[{side}]"

    def _compared(self, side: str) -> str:
        """The wrong output alone, since another may have another tolerance, or be random."""
        if self.model.outputs is None:
            return f"tree_leaves({side})" if self.compiler.returns_list() else f"tensors({side})"
        index = 0 if self.model.outputs == 1 else self.failure.output
        return f"{side}[{index}]" if self._is_sequence(side) and index is not None else side

    def _time_limit(self, here: bool, allowance: int) -> list[str]:
        if not (here and self.failure.kind == "timeout"):
            return []
        self.script.imports.append("import faulthandler")
        seconds = min(self.trial.timeout, LONGEST_WAIT) + allowance
        return [f"faulthandler.dump_traceback_later({seconds:g}, exit=True)"]

    def _to_device(self) -> str:
        device = self.trial.backend.device
        return "" if device == "cpu" else f'.to("{device}")'

    def _moved(self, inputs: str) -> str:
        return f"[x{self._to_device()} for x in {inputs}]" if self._to_device() else inputs


SIDES = (("actual", "inputs"), ("expected", "eager_inputs"))
GRADIENTS = """def gradients(outputs, sources):
    loss = sum((y.flatten() * (torch.arange(y.numel()) % 3 + 1).to(y)).sum().real for y in outputs)
    sources = [x for x in sources if x.requires_grad]
    return torch.autograd.grad(loss, sources, materialize_grads=True)"""
