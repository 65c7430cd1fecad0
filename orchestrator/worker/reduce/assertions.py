"""The lines of a reproducer that hold `actual` to `expected`, in the aspect that was wrong."""

from __future__ import annotations

from dataclasses import dataclass

from orchestrator.worker.compilers.script import Script, call

SIDES = ("actual", "expected")
INPUTS = {"actual": "inputs", "expected": "eager_inputs"}
MODELS = {"actual": "model", "expected": "eager"}
TENSORS = """def tensors(value):
    return list(filter(torch.is_tensor, tree_leaves(value)))"""
GRADIENTS = """def gradients(outputs, inputs, model):
    loss = sum((y.flatten() * (torch.arange(y.numel()) % 3 + 1).to(y)).sum().real for y in outputs)
    sources = [x for x in (*inputs, *model.parameters()) if x.requires_grad]
    return torch.autograd.grad(loss, sources, materialize_grads=True)"""


@dataclass
class Assertions:
    script: Script
    bounds: tuple[float, float]
    outputs: int | None  # None for the original case, whose structure may be anything
    listed: set[str]  # the sides that give a flat list, whatever the model returns

    def lines(self, aspect: str) -> list[str]:
        if aspect == "structure":
            return self._structure()
        if aspect in ("shape", "dtype", "strides"):
            form = "stride()" if aspect == "strides" else aspect
            return _same(aspect, *(f"[y.{form} for y in {self._outputs(x)}]" for x in SIDES))
        if aspect == "aliasing":
            return _same("aliases", *map(self._aliases, SIDES))
        if aspect == "mutation":
            return [self._close(*INPUTS.values())]
        if aspect == "buffers":
            return [self._close(*(f"list({model}.buffers())" for model in MODELS.values()))]
        if aspect == "gradients":
            sides = (call("gradients", self._outputs(x), INPUTS[x], MODELS[x]) for x in SIDES)
            got, wanted = sides
            return [f"got = {got}", f"wanted = {wanted}", self._close("got", "wanted")]
        return [self._close(*map(self._compared, SIDES))]

    def _structure(self) -> list[str]:
        self.script.use("torch.utils._pytree", "tree_flatten")
        form = "len(tree_flatten({})[0])" if self.listed else "tree_flatten({})[1]"
        return [*_same("structure", *map(form.format, SIDES)), self._close(*SIDES)]

    def _aliases(self, side: str) -> str:
        outputs = self._outputs(side)
        others = f"[*{INPUTS[side]}, *{outputs}]"
        return f"[[torch._C._is_alias_of(y, z) for z in {others}] for y in {outputs}]"

    def _close(self, actual: str, expected: str) -> str:
        atol, rtol = self.script.failure.bounds or self.bounds
        bounds = {"atol": float(f"{atol:.6g}"), "rtol": rtol, "equal_nan": True}
        return call("torch.testing.assert_close", actual, expected, **bounds)

    def _is_sequence(self, side: str) -> bool:
        return self.outputs != 1 or side in self.listed

    def _outputs(self, side: str) -> str:
        if self.outputs is None:
            return f"tensors({side})"
        return side if self._is_sequence(side) else f"[{side}]"

    def _compared(self, side: str) -> str:
        """The wrong output alone, since another may have another tolerance, or be random."""
        if self.outputs is None:
            return f"tree_leaves({side})" if self.listed else f"tensors({side})"
        index = 0 if self.outputs == 1 else self.script.failure.output
        return f"{side}[{index}]" if self._is_sequence(side) and index is not None else side


def _same(what: str, got: str, wanted: str) -> list[str]:
    complaint = f'f"{what}: {{got}}, expected {{wanted}}"'
    return [f"got = {got}", f"wanted = {wanted}", f"assert got == wanted, {complaint}"]
