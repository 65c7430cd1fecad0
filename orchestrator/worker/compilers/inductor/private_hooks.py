"""Put a function around one of Inductor's. One that is gone is left out, and only costs speed."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from orchestrator.worker.compilers.inductor.private_switches import owner_of

Function = Callable[..., Any]


def install(reference: str, hook: Function, is_on: Callable[[], object]) -> None:
    """The hook stays for the rest of the process, and gets the function that it replaces first."""
    with suppress(AttributeError, ImportError):
        owner, name = owner_of(reference)
        found = inspect.getattr_static(owner, name)
        if isinstance(found, classmethod | staticmethod):
            setattr(owner, name, type(found)(around(found.__func__, hook, is_on)))
        else:
            setattr(owner, name, around(found, hook, is_on))


def around(function: Function, hook: Function, is_on: Callable[[], object]) -> Function:
    @functools.wraps(function)
    def hooked(*args: Any, **kwargs: Any) -> Any:
        return hook(function, *args, **kwargs) if is_on() else function(*args, **kwargs)

    return hooked
