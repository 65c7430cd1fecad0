"""The lines of a reproducer that give the gate's own verdict: its output, aspect and bound."""

from __future__ import annotations

from dataclasses import dataclass, field

from orchestrator.model.mismatch import ON_EAGER_STREAM, SPREAD, Address, Bound, Mismatch
from orchestrator.model.trials import Trial
from orchestrator.worker.judge.aspects import ASPECTS, gradients, values
from orchestrator.worker.judge.aspects.base import Side
from orchestrator.worker.judge.randomness import STATISTICS
from orchestrator.worker.literals import call, literal
from orchestrator.worker.scripts.layout import indented

STRUCTURE = """def structure(x):
    parts = dict(enumerate(x)) if isinstance(x, list | tuple) else x
    parts = parts if hasattr(parts, "keys") else getattr(x, "__dict__", {})
    return torch.is_tensor(x) or (type(x).__name__, {k: structure(parts[k]) for k in parts})"""


def under_autocast(trial: Trial | None, lines: list[str]) -> list[str]:
    """Calls are made there, and so is the export of a compiler that compiles ahead of them."""
    if not (trial and trial.autocast):
        return lines
    device = literal(trial.backend.device.partition(":")[0])
    return [f"with torch.autocast({device}, torch.{trial.autocast}):", *indented(lines)]


@dataclass(frozen=True)
class Names:
    """The variables of one side."""

    output: str
    model: str
    args: str
    kwargs: str
    kept: str
    is_listed: bool  # its function gives a flat list, whatever the model returns
    renamed: dict[str, str] = field(default_factory=dict)  # its own names for the other's weights

    def at(self, address: Address) -> str:
        if address.root in ("parameter", "buffer"):
            path = self.renamed.get(address.path, address.path)
            getter = f"get_{address.root}({literal(path)})"
            return f"{self.model}.{path if path.isidentifier() else getter}"
        if address.root == "output" and self.is_listed:
            return f"{self.output}[{address.position or 0}]"
        return getattr(self, address.root) + address.path


@dataclass
class Assertions:
    sides: tuple[Names, Names]  # compiled, then eager
    trial: Trial | None = None  # for its `raises` and `autocast`
    functions: list[str] = field(default_factory=list)
    before_calls: list[str] = field(default_factory=list)
    after_each_call: list[str] = field(default_factory=list)
    at_the_end: list[str] = field(default_factory=list)

    def eager_call(self, expression: str) -> list[str]:
        """The lines that make the reference's call. They come before the compiled side's."""
        return self._attempt(self.sides[1].output, expression, [])

    def compiled_call(self, expression: str) -> list[str]:
        unexpected = [f"if not isinstance({self.sides[1].output}, Exception):", "    raise"]
        return self._attempt(self.sides[0].output, expression, unexpected)

    def under_autocast(self, lines: list[str]) -> list[str]:
        return under_autocast(self.trial, lines)

    def hold(self, found: Mismatch) -> None:
        name = found.aspect.removesuffix(ON_EAGER_STREAM).removesuffix(SPREAD)
        if name == "structure":
            return self._structure()
        aspect = next((x for x in ASPECTS if x.name == name), values.VALUES)
        got, wanted = (
            aspect.expression(self._side(names, found)) + found.address.then for names in self.sides
        )
        if aspect.helper:
            self.functions.append(aspect.helper)
        if self.sides[0].kept in got:
            self._keep(found.address)
        if found.bound:
            return self._within(found.bound, got, wanted)
        if name in ("shape", "dtype"):
            got, wanted = f"{got}.{name}", f"{wanted}.{name}"
        elif name != "values" and not aspect.complaint:
            form, helper = aspect.form
            got, wanted = form.format(got), form.format(wanted)
            if helper:
                self.functions.append(helper)
        return self._same(name, got, wanted)

    def run_backward(self) -> None:
        """For an error, which may lie in the backward pass."""
        names = self.sides[0]
        given = f"tree_leaves([{names.args}, {names.kwargs}, list({names.model}.parameters())])"
        self.functions.append(gradients.HELPER)
        self.after_each_call += [
            f"sources = [x for x in {given} if torch.is_tensor(x) and x.requires_grad]",
            f"gradients(filter(torch.is_tensor, tree_leaves({names.output})), sources)",
        ]

    def _attempt(self, output: str, expression: str, unexpected: list[str]) -> list[str]:
        lines = self.under_autocast([f"{output} = {expression}"])
        if not (self.trial and self.trial.raises):
            return lines
        handler = indented([*unexpected, f"{output} = error"])
        return ["try:", *indented(lines), "except Exception as error:", *handler]

    def _side(self, names: Names, found: Mismatch) -> Side:
        outputs, inputs = (
            f"[{', '.join(map(names.at, x))}]" for x in (found.outputs, found.inputs)
        )
        return Side(names.at(found.address), outputs, inputs, names.kept)

    def _keep(self, address: Address) -> None:
        for names in self.sides:
            value = names.at(address)
            self.before_calls.append(f"{names.kept} = []")
            self.after_each_call.append(f"{names.kept}.append(({value}, {value}.clone()))")

    def _within(self, bound: Bound, got: str, wanted: str) -> None:
        if bound.statistic:
            name, low, high = bound.statistic
            self.at_the_end += [
                f"x, y = {got}.double(), {wanted}.double()",
                f"got = {STATISTICS[name]}",
                f'assert {low:.6g} <= got <= {high:.6g}, f"{name}: {{got}}"',
            ]
            return
        if bound.index:
            got, wanted = (f"{text}{list(bound.index)}" for text in (got, wanted))
        if "(" in got:
            self.at_the_end += [f"got = {got}", f"wanted = {wanted}"]
            got, wanted = "got", "wanted"
        limits = {"atol": bound.atol, "rtol": float(f"{bound.rtol:.4g}"), "equal_nan": True}
        self.at_the_end.append(call("torch.testing.assert_close", got, wanted, **limits))

    def _structure(self) -> None:
        outputs = [names.output for names in self.sides]
        if any(names.is_listed for names in self.sides):
            return self._same("outputs", *(f"len(tree_leaves({x}))" for x in outputs))
        self.functions.append(STRUCTURE)
        return self._same("structure", *(f"structure({x})" for x in outputs))

    def _same(self, what: str, got: str, wanted: str) -> None:
        complaint = f'f"{what}: {{got}}, expected {{wanted}}"'
        lines = [f"got = {got}", f"wanted = {wanted}", f"assert got == wanted, {complaint}"]
        self.at_the_end += lines
