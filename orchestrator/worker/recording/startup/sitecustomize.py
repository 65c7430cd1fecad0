"""Starts in every Python below a captured command, and waits for it to import Dynamo."""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import os
import sys

HERE = os.path.dirname(os.path.abspath(__file__))
PACKAGE, ALIAS = os.path.dirname(os.path.dirname(os.path.dirname(HERE))), "_regress"


class DynamoImportHook:
    def find_spec(self, name: str, path: list[str] | None, target: object = None) -> object:
        if name != "torch._dynamo.eval_frame":
            return None
        others = [x for x in sys.meta_path if x is not self and hasattr(x, "find_spec")]
        spec = next(filter(None, (x.find_spec(name, path) for x in others)), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_hook(module: object) -> None:
                execute(module)  # type: ignore[arg-type]
                hook(module)

            spec.loader.exec_module = execute_and_hook  # type: ignore[method-assign]
        return spec


def hook(eval_frame: object) -> None:
    spec = importlib.machinery.ModuleSpec(ALIAS, None, is_package=True)
    spec.submodule_search_locations = [PACKAGE]
    sys.modules[ALIAS] = importlib.util.module_from_spec(spec)
    try:
        importlib.import_module(ALIAS + ".worker.recording.recorder").install(eval_frame, FOLDER)
    except Exception as error:
        # The program goes on, and the run is red for having compiled nothing.
        print(f"regress cannot capture with this Python and torch: {error!r}", file=sys.stderr)


def run_the_hidden_sitecustomize() -> None:
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != HERE]
    mine = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, mine)


FOLDER = os.environ.get("REGRESS_CAPTURE")
if FOLDER:
    sys.meta_path.insert(0, DynamoImportHook())  # type: ignore[arg-type]
run_the_hidden_sitecustomize()
