"""Time a model's calls and its compiling, on a machine that has other things to do."""

from __future__ import annotations

import copy
import ctypes
import gc
import math
import os
import random
import resource
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

BLOCK_SECONDS = 0.002
SLOWEST_SHARE = 8  # one block in so many is put down to the machine
KERNEL_CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
PLAIN = (torch.Tensor, bool, int, float, str, type(None))


def waited() -> float:
    """How long this thread has stood in line for a core. Only Linux tells."""
    with suppress(OSError), open("/proc/thread-self/schedstat", "rb", buffering=0) as counts:
        return int(counts.read(100).split()[1]) / 1e9
    return 0.0


def clock() -> float:
    """The wall clock, stopped while other processes keep this thread from running."""
    while True:
        before, now = waited(), time.perf_counter()
        if waited() == before:
            return now - before


def keep_freed_memory() -> None:
    """Or else what a process happened to allocate before decides how many pages a call faults."""
    with suppress(AttributeError, OSError):  # only glibc can
        ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 2**30)
        ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 2**25)


def stay_on_core(number: int) -> None:
    """Cores differ in speed by what their siblings do, so rivals must meet on the same one."""
    with suppress(AttributeError):  # only Linux can
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, {cores[number % len(cores)]})


class Passes:
    """All of a case's calls, again and again, each time from the state that the model has now."""

    def __init__(
        self, function: Any, model: Any, get_calls: Callable[[], Any], backward: bool = False
    ) -> None:
        self.function, self.get_calls, self.backward = function, get_calls, backward
        self.attributes = [(x, _copied(vars(x))) for x in model.modules()]
        loose = [y for _, x in self.attributes for y in x.values() if torch.is_tensor(y)]
        self.tensors = [(x, x.detach().clone()) for x in (*model.buffers(), *loose)]
        self.calls, self.has_state, self.count = list(get_calls()), True, 0
        self.chance = random.Random()

    def run(self) -> None:
        for call in self.calls:
            if hasattr(call, "on"):
                output = call.on(self.function)
            else:
                output = self.function(**call) if isinstance(call, dict) else self.function(*call)
            if self.backward:
                found = [x for x in tree_leaves(output) if getattr(x, "requires_grad", False)]
                torch.autograd.backward(found, list(map(torch.ones_like, found)))
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()

    def restore(self) -> None:
        for module, attributes in self.attributes:
            vars(module).update(_copied(attributes))
        for tensor, before in self.tensors:
            if not _same(tensor, before):
                tensor.detach().copy_(before)
        self.calls = list(self.get_calls())

    def calibrate(self) -> None:
        """After a first pass. Learns how many make a block, and whether one changes anything."""
        keep_freed_memory()
        gc.freeze()
        seconds = self._one_pass()
        given, fresh = tree_leaves(self.calls), tree_leaves(list(self.get_calls()))
        pairs = [*self.tensors, *zip(given, fresh, strict=False)]
        for module, before in self.attributes:
            now = tree_leaves([vars(module).get(name) for name in before])
            pairs += zip(now, tree_leaves(list(before.values())), strict=False)
            pairs.append((len(now), len(tree_leaves(list(before.values())))))
        self.has_state = len(given) != len(fresh) or not all(_same(*pair) for pair in pairs)
        if seconds < 10 * BLOCK_SECONDS:
            seconds = min(self._one_pass() for _ in range(3))
        self.count = 1 if self.has_state else math.ceil(BLOCK_SECONDS / seconds)

    def block(self) -> float:
        """The seconds of one pass."""
        if self.has_state:
            return self._one_pass()
        if self.count == 1:
            return self._timed(1)
        self.run()  # the other side has just had the processor's caches
        # In blocks of one length, a cost that comes every few calls could always fall on that run.
        return self._timed(self.count + self.chance.randrange(2))

    def _one_pass(self) -> float:
        self.restore()
        return self._timed(1)

    def _timed(self, count: int) -> float:
        started = clock()
        for _ in range(count):
            self.run()
        return max(clock() - started, 1e-7) / count


def take_turns(sides: Sequence[Callable[[], float]], seconds: float) -> list[float]:
    """The time of each side, from blocks in alternation, so that all meet the same machine."""
    blocks: list[list[float]] = [[] for _ in sides]
    started = time.monotonic()
    for turn in range(10**6):
        for index in range(turn, turn + len(sides)):
            blocks[index % len(sides)].append(sides[index % len(sides)]())
        spent = time.monotonic() - started
        if spent > seconds and (turn + 1 >= SLOWEST_SHARE or spent > seconds + 1):
            break
    kept = len(blocks[0]) - len(blocks[0]) // SLOWEST_SHARE
    return [sum(sorted(times)[:kept]) / kept for times in blocks]


class CompileWatch:
    """Starts at once, with no kernel that an earlier compile has left."""

    def __init__(self, folder: str | None = None) -> None:
        self.cache = tempfile.TemporaryDirectory(dir=folder)
        os.environ.update(dict.fromkeys(KERNEL_CACHES, self.cache.name))
        self.work = fixed_work()
        self.started = _spent()

    def stop(self, passes: Passes) -> tuple[float, float]:
        """The seconds since then, and those of the fixed work.

        Some compile in their first pass, so that must be over. What any pass takes is left out.
        """
        passed, waits, own, tools = (a - b for a, b in zip(_spent(), self.started, strict=True))
        # Nothing tells how long a C++ compiler stood in line. It was the same line, though.
        seconds = passed - min(tools * waits / max(own, 1e-3), max(0.0, passed - own - tools))
        return max(seconds - passes.block(), seconds / 100), (self.work + fixed_work()) / 2


def fixed_work() -> float:
    """The yardstick of compile time: plain Python that no change to a compiler can touch."""
    tree = {str(n): [list(range(8)), {"n": n}] for n in range(50)}
    gc.freeze()  # or a collection would take as long as the process is large
    started = clock()
    for _ in range(100):
        copy.deepcopy(tree)
    return clock() - started


def assert_speed(compiled: Passes, yardstick: Passes, at_most: float) -> None:
    for side in (compiled, yardstick):
        side.restore()
        side.run()
        side.calibrate()
    mine, theirs = take_turns([compiled.block, yardstick.block], seconds=2)
    print(f"compiled: {mine * 1e3:.3f} ms, eager: {theirs * 1e3:.3f} ms")
    assert mine <= at_most * theirs, f"check latency: {mine / theirs:.3g} times eager's"


def assert_compile_time(watch: CompileWatch, passes: Passes, at_most: float) -> None:
    passes.run()
    mine, work = watch.stop(passes)
    print(f"compiling: {mine:.3f} s, fixed work: {work:.3f} s")
    assert mine <= at_most * work, f"check compile time: {mine / work:.3g} times the fixed work"


def _spent() -> tuple[float, float, float, float]:
    tools = resource.getrusage(resource.RUSAGE_CHILDREN)
    return clock(), waited(), time.thread_time(), tools.ru_utime + tools.ru_stime


def _copied(attributes: dict[str, Any]) -> dict[str, Any]:
    """What a call may set or add to: numbers, tensors and lists."""
    kept = {k: v for k, v in attributes.items() if isinstance(v, (*PLAIN, list, tuple))}
    return {k: copy.copy(v) if type(v) is list else v for k, v in kept.items()}


def _same(one: Any, other: Any) -> bool:
    if one is other:
        return True
    if torch.is_tensor(one) and torch.is_tensor(other):
        with suppress(RuntimeError):
            return torch.equal(one, other)
        return False
    return type(one) is type(other) and isinstance(one, PLAIN) and bool(one == other)
