"""Write one call of a program as an ordinary case: its source, its settings and its data."""

from __future__ import annotations

import ast
import hashlib
import inspect
import json
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from orchestrator.model.recording import BEFORE, CASE, VALUES, WrittenCase
from orchestrator.worker.judge.precision import Precision
from orchestrator.worker.recording import origins, private
from orchestrator.worker.recording.copying.definitions import Definitions, constant
from orchestrator.worker.recording.copying.saving import Saver

HOME = "captured_definitions"
SAVED = """def saved(name="{file}"):
    sys.modules["{home}"] = sys.modules[__name__]
    data = torch.load(pathlib.Path(__file__).with_name(name), weights_only=False)
    for tensor, gradient in data["gradients"]:
        tensor.grad = gradient
    return data"""
MODEL = """class Captured(torch.nn.Module):
    def __init__(self, held):
        super().__init__()
{hold}
    def train(self, mode=True):
        return self

    def forward({parameters}):
{body}


def get_model():
    return Captured(saved()["held"])


def get_inputs():
    return saved()["inputs"]
"""
HISTORY = """def get_calls():
    for name in {names}:
        yield saved(name)["inputs"]
"""


class CallCase:
    """All that a call can change belongs to the case's model, so that each side has its own."""

    def __init__(self, target: Any, args: tuple, kwargs: dict[str, Any], folder: Path) -> None:
        self.folder, self.definitions = folder, Definitions()
        self.saver = Saver(self.definitions, HOME)
        self.inputs: list[Any] = []
        self.input_keys: list[int | str] = []
        self.earlier_inputs: list[list[Any]] = []
        self.attributes: set[str] = set()  # held values that only `forward` names
        # For a scenario: functions, and lines for the model's constructor and its `forward`.
        self.helpers, self.initial_lines, self.first_lines = list[str](), list[str](), list[str]()
        function = self._function(target)
        shared = self.saver.held()[1].storages.keys()
        words = [self._argument(index, x, shared) for index, x in enumerate(args)]
        for key, x in kwargs.items():
            word = self._argument(key, x, shared)
            words.append(f"{key}={word}" if key.isidentifier() else f"**{{{key!r}: {word}}}")
        self.expression = f"{function}({', '.join(words)})"

    @property
    def parameters(self) -> list[str]:
        return [f"input_{index}" for index in range(len(self.inputs))]

    def add_earlier_call(self, args: tuple, kwargs: dict[str, Any]) -> None:
        given = dict(enumerate(args)) | kwargs
        self.earlier_inputs.append([given[key] for key in self.input_keys])

    def write(self, compiling: private.Compiling) -> WrittenCase:
        self.held, _ = self.saver.held()
        first, *later = [*self.earlier_inputs, self.inputs]
        contents = self.saver.save({"held": self.held, "inputs": first}, self.folder / BEFORE)
        self.unsaved = contents.unsaved  # the types of objects that were left out
        names = [f"call_{number}.pt" for number in range(1, len(later) + 1)]
        for name, inputs in zip(names, later, strict=True):
            self.saver.save({"inputs": inputs}, self.folder / name)
        text, lines = _module_text(self.definitions, [*_settings(), "keep_devices = True"])
        parts = [text, *self.helpers, SAVED.format(file=BEFORE, home=HOME), self._model()]
        if later:
            parts.append(HISTORY.format(names=[BEFORE, *names]))
        (self.folder / CASE).write_text("\n\n\n".join(parts), encoding="utf-8")
        (self.folder / VALUES).write_text(json.dumps(list(self.definitions.runtime_values)))
        device = max(contents.devices - {"cpu", "meta"}, default="cpu")
        kind, backend = device.partition(":")[0], compiling.backend
        is_named = backend is None or isinstance(backend, str)
        casts = torch.is_autocast_enabled(kind)
        return WrittenCase(
            str(self.folder / CASE),
            backend=backend
            if is_named
            else write_backend(backend, compiling.keywords, self.folder),
            options=json.loads(json.dumps(compiling.keywords.get("options", {})))
            if is_named
            else {},
            fullgraph=compiling.fullgraph,
            dynamic=compiling.dynamic,
            gradients=torch.is_grad_enabled() and contents.requires_grad,
            autocast=str(torch.get_autocast_dtype(kind)).removeprefix("torch.") if casts else None,
            device=device,
            lines=lines,
        )

    def _function(self, target: Any) -> str:
        if inspect.ismethod(target) and not inspect.isclass(target.__self__):
            method = getattr(type(target.__self__), target.__name__, None)
            owner = self.attribute("owner", target.__self__)
            if private.uncompiled(method) is target.__func__:
                return f"{owner}.{target.__name__}"
            return f"{self._function(target.__func__)}.__get__({owner})"
        return self.definitions.name_of(target) or self.attribute("model", target)

    def _argument(self, key: int | str, value: Any, shared: Any) -> str:
        is_stateful = isinstance(value, torch.nn.Module | torch.optim.Optimizer)
        if is_stateful or shared & self.saver.survey(value).storages.keys():
            return self.attribute("argument", value)
        self.inputs.append(value)
        self.input_keys.append(key)
        return f"input_{len(self.inputs) - 1}"

    def attribute(self, wanted: str, value: Any) -> str:
        self.attributes.add(name := self.definitions.hold(wanted, lambda: value))
        return f"self.{name}"

    def _model(self) -> str:
        others = {*self.attributes, *self.definitions.homes}
        names = [name for name in self.held if name not in others]
        body = [f"global {', '.join(names)}"] if names else []
        body += [f"{name} = self.{name}" for name in names]
        body += self.first_lines
        if rebound := [name for name in names if name in self.definitions.rebound]:
            body += [f"output = {self.expression}", *(f"self.{x} = {x}" for x in rebound)]
        body.append("return output" if rebound else f"return {self.expression}")
        hold = [_holding(*item) for item in self.held.items()]
        hold += [
            f'{place} = held["{x}"]'
            for x, place in self.definitions.homes.items()
            if x in self.held
        ]
        return MODEL.format(
            hold="".join(f"        {line}\n" for line in [*hold, *self.initial_lines]),
            parameters=", ".join(["self", *self.parameters]),
            body=textwrap.indent("\n".join(body), " " * 8),
        )


