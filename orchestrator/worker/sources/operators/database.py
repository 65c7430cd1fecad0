"""Reads OpInfo, and leaves the process as it was."""

import contextlib
import functools
import itertools
import random
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

DTYPES = (
    *("float32", "float64", "float16", "bfloat16"),
    *("int64", "int32", "int16", "int8", "uint8", "bool"),
)


@dataclass(frozen=True)
class Sample:
    operator: str
    dtype: str
    index: int
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @functools.cached_property
    def tensors(self) -> list[torch.Tensor]:
        return [leaf for leaf in self._leaves() if isinstance(leaf, torch.Tensor)]

    @functools.cached_property
    def constants(self) -> list[Any]:
        return [leaf for leaf in self._leaves() if not isinstance(leaf, torch.Tensor)]

    def _leaves(self) -> list[Any]:
        return tree_leaves((self.args, self.kwargs))


@functools.cache
def operators() -> dict[str, Any]:
    """Every OpInfo by its name and variant, in alphabetical order."""
    # Importing torch's test helpers freezes torch.backends' flags, so that a case or a compiler
    # that sets one raises. It also adds warning filters and an entry to sys.path.
    path = list(sys.path)
    try:
        with isolated(), torch.backends.__allow_nonbracketed_mutation():  # restores on exit
            from torch.testing._internal.common_methods_invocations import op_db
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"the operator database needs {error.name}: add it to the environment's requires"
        ) from error
    finally:
        sys.path[:] = path
    return {info.full_name: info for info in sorted(op_db, key=lambda info: info.full_name)}


def supports(operator: str, dtype: str) -> bool:
    return getattr(torch, dtype) in operators()[operator].supported_dtypes("cpu")


def is_elementwise(operator: str) -> bool:
    return type(operators()[operator]).__name__ in ("UnaryUfuncInfo", "BinaryUfuncInfo")


def samples(operator: str, dtype: str, count: int) -> list[Sample]:
    """The operator's first samples, with the same values on every call."""
    info = operators()[operator]
    with isolated():
        # sample_inputs() would seed again before each sample, and make them all alike.
        drawn = info.sample_inputs_func(info, "cpu", getattr(torch, dtype), False)
        return [
            Sample(operator, dtype, index, (sample.input, *sample.args), dict(sample.kwargs))
            for index, sample in enumerate(itertools.islice(drawn, count))
        ]


@contextlib.contextmanager
def isolated() -> Iterator[None]:
    """Seed the three generators that OpInfo draws from and mute warnings; restore all after."""
    import numpy

    python_state, numpy_state = random.getstate(), numpy.random.get_state()
    with torch.random.fork_rng(devices=[]), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.default_generator.manual_seed(0)
        random.seed(0)
        numpy.random.seed(0)
        try:
            yield
        finally:
            random.setstate(python_state)
            numpy.random.set_state(numpy_state)
