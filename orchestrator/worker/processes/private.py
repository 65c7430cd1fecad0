"""Fork a process whose autograd has started threads, and let the child run backward passes.

A build of torch for GPUs starts a thread for each device at the first backward pass, even one on
the CPU, and even where the only device is the stand-in that fake tensors register. From then on
it refuses every backward pass in a fork. A pass on its caller's thread needs none of those
threads, but no function lifts the refusal. So the flag is found in the library's symbol table.
"""

from __future__ import annotations

import ctypes
import functools
import mmap
import os
import struct
import sys
from contextlib import suppress

LIBRARY, FLAG = "lib/libtorch_cpu.so", b"20in_bad_autograd_forkE\0"
SYMBOL_TABLE, SYMBOL, SECTION = 2, struct.Struct("=I4xQQ"), struct.Struct("=4xI16xQQI20x")


def fork() -> int:
    flag = _refusal() if "torch.autograd" in sys.modules else None
    pid = os.fork()
    if pid == 0 and flag is not None and flag.value == 1:
        flag.value = 0
        sys.modules["torch"].autograd.set_multithreading_enabled(False)
    return pid


@functools.cache
def _refusal() -> ctypes.c_ubyte | None:
    """Without it, a fork's backward pass raises an error, and so is never taken for right."""
    torch = sys.modules["torch"]
    if not torch.accelerator.current_accelerator():
        return None
    path = os.path.join(os.path.dirname(torch.__file__ or ""), LIBRARY)
    with suppress(OSError, ValueError, StopIteration, struct.error), open(path, "rb") as file:
        # The loader's record of a library begins with the address at which it lies.
        base = ctypes.c_size_t.from_address(ctypes.CDLL(path, os.RTLD_NOLOAD)._handle).value
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as library:
            return ctypes.c_ubyte.from_address(base + _offset_of_flag(library))
    return None


def _offset_of_flag(elf: mmap.mmap) -> int:
    table, count = struct.unpack_from("=40xQ12xH", elf)
    sections = [SECTION.unpack_from(elf, table + i * SECTION.size) for i in range(count)]
    _, start, size, link = next(x for x in sections if x[0] == SYMBOL_TABLE)
    _, names, length, _ = sections[link]
    if (end := elf.find(FLAG, names, names + length)) < 0:
        raise ValueError("no such symbol")
    name, at = struct.pack("=I", elf.rfind(b"\0", names, end) + 1 - names), start - 1
    while (at := elf.find(name, at + 1, start + size)) >= 0:
        if (at - start) % SYMBOL.size == 0 and (symbol := SYMBOL.unpack_from(elf, at))[2] == 1:
            return int(symbol[1])
    raise ValueError("no such symbol")