def _holding(name: str, value: Any) -> str:
    """The judge looks at a model's parameters and buffers."""
    if isinstance(value, torch.Tensor) and not isinstance(value, torch.nn.Parameter):
        table = "_parameters" if value.requires_grad else "_buffers"
        return f'self.{table}["{name}"] = held["{name}"]'
    return f'self.{name} = held["{name}"]'


def write_backend(backend: Any, keywords: dict[str, Any], folder: Path) -> str:
    """A backend of the program's own, as a module beside the case. Returns its module:function."""
    definitions = Definitions()
    saver = Saver(definitions, "captured_backend")
    name = definitions.name_of(backend) or definitions.hold("backend", lambda: backend)
    given = f", **{definitions.hold('keywords', lambda: keywords)}" if keywords else ""
    held, _ = saver.held()
    parts = [_module_text(definitions, [])[0]]
    if held:
        saver.save({"held": held}, folder / "backend.pt")
        parts += [
            SAVED.format(file="backend.pt", home=saver.home),
            'globals().update(saved()["held"])',
        ]
    parts.append(f"def compile_graph(graph, inputs):\n    return {name}(graph, inputs{given})\n")
    text = "\n\n\n".join(parts)
    # A bug's id holds this name, which must tell one backend from another.
    module = f"backend_{hashlib.sha256(parts[0].encode()).hexdigest()[:8]}"
    (folder / f"{module}.py").write_text(text, encoding="utf-8")
    (folder / f"backend_{VALUES}").write_text(json.dumps(list(definitions.runtime_values)))
    return f"{module}:compile_graph"


def _module_text(definitions: Definitions, more: list[str]) -> tuple[str, dict[str, str]]:
    head = ["from __future__ import annotations"] if definitions.lazy_annotations else []
    head += ["import pathlib", "import sys", "import torch"]
    modules = (x for x in origins.project_modules() if x.__name__ in definitions.modules)
    if roots := sorted({origins.import_root(x) or "" for x in modules}):
        others = {origins.import_root(x) or "" for x in origins.project_modules()}
        head.append(f"sys.path += {[*roots, *sorted(others - set(roots))]}")
    text, lines = "\n".join(dict.fromkeys([*head, *definitions.head, *more])), {}
    for file, node in definitions.blocks:
        text += "\n\n\n"
        offset, block = text.count("\n"), ast.unparse(node)
        pairs = zip(ast.walk(ast.parse(block).body[0]), ast.walk(node), strict=False)
        for new, old in pairs if file else ():
            if isinstance(new, ast.stmt) and isinstance(old, ast.stmt):
                lines[str(offset + new.lineno)] = f"{file}:{old.lineno}"
        text += block
    return text, lines


def _settings() -> Iterator[str]:
    for module, name, value in private.changed_settings():
        if text := constant(value):
            yield f"import {module}"
            yield f"{module}.{name} = {text}"
    yield from Precision.now().lines()
    if torch.get_default_dtype() != torch.float32:
        yield f"torch.set_default_dtype({torch.get_default_dtype()})"
    if torch.are_deterministic_algorithms_enabled():
        yield "torch.use_deterministic_algorithms(True, warn_only=True)"
