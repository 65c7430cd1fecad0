"""Write a caller's functions where another process finds them: as a case, or in a script."""

from __future__ import annotations

import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from orchestrator.model.recording import CASE
from orchestrator.model.trials import CaseRef
from orchestrator.worker.portable.case import Call
from orchestrator.worker.recording import origins
from orchestrator.worker.recording.cases import SAVED, CallCase, _module_text
from orchestrator.worker.recording.definitions import Definitions
from orchestrator.worker.recording.saving import Saver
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


def saved_case(function: Any, model: torch.nn.Module, call: Call, folder: Path) -> CaseRef:
    """With its source if that is to be had, since a bug may lie in Python that no graph shows."""
    with suppress(origins.Unsavable):
        case = CallCase(function, call.args, call.kwargs, folder)
        if not case.save_before().unsaved:
            case.write()
            return CaseRef("python", CASE)
    torch.export.save(torch.export.export(model, *call), folder / "case.pt2")
    return CaseRef("exported", "case.pt2")


class OwnCode(Definitions):
    """Imports all that it can, from a test's file too. A copy would keep a bug that was mended."""

    def __post_init__(self) -> None:
        super().__post_init__()
        # A script has variables of these names.
        self.names |= {name: name for name in VARIABLES}
        self.saver, self.roots = Saver(self, HOME), dict[str, None]()

    def define(self, value: Any, wanted: str = "") -> str:
        if found := _top_level(value):
            root, module, name = found
            self.roots[root] = None
            return self._imported(value, name, module, name)
        return super().define(value, wanted)

    def reach(self, value: Any) -> None:
        """What an imported module holds is its own affair."""

    def expression(self, value: Any, wanted: str) -> str:
        if isinstance(value, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
            self.head += self._registering(str(value).partition(".")[0])
            return f"torch.ops.{value}"
        owner = getattr(value, "__self__", None)
        if isinstance(owner, type):  # as of a Function's `apply`
            return f"{self.expression(owner, wanted)}.{value.__name__}"
        name = getattr(origins.unwrapped(value), "__name__", wanted)
        return self.name_of(value, name if name.isidentifier() else wanted) or self.hold(
            f"saved_{wanted}", lambda: value
        )

    def _registering(self, namespace: str) -> list[str]:
        """Lines that define the operators of a library, whether Python or C++ registered them."""
        for operator in list(torch._library.custom_ops.OPDEFS.values()):
            if operator._namespace == namespace:
                self.expression(operator, "operator")
        libraries = sorted(torch.ops.loaded_libraries) if namespace != "aten" else []
        return [f"torch.ops.load_library({path!r})" for path in libraries]

    def imports_and_rest(self, folder: Path) -> tuple[set[str], str]:
        """The lines that define all that was named. Raises Unsavable."""
        held, contents = self.saver.held()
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


def _top_level(value: Any) -> tuple[str, str, str] | None:
    """The folder, the module and the name under which a script can import it."""
    raw = origins.unwrapped(value)
    module, name = sys.modules.get(getattr(raw, "__module__", "")), getattr(raw, "__name__", "")
    file = getattr(module, "__file__", None)
    if not (module and file and os.path.isfile(file) and getattr(module, name, None) is value):
        return None
    if module.__name__ != "__main__" and (root := origins.import_root(module)):
        return root, module.__name__, name
    path = Path(file).absolute()
    # A script without a guard would run again as it is imported.
    is_safe = module.__name__ != "__main__" or MAIN_GUARD.search(path.read_text("utf-8"))
    return (str(path.parent), path.stem, name) if is_safe and path.stem.isidentifier() else None
