"""The whole judge as one line in a test or a notebook. Importing this imports no torch."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from orchestrator.testing.errors import CaveatWarning, MismatchError

__all__ = ["CaveatWarning", "MismatchError", "assert_matches"]


def assert_matches(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None = None,
    *,
    reference: Callable[..., Any] | None = None,
    compiler: Any = None,
    reduce: bool = True,
    **settings: Any,
) -> None:
    """Raises AssertionError unless `function(*args, **kwargs)` does what it should.

    Without a `reference`, it is compiled and held to itself in eager. `compiler` is the name of a
    built-in one or a function, and by default torch.compile. With a `reference`, it runs as it is
    and is held to that, on the example and on inputs that are varied from it.

    The error has the difference and, unless `reduce` is false, a small script that shows it.
    `settings` are the keys of a backend in a pipeline.
    """
    __tracebackhide__ = True  # for pytest
    if sys.modules.get("torch") is None and not importlib.util.find_spec("torch"):
        raise ModuleNotFoundError(
            f"assert_matches needs PyTorch, which {sys.executable} does not have. "
            "Install it there with `pip install torch`.",
            name="torch",
        )
    from orchestrator.testing.matching import answer
    from orchestrator.testing.question import Question

    if error := answer(Question(function, args, kwargs, reference, compiler, reduce, settings)):
        raise error
