"""Make stray memory read otherwise than it did in a test's first run."""

from __future__ import annotations

import ctypes
from contextlib import suppress

M_PERTURB = -6
FILL = 0x41  # as float32, freed memory then reads 12.08 and fresh memory -0.37


def fill_unused_memory() -> None:
    """Two forks of one server share a heap, so a read out of bounds may well agree twice."""
    with suppress(AttributeError, OSError):  # only glibc can
        ctypes.CDLL(None).mallopt(M_PERTURB, FILL)
