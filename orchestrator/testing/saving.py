"""Write a caller's functions where another process finds them: as a case, or in a script."""

from __future__ import annotations

import ast
import inspect
import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from orchestrator.model.recording import CASE
from orchestrator.model.trials import CaseRef
from orchestrator.worker.judge.custom_operators import OF_TORCH
from orchestrator.worker.portable.case import Call
from orchestrator.worker.recording import origins
from orchestrator.worker.recording.copying.cases import SAVED, CallCase, _module_text
from orchestrator.worker.recording.copying.definitions import Definitions
from orchestrator.worker.recording.copying.saving import Saver
from orchestrator.worker.recording.private import Compiling
from orchestrator.worker.scripts.kernel_script import VARIABLES

Unsavable = origins.Unsavable
VALUES, HOME = "values.pt", "saved_definitions"
FIRST_IMPORTS = (
    "from __future__ import annotations",
    "import pathlib",
    "import sys",
    "import torch",
)
MAIN_GUARD = re.compile(r"^if __name__ == .__main__.:", re.MULTILINE)


def saved_case(
    function: Any, model: torch.nn.Module, call: Call, folder: Path
) -> tuple[CaseRef, dict[str, str]]:
    """With its source if that is to be had, since a bug may lie in Python that no graph shows.

    With it come the caller's own file and line for each `file:line` of the case.
    """
    with suppress(origins.Unsavable):
        case = CallCase(function, call.args, call.kwargs, folder)
        lines = case.write(Compiling()).lines
        if not case.unsaved:
            return CaseRef("python", CASE), {f"{CASE}:{n}": x for n, x in lines.items()}
    torch.export.save(torch.export.export(model, *call), folder / "case.pt2")
    return CaseRef("exported", "case.pt2"), {}


class OwnCode(Definitions):
    """Imports all that it can, from a test's file too. A copy would keep a bug that was mended."""

    def __post_init__(self) -> None:
        super().__post_init__()
        # A script has variables of these names.
        self.names |= {name: name for name in VARIABLES}
        self.saver, self.roots = Saver(self, HOME), dict[str, None]()
        self.operators: list[str] = []

    def can_define(self, value: Any) -> bool:
        return super().can_define(value) or bool(_global_of(value))

    def define(self, value: Any, wanted: str = "") -> str:
        if found := _global_of(value):
            module, name = found
            return self._imported(value, name, self._findable(module), name)
        return super().define(value, wanted)

    def name_of(self, value: Any, wanted: str = "") -> str | None:
        # An extension that the user's module built has no other name to be imported by.
        if (
            isinstance(value, ModuleType)
            and value.__name__ not in sys.modules
            and _global_of(value)
        ):
            return self.define(value)
        return super().name_of(value, wanted)

    def reach(self, value: Any) -> None:
        """What an imported module holds is its own affair."""

    def expression(self, value: Any, wanted: str) -> str:
        if isinstance(value, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
            self.operators.append(f"torch.ops.{value}")
            return self.operators[-1]
        name = getattr(origins.unwrapped(value), "__name__", "")
        for owner in (getattr(value, "__self__", None), _extension_with(value)):
            if isinstance(owner, type) or (isinstance(owner, ModuleType) and _global_of(owner)):
                return f"{self.expression(owner, wanted)}.{name}"
        found = self.name_of(value, name if name.isidentifier() else wanted)
        return found or self.hold(f"saved_{wanted}", lambda: value)

    def _findable(self, module: ModuleType) -> str:
        root, name = _import_path(module) or ("", module.__name__)
        self.roots[root] = None
        return name

    def _register_operators(self) -> None:
        """No name leads to what defines `torch.ops.mine.add`, in Python or in a library."""
        text = "\n".join([*self.operators, *(ast.unparse(node) for _, node in self.blocks)])
        spaces = set(re.findall(r"torch\.ops\.(\w+)", text)) - OF_TORCH
        for module in _users_modules() if spaces else ():
            for value in list(vars(module).values()):
                if isinstance(value, torch.library.Library | torch.library.CustomOpDef):
                    space = getattr(value, "ns", None) or value._namespace
                    self.head += [f"import {self._findable(module)}"] if space in spaces else []
        libraries = sorted(torch.ops.loaded_libraries) if spaces else []
        own = (x for x in libraries if not x.startswith(origins.installed_folders()))
        self.head += [f"torch.ops.load_library({path!r})" for path in own]

    def imports_and_rest(self, folder: Path) -> tuple[set[str], str]:
        """The lines that define all that was named. Raises Unsavable."""
        held, contents = self.saver.held()
        self._register_operators()
        if contents.unsaved:
            raise Unsavable(f"{', '.join(sorted(contents.unsaved))} cannot be saved")
        if self.roots:
            self.head.insert(0, f"sys.path += {list(self.roots)}")
        lines = _module_text(self, [])[0].splitlines()
        count = next((i for i, x in enumerate(lines) if x not in FIRST_IMPORTS), len(lines))
        parts = ["\n".join(lines[count:]).strip()]
        if held:
            self.saver.save({"held": held}, folder / VALUES)
            parts += [SAVED.format(file=VALUES, home=HOME), 'globals().update(saved()["held"])']
        rest = "\n\n\n".join(filter(None, parts))
        used = {x for x in lines[:count] if f"{x.split()[1]}." in rest or x.startswith("from")}
        return used, rest


def _users_modules() -> list[ModuleType]:
    modules = (x for x in list(sys.modules.values()) if isinstance(x, ModuleType))
    return [x for x in modules if _import_path(x)]


def _import_path(module: ModuleType) -> tuple[str, str] | None:
    """The folder and the name under which a script can import a module that is not installed."""
    file, name = vars(module).get("__file__"), vars(module).get("__name__", "")
    if not (isinstance(file, str) and file.endswith(".py")) or name.startswith("regress_copy"):
        return None
    if file.startswith(origins.installed_folders()) or not os.path.isfile(file):
        return None
    if name not in ("__main__", "__mp_main__") and (root := origins.import_root(module)):
        return root, name
    path = Path(file).absolute()
    # A script without a guard would run again as it is imported.
    is_safe = not name.endswith("_main__") or MAIN_GUARD.search(path.read_text("utf-8"))
    return (str(path.parent), path.stem) if is_safe and path.stem.isidentifier() else None


def _global_of(value: Any) -> tuple[ModuleType, str] | None:
    """A global of the user's that holds this code, by choice in the module that defined it."""
    is_code = callable(value) and not isinstance(value, torch.nn.Module)
    if not (is_code or (isinstance(value, ModuleType) and value.__name__ not in sys.modules)):
        return None
    home = sys.modules.get(getattr(origins.unwrapped(value), "__module__", None) or "")
    if home and not _import_path(home) and origins.import_path(value):
        return None  # a library has it
    found = [(x, name) for x in _users_modules() for name, y in vars(x).items() if y is value]
    return min(found, key=lambda pair: pair[0] is not home, default=None)


def _extension_with(function: Any) -> ModuleType | None:
    """The module of a function that is written in C++."""
    for module in _users_modules() if inspect.isbuiltin(function) else ():
        for value in list(vars(module).values()):
            if isinstance(value, ModuleType) and vars(value).get(function.__name__) is function:
                return value
    return None
