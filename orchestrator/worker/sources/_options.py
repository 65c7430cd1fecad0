"""Checks of the options that a pipeline gives to a source."""

import functools
import inspect
from collections.abc import Callable, Collection

from orchestrator.model.errors import no_such


def checked_names(list_items: Callable[..., list[str]]) -> Callable[..., list[str]]:
    """Make a misspelt option a ValueError, like every other bad option."""
    valid = inspect.signature(list_items).parameters

    @functools.wraps(list_items)
    def checked(**options: object) -> list[str]:
        for name in options:
            if name not in valid:
                raise unknown("option", name, valid)
        return list_items(**options)

    return checked


def unknown(what: str, name: str, valid: Collection[str]) -> ValueError:
    return ValueError(no_such(what, name, valid))


def strings(option: str, value: object) -> list[str]:
    if not isinstance(value, list | tuple) or not all(isinstance(entry, str) for entry in value):
        raise ValueError(f"{option}: expected a list of strings, got {value!r}")
    return list(value)


def choose(option: str, value: object, what: str, valid: Collection[str]) -> list[str]:
    """The valid names that the option lists, in the order of `valid`; all of them for None."""
    if value is None:
        return list(valid)
    names = strings(option, value)
    if not names:
        raise ValueError(f"{option}: the list is empty. Name a {what}, or leave the option out")
    for name in names:
        if name not in valid:
            raise ValueError(f"{option}: {unknown(what, name, valid)}")
    return [name for name in valid if name in names]


def integer(option: str, value: object, least: int) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or value < least:
        raise ValueError(f"{option}: expected an integer of at least {least}, got {value!r}")
    return value
