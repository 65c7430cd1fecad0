"""Cut a fork off from its program, so that it can run the program's code again and do no harm."""

from __future__ import annotations

import ctypes
import fcntl
import gc
import mmap
import os
import random
import re
import select
import signal
import stat
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import torch

from orchestrator.worker.processes import private
from orchestrator.worker.recording import parcels
from orchestrator.worker.watching import seccomp
from orchestrator.worker.watching.seccomp import ALLOW, IF_ANY_BIT, IF_EQUAL, LOAD, RETURN

T = TypeVar("T")

LARGEST_SHARED_COPY = 2**26
LONGEST_RUN, LONGEST_SLEEP = 300, 1.0  # seconds
# By name: its number on x86-64 and on AArch64.
REFUSED = {
    **{
        name: seccomp.NUMBERS[name]
        for name in seccomp.NUMBERS
        if re.match(
            "creat|openat2|exec|rmdir|unlink|rename|(sym)?link|socket|shmget|io_uring", name
        )
    },
    "truncate": (76, 45),
    "mknod": (133, None),
    "mknodat": (259, 33),
    "flock": (73, 32),
    "chmod": (90, None),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "utimensat": (280, 88),
    "chown": (92, None),
    "fchownat": (260, 54),
    "setxattr": (188, 5),
    "kill": (62, 129),
    "shmat": (30, 196),
    "mq_open": (240, 180),
}
TRAP, PRETEND = 0x00030000, 0x00050000
WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
FLAGS_AT = {"open": 24, "openat": 32}
SHARED_MAPPING = re.compile(rb"(?m)^(\w+)-(\w+) rw.s ")
TOKENIZERS = "TOKENIZERS_PARALLELISM"
MOVE_TO_ADDRESS = 3  # MREMAP_MAYMOVE | MREMAP_FIXED
ACTS = "it writes a file, starts a program or uses the network"
ENDINGS: dict[int, str] = {
    signal.SIGSYS: ACTS,
    signal.SIGSEGV: "it writes to much shared memory, or eager crashes",
}

_libc = ctypes.CDLL(None, use_errno=True)
_offsets: dict[int, int] = {}  # of the files that the program is reading
_cut_off_at = 0.0


class CannotRunEager(Exception):
    pass


def is_available() -> bool:
    """A GPU's context does not survive a fork."""
    has_gpu = torch.cuda.is_initialized() or torch.xpu.is_initialized()
    return seccomp.IS_AVAILABLE and hasattr(os, "fork") and not has_gpu


def is_cut_off() -> bool:
    return bool(_cut_off_at)


def cut_off(keep: int = -1) -> None:
    """In a new fork, while the program waits: afterwards neither can change what the other sees."""
    global _cut_off_at
    _cut_off_at = time.time()
    gc.disable()  # a finalizer may delete one of the program's files
    sys.settrace(None)
    sys.setprofile(None)
    sys.dont_write_bytecode = True
    os.setsid()
    _replace_descriptors(keep)
    _unshare_memory()
    torch.set_num_threads(1)  # OpenMP's threads stayed behind


def run_apart(work: Callable[[], T]) -> T:
    """In a further fork, which leaves this one as it was and can touch nothing outside itself."""
    reading, writing = os.pipe()
    if (pid := fork()) == 0:
        try:
            os.close(reading)
            if not is_cut_off():
                cut_off(keep=writing)
            with open(writing, "wb") as stream:
                parcels.dump(_outcome(work), stream)
        finally:
            os._exit(0)
    os.close(writing)
    try:
        with open(reading, "rb") as stream:
            _wait_for_answer(pid, reading)
            answer = parcels.load(stream) if stream.peek(1) else None
    finally:
        with suppress(OSError):
            os.kill(pid, signal.SIGKILL)  # an exit status that is already set stays
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if answer is None:
        raise CannotRunEager(ENDINGS.get(status, f"eager ended with status {status}"))
    if isinstance(answer, CannotRunEager):
        raise answer
    return answer[0]


def fork() -> int:
    """The child gets no signal, so that no handler of the program ever runs twice."""
    state, mask = (
        random.getstate(),
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals()),
    )
    # Python and Hugging Face's tokenizers would each warn of the fork, in the program's output.
    filters: Any = warnings.filters
    filters.insert(0, quiet := ("ignore", None, DeprecationWarning, None, 0))
    if is_unset := TOKENIZERS not in os.environ:
        os.putenv(TOKENIZERS, "true")
    pid = -1
    try:
        pid = private.fork()
    finally:
        filters.remove(quiet)
        if pid == 0:
            random.setstate(state)  # which Python draws anew in a child
            os.putenv(TOKENIZERS, "false")
        else:
            if is_unset:
                os.unsetenv(TOKENIZERS)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return pid


def state_of(pid: int) -> str:
    """As `ps` has it. A process that is gone counts as a zombie."""
    try:
        return chr(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2][0])
    except (OSError, IndexError):
        return "Z"


