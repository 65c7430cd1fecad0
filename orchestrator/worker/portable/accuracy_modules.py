"""Which of the model's own modules an exported operator comes from."""

from __future__ import annotations

from collections.abc import Collection
from fnmatch import fnmatchcase
from typing import Any

ROOT = "(model)"  # stands for the operators of the model's own forward


class CannotKeep(Exception):
    pass


def modules_of(node: Any) -> list[str]:
    """The names that `named_modules()` gives, from the outside in."""
    paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
    return [path for path in paths if path] or [ROOT]


def is_named(name: str, pattern: str) -> bool:
    """A pattern names a module with all that is in it."""
    return any(fnmatchcase(name, whole) for whole in (pattern, f"{pattern}.*"))


def is_within(node: Any, patterns: Collection[str]) -> bool:
    return any(is_named(modules_of(node)[-1], pattern) for pattern in patterns)


def keep_in_float(quantizer: Any, patterns: Collection[str]) -> Any:
    """Makes the quantizer pass over these modules."""
    if not hasattr(quantizer, "set_filter_function"):
        raise CannotKeep("keep_in_float needs a quantizer that has set_filter_function()")
    own = getattr(quantizer, "filter_fn", None) or (lambda node: True)
    quantizer.set_filter_function(lambda node: own(node) and not is_within(node, patterns))
    return quantizer
