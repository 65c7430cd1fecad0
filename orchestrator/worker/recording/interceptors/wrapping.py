"""Look at a function's arguments and result, and leave both as they are."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable, Generator
from contextlib import suppress
from typing import Any

from orchestrator.model.recording import BROKEN

# Given the arguments by place and by name, it runs up to its `yield`, and is then sent the result.
Watcher = Callable[[dict[Any, Any]], Generator[None, Any, None]]
_inside = threading.local()


def watch(owner: Any, name: str, watcher: Watcher) -> None:
    """A watched function that another one calls is that one's own business."""
    function = getattr(owner, name)

    @functools.wraps(function)
    def watched(*args: Any, **kwargs: Any) -> Any:
        if getattr(_inside, "call", False) or (given := _named(function, args, kwargs)) is None:
            return function(*args, **kwargs)
        _inside.call = True
        try:
            _resume(steps := watcher(given), None)
            _resume(steps, result := function(*args, **kwargs))
        finally:
            _inside.call = False
        return result

    setattr(owner, name, watched)


def _resume(steps: Generator[None, Any, None], result: Any) -> None:
    """A fault of ours must neither reach the program nor pass."""
    try:
        steps.send(result)
    except StopIteration:
        pass
    except Exception as error:
        from orchestrator.worker.recording import session

        with suppress(OSError):  # the host has gone
            text = f"regress could not capture an export: {error!r}"
            (session.current().folder / BROKEN).write_text(text, "utf-8", "replace")


def _named(function: Any, args: tuple, kwargs: dict[str, Any]) -> dict[str, Any] | None:
    """None if the call does not fit, which the function is to say itself."""
    from orchestrator.worker.recording import sandbox

    if sandbox.is_cut_off():
        return None
    given: dict[Any, Any] = dict(enumerate(args)) | kwargs
    try:
        bound = inspect.signature(function).bind(*args, **kwargs)
    except ValueError:  # it is native
        return given
    except TypeError:
        return None
    bound.apply_defaults()
    return given | bound.arguments
