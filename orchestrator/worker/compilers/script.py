"""The lines that compile a model. A reproducer shows them, and the gate runs them."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from keyword import iskeyword
from typing import Any, ClassVar

from orchestrator.model.reports import Failure
from orchestrator.worker.literals import call, literal

# A script's own variables, which would hide a user's module of the same name.
VARIABLES = (
    "aten buffer call case compile_model compile_reference compiled config data dynamic_shapes"
    " edge examples execute executable exir exported fault given gradients initial inputs keywords"
    " layout loaded main method model module mutated package packed partitioner partitioners"
    " passes path prepared program recorder reference relax result run signature state tensors"
    " to_torch watched watcher structure calls_of cache outline calibration calls keep_in_float"
    " decoder feeds frontend like names nncf options ort ov runtime session table places original"
    " example output reader request scratch target versions eager"
)

Patch = tuple[str, str, str]  # an owner, its attribute and a stand-in, as a script names them


@dataclass(frozen=True)
class Traits:
    """What a model has that its script must provide for. The plainer, the shorter the script."""

    keywords: bool = False  # or inputs that are not plain tensors
    dynamic: bool = False
    strided: bool = False
    mutates_inputs: bool = False
    has_state: bool = False
    original: bool = False  # the script loads the original case as `case`
    calibration: bool = False  # the script has get_calibration()
    sequence: bool = False  # the script has get_calls() in place of get_inputs()
    methods: bool = False  # the original case has get_methods()
    special_values: bool = False  # an input or an output that is no tensor of a dtype of NumPy's
    built: str = ""  # the kind of file that the original case's get_artifact() gives


@dataclass
class Script:
    """The body of `compile_model(model, inputs)`. It must end by returning a callable.

    With `keywords` or `dynamic` in its traits, those names and `dynamic_shapes` are at hand too.
    """

    is_live: ClassVar[bool] = False  # the gate's own, whose lines run as they are written

    traits: Traits
    failure: Failure
    imports: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    after_calls: list[str] = field(default_factory=list)
    portable: set[str] = field(default_factory=set)  # modules of worker/portable to carry
    needs_project: bool = False
    sets_reference: bool = False  # to a global `reference` that takes eager's place
    artifact: str = "model"  # the variable that holds what the last stage made

    def add(self, *lines: str) -> None:
        self.lines += lines

    def assign(self, name: str, expression: str) -> None:
        self.add(f"{name} = {expression}")
        self.artifact = name

    def given(self, name: str, expression: str, in_gate: Callable[[], Any]) -> None:
        """A variable for which the gate has a value of its own, such as a scratch file."""
        self.add(f"{name} = {expression}")

    def quote(self, *functions: Callable[..., Any]) -> None:
        """Defines functions of regress in the script. They need only what it imports."""
        for function in functions:
            if not any(line.startswith(f"def {function.__name__}(") for line in self.lines):
                self.add("", *inspect.getsource(function).splitlines(), "")

    def finish(self, expression: str) -> None:
        self.add(f"return {expression}")

    def watched(self, watcher: Callable[[Any], Any]) -> AbstractContextManager[None]:
        """The gate runs the block's lines inside the context `watcher(script)`."""
        return nullcontext()

    @contextmanager
    def patched(self, patches: Sequence[Patch]) -> Iterator[None]:
        """For the lines that the block adds, and no longer: a reference may be compiled next."""
        start = len(self.lines)
        yield
        if not (patches and self.lines[start:]):
            return
        self.use("unittest", "mock")
        made = [
            call("mock.patch.object", owner, literal(name), new) for owner, name, new in patches
        ]
        header = ["with (", *(f"    {patch}," for patch in made), "):"]
        body = [f"    {line}".rstrip() for line in self.lines[start:]]
        self.lines[start:] = (header if made[1:] else [f"with {made[0]}:"]) + body

    def patch_for_good(self, patches: Sequence[Patch]) -> None:
        self.add(*(f"{owner}.{name} = {new}" for owner, name, new in patches))

    def use(self, module: str, *names: str) -> None:
        self.imports.append(f"from {module} import {', '.join(names)}")

    def use_name(self, reference: str) -> str:
        """Imports a compiler's `module:name`, and returns the name."""
        module, _, name = reference.partition(":")
        self.use(module, name)
        return name

    def use_portable(self, module: str, *names: str) -> None:
        self.portable.add(module)
        self.use(module, *names)

    def use_own(self, reference: str) -> str:
        """Imports the user's `module:attribute`, and returns how the script names it."""
        module, _, attribute = reference.partition(":")
        self.needs_project = True
        if _is_hidden(module) or any(map(iskeyword, f"{module}.{attribute}".split("."))):
            self.imports.append("import pkgutil")
            return call("pkgutil.resolve_name", literal(reference))
        self.imports.append(f"import {module}")
        return f"{module}.{attribute}"


def _is_hidden(module: str) -> bool:
    """By a variable, or by its package, as after `from .compile import compile`."""
    package, _, name = module.rpartition(".")
    if not package:
        return module in VARIABLES.split()
    loaded = sys.modules.get(module)
    is_shadowed = loaded and getattr(sys.modules.get(package), name, None) is not loaded
    return bool(is_shadowed) or _is_hidden(package)
