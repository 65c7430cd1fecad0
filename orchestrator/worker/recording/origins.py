"""Tell what a case can import from what it must spell out, and find the source of the latter."""

from __future__ import annotations

import ast
import copy
import inspect
import linecache
import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache
from types import CodeType, ModuleType
from typing import Any

from orchestrator.model.plain_values import literals_in
from orchestrator.worker.recording.private import TORCH, uncompiled

Definition = ast.FunctionDef | ast.ClassDef | ast.Lambda


class Unsavable(Exception):
    pass


@cache
def installed_folders() -> tuple[str, ...]:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    own = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    # A .pth file or PYTHONPATH may lead to the packages of another environment.
    folders += [x for x in sys.path if os.path.basename(x) in ("site-packages", "dist-packages")]
    folders += [own, TORCH.rstrip(os.sep)]
    return tuple(f"{x}{os.sep}" for folder in folders for x in {folder, os.path.realpath(folder)})


def is_installed(file: str | None) -> bool:
    return file is not None and file.startswith((*installed_folders(), "<frozen"))


def is_importable(module: ModuleType | None) -> bool:
    """A script would run again if it were imported, and a test module needs its runner."""
    if module is None or module.__name__ in ("__main__", "__mp_main__"):
        return False
    file = vars(module).get("__file__")
    if file is None or file.startswith(installed_folders()):
        return "@pytest_ar" not in vars(module)
    is_test = "@pytest_ar" in vars(module) or os.path.basename(file).startswith("test_")
    return not is_test and import_root(module) is not None


def import_root(module: ModuleType) -> str | None:
    """The folder from which the module's name leads to its file."""
    path = os.path.splitext(os.path.abspath(vars(module).get("__file__") or ""))[0]
    path = path.removesuffix(f"{os.sep}__init__").partition(".cpython-")[0]
    tail = os.sep + module.__name__.replace(".", os.sep)
    return path.removesuffix(tail) if path.endswith(tail) else None


def is_of_project(module: Any) -> bool:
    """Importable, and not installed."""
    file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
    is_own = (
        isinstance(file, str) and os.path.isabs(file) and not file.startswith(installed_folders())
    )
    return is_own and is_importable(module)


def project_modules() -> Iterator[ModuleType]:
    return filter(is_of_project, list(sys.modules.values()))


def import_path(value: Any) -> tuple[str, str] | None:
    """The module and the dotted name under which a function or class can be imported."""
    raw = unwrapped(value)
    home = getattr(raw, "__module__", None)
    module = sys.modules.get(home) if isinstance(home, str) else None
    if not (module and is_importable(module)):
        return None
    for name in (getattr(raw, "__qualname__", ""), getattr(raw, "__name__", "")):
        found: Any = module
        for part in name.split("."):
            found = getattr(found, part, None)
        if found is not None and uncompiled(found) is value:
            return module.__name__, name
    return None


def unwrapped(value: Any) -> Any:
    """The function or class beneath all decorators."""
    for _ in range(100):
        own = {} if inspect.isclass(value) else getattr(value, "__dict__", {})
        # The second is a custom operator's.
        if not callable(inner := own.get("__wrapped__") or own.get("_init_fn")):
            break
        value = inner
    return value


def methods_of(kind: type) -> Iterator[Any]:
    for member in vars(kind).values():
        function = unwrapped(getattr(member, "__func__", getattr(member, "fget", member)))
        if inspect.isfunction(function) and function.__qualname__.startswith(kind.__qualname__):
            yield function


def source_of(value: Any) -> tuple[str, Definition, list[ast.stmt]]:
    """Its file, a copy of its definition, and the statements among which that stands."""
    found: list[tuple[Any, list[ast.stmt]]]
    if inspect.isclass(value):
        file = getattr(sys.modules.get(value.__module__), "__file__", None)
        codes = [x.__code__ for x in methods_of(value)]
        file = file or max((x.co_filename for x in codes), key=os.path.exists, default="<string>")
        path = value.__qualname__.replace(".<locals>", "")
        found = [(x, body) for x, name, body in _definitions(file) if name == path]
        lines = [x.co_firstlineno for x in codes if x.co_filename == file]
        found.sort(key=lambda x: any(x[0].lineno <= n <= x[0].end_lineno for n in lines))
    else:
        file = (code := value.__code__).co_filename
        found = [(x, body) for x, _, body in _definitions(file) if _starts_as(x, code)]
        if len(found) > 1:
            found = [x for x in found if _has_same_body(x[0], code)]
    if not found:
        raise Unsavable(f"the source of {value.__qualname__} is not to be had")
    return file, copy.deepcopy(found[-1][0]), found[-1][1]


@cache
def _definitions(file: str) -> list[tuple[Definition, str, list[ast.stmt]]]:
    def within(node: Any, prefix: str, body: list[ast.stmt]) -> Iterator[Any]:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, Definition):
                name = prefix + getattr(child, "name", "<lambda>")
                yield child, name, body
                yield from within(
                    child, f"{name}.", [] if isinstance(child, ast.Lambda) else child.body
                )
            else:
                yield from within(child, prefix, body)

    tree = _parsed(file)
    return list(within(tree, "", tree.body))


@cache
def literals_of(file: str) -> set[object]:
    return literals_in(_parsed(file))


def _parsed(file: str) -> ast.Module:
    text = "".join(linecache.getlines(file))
    if file == "<string>" and "-c" in sys.orig_argv:
        text = sys.orig_argv[sys.orig_argv.index("-c") + 1]
    return ast.parse(text)


def _starts_as(node: Definition, code: CodeType) -> bool:
    first = min(x.lineno for x in (node, *getattr(node, "decorator_list", ())))
    return first == code.co_firstlineno and getattr(node, "name", "<lambda>") == code.co_name


def _has_same_body(node: Any, code: CodeType) -> bool:
    """Tells apart the lambdas of one line."""
    text = f"lambda {', '.join(code.co_freevars)}: {ast.unparse(node)}"
    outer = compile(text, "", "eval", dont_inherit=True).co_consts[0]
    inner = [x for x in outer.co_consts if isinstance(x, CodeType)][-1]

    def marks(x: CodeType) -> object:
        constants = [c for c in x.co_consts if not isinstance(c, CodeType | str)]
        return x.co_names, x.co_varnames, constants

    if marks(inner) != marks(code):
        return False
    if not hasattr(code, "co_positions"):
        return inner.co_code == code.co_code
    columns = [start for line, _, start, end in code.co_positions() if line == node.lineno and end]
    last = node.end_col_offset if node.end_lineno == node.lineno else sys.maxsize
    return all(node.col_offset <= (start or 0) <= last for start in columns)
