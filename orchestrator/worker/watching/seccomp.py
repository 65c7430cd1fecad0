"""Have Linux pause a process, and all that it starts, at chosen system calls (seccomp_unotify(2)).

Each call then goes on as it would have, unless a signal came while it was paused. Then it may fail
with EINTR, which a program such as dash does not expect of `stat`. So those calls are counted.
"""

from __future__ import annotations

import ctypes
import fcntl
import os
import platform
import re
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

# By name: its number on x86-64 and on AArch64.
NUMBERS: dict[str, tuple[int, int | None]] = {
    "open": (2, None),
    "creat": (85, None),
    "openat": (257, 56),
    "openat2": (437, 437),
    "stat": (4, None),
    "lstat": (6, None),
    "newfstatat": (262, 79),
    "statx": (332, 291),
    "access": (21, None),
    "faccessat": (269, 48),
    "faccessat2": (439, 439),
    "readlink": (89, None),
    "readlinkat": (267, 78),
    "getxattr": (191, 8),
    "chdir": (80, 49),
    "execve": (59, 221),
    "execveat": (322, 281),
    "mkdir": (83, None),
    "mkdirat": (258, 34),
    "rmdir": (84, None),
    "unlink": (87, None),
    "unlinkat": (263, 35),
    "rename": (82, None),
    "renameat": (264, 38),
    "renameat2": (316, 276),
    "link": (86, None),
    "linkat": (265, 37),
    "symlink": (88, None),
    "symlinkat": (266, 36),
    "socket": (41, 198),
    "connect": (42, 203),
    "accept": (43, 202),
    "accept4": (288, 242),
    "shmget": (29, 194),
    "chroot": (161, 51),
    "mount": (165, 40),
    "io_uring_setup": (425, 425),
}
# By machine: its column above, its AUDIT_ARCH, and the number of seccomp itself.
MACHINES = {"x86_64": (0, 0xC000003E, 317), "aarch64": (1, 0xC00000B7, 277)}
COLUMN, ARCHITECTURE, SECCOMP = MACHINES.get(platform.machine(), (0, 0, 0))
NAMES = {row[COLUMN]: name for name, row in NUMBERS.items() if row[COLUMN] is not None}
IS_AVAILABLE = sys.platform == "linux" and bool(SECCOMP)
FOREIGN = "the system calls of another architecture"
OLDEST_LINUX = (5, 5)  # the first that lets a paused call go on

PR_SET_NO_NEW_PRIVS, SET_MODE_FILTER = 38, 1
SPEC_ALLOW, NEW_LISTENER = 4, 8  # without the first, older kernels slow the processor down
RECEIVE, SEND, SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
CONTINUE = SYNC_WAKE_UP = 1
LOAD, IF_EQUAL, IF_ANY_BIT, RETURN = 0x20, 0x15, 0x45, 0x06
ALLOW, NOTIFY = 0x7FFF0000, 0x7FC00000
NUMBER_AT, ARCHITECTURE_AT, FOURTH_ARGUMENT_AT = 0, 4, 40
AT_EMPTY_PATH, PAGE = 0x1000, 4096
NOTIFICATION, RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")

# In classic BPF: an operation, the steps to skip if true and if false, and an operand.
Step = tuple[int, int, int, int]

_libc = ctypes.CDLL(None, use_errno=True)


class Call(NamedTuple):
    name: str
    pid: int
    arguments: list[int]


def install() -> int:
    """Returns the descriptor on which another process must answer this one's calls."""
    version = tuple(map(int, re.findall(r"\d+", platform.release())[:2]))
    if not IS_AVAILABLE or version < OLDEST_LINUX:
        raise OSError("that takes Linux 5.5 or later, on x86-64 or AArch64")
    return apply(_filter(), NEW_LISTENER)


def apply(steps: list[Step], flags: int = 0) -> int:
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    _libc.prctl(PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    answer = _libc.syscall(SECCOMP, SET_MODE_FILTER, SPEC_ALLOW | flags, program)
    if answer < 0:
        raise OSError(f"seccomp: {os.strerror(ctypes.get_errno())}")
    return int(answer)


class Listener:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.last: int | None = None
        self.lost = 0  # calls that a signal ended while they were paused
        self.buffer = ctypes.create_string_buffer(PAGE)
        self.local = (ctypes.c_size_t * 2)(ctypes.addressof(self.buffer), PAGE)
        self.remote = (ctypes.c_size_t * 2)()
        # Since Linux 6.6 the two processes can take turns on one core, which is much quicker.
        with suppress(OSError):
            fcntl.ioctl(descriptor, SET_FLAGS, SYNC_WAKE_UP)

    @contextmanager
    def paused_call(self) -> Iterator[Call | None]:
        """None if its process died meanwhile."""
        message = bytearray(NOTIFICATION.size)
        try:
            fcntl.ioctl(self.descriptor, RECEIVE, message)
        except (FileNotFoundError, InterruptedError):
            yield None
            return
        identity, pid, _, number, architecture, _, *arguments = NOTIFICATION.unpack(message)
        # The kernel numbers the calls, so a gap is one that was gone before its turn.
        self.lost += 0 if self.last is None else identity - self.last - 1
        self.last = identity
        try:
            yield Call(NAMES[number] if architecture == ARCHITECTURE else FOREIGN, pid, arguments)
        finally:
            try:
                fcntl.ioctl(self.descriptor, SEND, RESPONSE.pack(identity, 0, 0, CONTINUE))
            except FileNotFoundError:
                self.lost += 1

    def memory(self, pid: int, address: int, size: int) -> bytes:
        self.remote[:] = [address, size]
        one, none = ctypes.c_ulong(1), ctypes.c_ulong(0)
        if _libc.process_vm_readv(pid, self.local, one, self.remote, one, none) < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return ctypes.string_at(self.buffer, size)

    def text(self, pid: int, address: int) -> str:
        """Page by page, since the next one may not be mapped."""
        found, end = b"", b""
        while address and not end:
            size = min(256, PAGE - address % PAGE)
            part, end, _ = self.memory(pid, address, size).partition(b"\0")
            found, address = found + part, address + size
        return os.fsdecode(found)


def _filter() -> list[Step]:
    steps = [
        (LOAD, 0, 0, ARCHITECTURE_AT),
        (IF_EQUAL, 1, 0, ARCHITECTURE),
        (RETURN, 0, 0, NOTIFY),
        (LOAD, 0, 0, NUMBER_AT),
        # This is how the C library spells fstat, which names no path.
        (IF_EQUAL, 0, 4, NUMBERS["newfstatat"][COLUMN] or 0),
        (LOAD, 0, 0, FOURTH_ARGUMENT_AT),
        (IF_ANY_BIT, 0, 1, AT_EMPTY_PATH),
        (RETURN, 0, 0, ALLOW),
        (RETURN, 0, 0, NOTIFY),
    ]
    for number in NAMES:
        steps += [(IF_EQUAL, 0, 1, number or 0), (RETURN, 0, 0, NOTIFY)]
    return [*steps, (RETURN, 0, 0, ALLOW)]