def _outcome(work: Callable[[], T]) -> tuple[T] | CannotRunEager:
    try:
        _confine()
        return (work(),)
    except CannotRunEager as reason:
        return reason
    except BaseException as error:
        return CannotRunEager(f"{type(error).__name__}: {error!s:.200}")


def _wait_for_answer(pid: int, descriptor: int) -> None:
    """What a collective or a queue waits for never comes, since only one thread was forked."""
    started = awake = time.monotonic()
    waiting = select.poll()
    waiting.register(descriptor)
    while not waiting.poll(50):
        now = time.monotonic()
        awake = awake if state_of(pid) == "S" else now
        if now - awake > LONGEST_SLEEP:
            raise CannotRunEager("it waits for another thread or process, as a collective does")
        if now - started > LONGEST_RUN:
            raise CannotRunEager(f"eager takes over {LONGEST_RUN} s on one thread")


def _confine() -> None:
    for descriptor, offset in _offsets.items():
        os.lseek(descriptor, offset, os.SEEK_SET)
    # To end at once, with the signal as the status: an error could be caught, and a core is slow.
    for number in ENDINGS:
        _libc.signal(number, _libc._exit)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, ENDINGS)
    sys.addaudithook(_refuse_newer_files)
    seccomp.apply(_filter())


def _refuse_newer_files(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and isinstance(path := arguments[0], str | bytes | os.PathLike):
        is_data = os.path.isfile(path) and not os.fsdecode(path).startswith("/proc/")
        if is_data and os.path.getmtime(path) > _cut_off_at - 0.01:
            os._exit(signal.SIGSYS)


def _filter() -> list[seccomp.Step]:
    def numbered(*names: str) -> list[tuple[str, int]]:
        numbers = ((x, (seccomp.NUMBERS | REFUSED)[x][seccomp.COLUMN]) for x in names)
        return [(name, number) for name, number in numbers if number is not None]

    steps = [
        (LOAD, 0, 0, seccomp.ARCHITECTURE_AT),
        (IF_EQUAL, 1, 0, seccomp.ARCHITECTURE),
        (RETURN, 0, 0, TRAP),
        (LOAD, 0, 0, seccomp.NUMBER_AT),
    ]
    for _, number in numbered(*REFUSED):
        steps += [(IF_EQUAL, 0, 1, number), (RETURN, 0, 0, TRAP)]
    # Libraries make sure of their cache folders, and write nothing there.
    for _, number in numbered("mkdir", "mkdirat"):
        steps += [(IF_EQUAL, 0, 1, number), (RETURN, 0, 0, PRETEND)]
    for name, number in numbered(*FLAGS_AT):
        steps += [(IF_EQUAL, 0, 4, number), (LOAD, 0, 0, FLAGS_AT[name])]
        steps += [(IF_ANY_BIT, 0, 1, WRITING), (RETURN, 0, 0, TRAP), (RETURN, 0, 0, ALLOW)]
    return [*steps, (RETURN, 0, 0, ALLOW)]


def _replace_descriptors(keep: int) -> None:
    """What is written goes nowhere. A file can still be read, and a pipe or socket cannot."""
    descriptors = list(map(int, os.listdir("/proc/self/fd")))
    nowhere = os.open(os.devnull, os.O_WRONLY)
    for descriptor in (x for x in descriptors if x not in (nowhere, keep)):
        with suppress(OSError):
            is_file = stat.S_ISREG(os.fstat(descriptor).st_mode)
            access = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
            stand_in = nowhere
            if is_file and access != os.O_WRONLY and descriptor > 2:
                with suppress(OSError):
                    stand_in = os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY)
                    _offsets[descriptor] = os.lseek(descriptor, 0, os.SEEK_CUR)
            os.dup2(stand_in, descriptor)
            if stand_in != nowhere:
                os.close(stand_in)


def _unshare_memory() -> None:
    """A fork copies none of what is shared, such as a batch from a DataLoader's worker."""
    size_t, pointer = ctypes.c_size_t, ctypes.c_void_p
    _libc.mmap.restype = pointer
    for found in SHARED_MAPPING.finditer(Path("/proc/self/maps").read_bytes()):
        start, end = (int(x, 16) for x in found.groups())
        size, access = size_t(end - start), mmap.PROT_READ | mmap.PROT_WRITE
        if size.value > LARGEST_SHARED_COPY:
            failed = _libc.mprotect(pointer(start), size, mmap.PROT_READ)
        else:
            flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
            copy = pointer(_libc.mmap(None, size, access, flags, -1, size_t(0)))
            ctypes.memmove(copy, start, size.value)
            _libc.mremap.restype = ctypes.c_ssize_t
            failed = _libc.mremap(copy, size, size, MOVE_TO_ADDRESS, pointer(start)) == -1
        if failed:
            raise OSError(ctypes.get_errno(), "shared memory could not be made private")
