"""Meet the AOTInductor packages that a program builds and calls."""

from __future__ import annotations

import functools
import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any


def intercept(module: Any) -> None:
    """torch may be half imported, so nothing that needs it is loaded before a call."""
    if module.__name__ == "torch._inductor":
        module.aoti_compile_and_package = _building(module.aoti_compile_and_package)
    else:
        module.load_package = _loading(module.load_package)
        model = module.AOTICompiledModel
        model.__call__ = _calling(model.__call__)


def _building(build: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(build)
    def building(exported_program: Any, *args: Any, **kwargs: Any) -> Any:
        from orchestrator.worker.recording import packages

        kept = packages.keep(exported_program, kwargs.get("inductor_configs") or {})
        built = build(exported_program, *args, **kwargs)
        if kept:
            with suppress(OSError):
                kept.rename(kept.with_name(_digest(built)))
        return built

    return building


def _loading(load: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(load)
    def loading(path: Any, *args: Any, **kwargs: Any) -> Any:
        from orchestrator.worker.recording import packages

        model = load(path, *args, **kwargs)
        name = os.path.basename(path) if isinstance(path, str | os.PathLike) else "package"
        with suppress(OSError):
            model._regress_package = packages.Package(name, _digest(path))
        return model

    return loading


def _calling(call: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(call)
    def calling(model: Any, *args: Any, **kwargs: Any) -> Any:
        run, package = functools.partial(call, model), vars(model).get("_regress_package")
        return package.call(run, args, kwargs) if package else run(*args, **kwargs)

    return calling


def _digest(package: Any) -> str:
    if hasattr(package, "getbuffer"):
        return hashlib.sha256(package.getbuffer()).hexdigest()
    digest = hashlib.sha256()
    with Path(getattr(package, "name", package) if hasattr(package, "read") else package).open(
        "rb"
    ) as file:
        for chunk in iter(lambda: file.read(2**20), b""):
            digest.update(chunk)
    return digest.hexdigest()
