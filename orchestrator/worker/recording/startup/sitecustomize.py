"""Starts in every Python below a captured command, and waits for it to import a compiler."""

from __future__ import annotations

import builtins
import importlib
import importlib.machinery
import importlib.util
import os
import sys

HERE = os.path.dirname(os.path.abspath(__file__))
PACKAGE, ALIAS = os.path.dirname(os.path.dirname(os.path.dirname(HERE))), "_regress"
# Once the program has imported one of these, `intercept` in that module of ours is given it.
WATCHED = {
    "torch._dynamo.eval_frame": "dynamo",
    "torch._inductor": "aot_inductor",
    "torch._inductor.package.package": "aot_inductor",
    "torch.export": "torch_export",
    "torch.onnx": "onnx",
    "openvino": "openvino",
    "executorch.exir.program._program": "executorch",
}


def import_under_alias(name: str, *rest: object, **more: object) -> object:
    """The program may have an `orchestrator` of its own, so ours goes by another name."""
    if name.partition(".")[0] == "orchestrator":
        name = ALIAS + name[len("orchestrator") :]
    return builtins.__import__(name, *rest, **more)  # type: ignore[arg-type]


OUR_BUILTINS = {**vars(builtins), "__import__": import_under_alias}


class ImportHook:
    def find_spec(self, name: str, path: list[str] | None, target: object = None) -> object:
        is_ours = name.startswith(ALIAS + ".")
        if is_ours:
            spec = importlib.machinery.PathFinder.find_spec(name, path)
        elif name in WATCHED:
            others = [x for x in sys.meta_path if x is not self and hasattr(x, "find_spec")]
            spec = next(filter(None, (x.find_spec(name, path) for x in others)), None)
        else:
            return None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_hook(module: object) -> None:
                if is_ours:
                    vars(module)["__builtins__"] = OUR_BUILTINS
                execute(module)  # type: ignore[arg-type]
                if not is_ours:
                    hook(WATCHED[name], module)

            spec.loader.exec_module = execute_and_hook  # type: ignore[method-assign]
        return spec


def hook(interceptor: str, module: object) -> None:
    if ALIAS not in sys.modules:
        spec = importlib.machinery.ModuleSpec(ALIAS, None, is_package=True)
        spec.submodule_search_locations = [PACKAGE]
        sys.modules[ALIAS] = importlib.util.module_from_spec(spec)
    try:
        name = f"{ALIAS}.worker.recording.interceptors.{interceptor}"
        importlib.import_module(name).intercept(module)
    except Exception as error:
        # The program goes on, and the run is red.
        leave_note("broken", f"regress cannot capture with this Python and torch: {error!r}")


def leave_note(name: str, text: str) -> None:
    if FOLDER and os.path.isdir(FOLDER):
        with open(os.path.join(FOLDER, name), "w", encoding="utf-8", errors="replace") as file:
            file.write(text)


def note_last_error() -> None:
    """The program writes straight to its terminal, so the host sees nothing of a traceback."""
    if error := getattr(sys, "last_value", None):
        import traceback

        lines = traceback.format_exception(type(error), error, error.__traceback__)
        leave_note("last-error", "".join(lines))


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
    import atexit

    atexit.register(note_last_error)
    sys.meta_path.insert(0, ImportHook())  # type: ignore[arg-type]
run_the_hidden_sitecustomize()
