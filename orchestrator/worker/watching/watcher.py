"""Note every path that a child and its descendants touch, and all else that they reach for."""

from __future__ import annotations

import ctypes
import importlib.util
import os
import re
import select
import socket
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from orchestrator.model.observations import LOOKED, OPENED, Observation, status_of
from orchestrator.worker.watching import seccomp
from orchestrator.worker.watching.seccomp import Call, Listener

SWITCH = "REGRESS_WATCH"
AT_FDCWD, SOCKET_TYPE_BITS = -100, 0xF
# In these the path is the second argument, after the folder that it starts from.
FROM_FOLDER = {name for name in seccomp.NUMBERS if re.search("at2?$|statx", name)}
FROM_FOLDER -= {"stat", "lstat", "creat"}
BEYOND_SIGHT = {
    **dict.fromkeys(["accept", "accept4"], "it accepted a connection"),
    **dict.fromkeys(["symlink", "symlinkat"], "it made a symbolic link"),
    **{x: f"it used {x}" for x in ("shmget", "chroot", "mount", "io_uring_setup", seccomp.FOREIGN)},
}
THROUGH_PROCESS = re.compile(r"/(?:proc/[^/]+|dev)/(cwd|root|fd/\d+)(/.*)")
MACHINE = re.compile(
    r"/(proc|sys)(/|$)|/dev/(null|zero|full|u?random|tty|std\w+|ptmx|(fd|pts|char)/.*|nvidia.*)$"
    r"|(/var)?/run/nscd/"
)


class Watcher:
    """Make it before the fork. The child calls `submit`, and the parent `watching`."""

    def __init__(self, ignored: tuple[str, ...]) -> None:
        self.ignored = ignored
        self.seen: dict[str, Observation] = {}
        self.openings: Counter[str] = Counter()
        self.own: set[str] = set()  # files and folders whose whole content the child wrote
        self.unwatched: dict[str, None] = {}
        self.watched = self.has_interrupted = False
        self.parent_end, self.child_end = socket.socketpair()

    def submit(self) -> None:
        self.parent_end.close()
        with self.child_end:
            try:
                if os.environ.get(SWITCH) == "0":
                    raise OSError(f"{SWITCH} is 0")
                listener = seccomp.install()
            except OSError as error:
                self.child_end.send(str(error).encode())
                return
            socket.send_fds(self.child_end, [b"."], [listener])
            os.close(listener)

    @contextmanager
    def watching(self) -> Iterator[None]:
        self.child_end.close()
        with self.parent_end:
            reason, descriptors, _, _ = socket.recv_fds(self.parent_end, 1000, 1)
        if not descriptors:
            self._doubt(f"what a test reads cannot be watched here: {reason.decode()}")
            yield
            return
        stopped, stopper = os.pipe()
        thread = threading.Thread(target=self._serve, args=(descriptors[0], stopped))
        self.watched = True
        thread.start()
        try:
            yield
        finally:
            # The thread must be gone before the next fork.
            os.close(stopper)
            thread.join()

    def _serve(self, descriptor: int, stopped: int) -> None:
        listener, waiting = Listener(descriptor), select.poll()
        waiting.register(descriptor, select.POLLIN)
        waiting.register(stopped, select.POLLIN)
        try:
            while waiting.poll() == [(descriptor, select.POLLIN)]:
                try:
                    with listener.paused_call() as call:
                        if call:
                            self._note(call, listener)
                except (ProcessLookupError, FileNotFoundError):
                    pass  # the caller died, or named a descriptor that it does not have
                except Exception as error:
                    self._doubt(f"one of its system calls could not be read: {error!r}")
        finally:
            self.has_interrupted = listener.lost > 0
            os.close(descriptor)
            os.close(stopped)

    def _note(self, call: Call, listener: Listener) -> None:
        name, pid, arguments = call
        if name in BEYOND_SIGHT:
            self._doubt(BEYOND_SIGHT[name])
        elif name == "socket":
            # A datagram needs no connection.
            internet = arguments[0] in (socket.AF_INET, socket.AF_INET6)
            if internet and arguments[1] & SOCKET_TYPE_BITS != socket.SOCK_STREAM:
                self._doubt("it used the network")
        elif name == "connect":
            self._connecting(pid, listener.memory(pid, arguments[1], min(arguments[2], 110)))
        else:
            folder, address, *rest = arguments if name in FROM_FOLDER else [AT_FDCWD, *arguments]
            if not (text := listener.text(pid, address)):
                return
            path = _absolute(pid, folder, text)
            if name.startswith(("rename", "link")):
                folder, address = rest[:2] if name in FROM_FOLDER else (AT_FDCWD, rest[0])
                target = _absolute(pid, folder, listener.text(pid, address))
                if name.startswith("rename"):
                    self._replacing(target)
                elif not self._is_ignored(target):
                    self._observe(target, LOOKED)
            if not self._is_ignored(path):
                self._touching(name, path, rest)

    def _touching(self, name: str, path: str, rest: list[int]) -> None:
        if name in ("open", "openat"):
            self._opening(path, flags=rest[0], mode=rest[1])
        elif name == "creat":
            self._replacing(path)
        elif name.startswith("mkdir") and rest[0] & 0o777 == 0o700 and not os.path.lexists(path):
            self._replacing(path)  # mkdtemp
        elif name.startswith("execve"):
            self._observe(path, OPENED)
            # The kernel opens a script's interpreter by itself.
            with suppress(OSError), open(path, "rb", opener=_without_waiting) as program:
                if script := re.match(rb"#!\s*(/\S+)", program.read(256) or b""):
                    self._observe(os.fsdecode(script[1]), OPENED)
        else:
            self._observe(path, OPENED if name == "openat2" else LOOKED)

    def _opening(self, path: str, flags: int, mode: int) -> None:
        is_temporary = flags & os.O_EXCL and mode & 0o777 == 0o600 and not os.path.lexists(path)
        is_plain = not status_of(path, LOOKED).startswith("special")
        if flags & os.O_TMPFILE == os.O_TMPFILE:
            self._observe(path, LOOKED)
        elif is_temporary or (is_plain and flags & os.O_TRUNC and not flags & os.O_EXCL):
            self._replacing(path)
        elif is_plain and flags & os.O_WRONLY and flags & os.O_APPEND:
            self._observe(os.path.dirname(path), LOOKED)
        elif is_plain:
            self._observe(path, OPENED)
        else:
            self._doubt(f"it opened {path}, which is a device or a pipe")

    def _connecting(self, pid: int, address: bytes) -> None:
        if int.from_bytes(address[:2], sys.byteorder) != socket.AF_UNIX:
            self._doubt("it used the network")
            return
        name = os.fsdecode(address[2:].partition(b"\0")[0])
        path = _absolute(pid, AT_FDCWD, name)
        if not name or (os.path.exists(path) and not MACHINE.match(path)):
            self._doubt(f"it connected to the socket {name or 'of another process'}")
        elif not self._is_ignored(path):
            self._observe(path, LOOKED)

    def _replacing(self, path: str) -> None:
        if not self._is_ignored(path):
            self._observe(os.path.dirname(path), LOOKED)
            self.own.add(path)

    def _observe(self, path: str, how: str) -> None:
        if "/__pycache__/" in path and ".pyc" in path:
            try:
                path = importlib.util.source_from_cache(path)
            except ValueError:
                return
        if self._is_own(path):
            return
        if how == OPENED:
            self.openings[path] += 1
        before = self.seen.get(path)
        if before is None or (how != before.how == LOOKED and before.status.startswith("folder")):
            self.seen[path] = Observation(how, status_of(path, how), path)
        elif how == OPENED:
            self.seen[path] = before._replace(how=how)

    def _is_own(self, path: str) -> bool:
        if "/.." in path:
            path = os.path.normpath(path)
        while path and path not in self.own:
            path = path.rpartition("/")[0]
        return bool(path)

    def _is_ignored(self, path: str) -> bool:
        if "/.." in path:
            path = os.path.normpath(path)
        return f"{path}/".startswith(self.ignored) or bool(MACHINE.match(path))

    def _doubt(self, reason: str) -> None:
        self.unwatched[reason] = None


def _absolute(pid: int, folder: int, path: str) -> str:
    """`..` stays, since the folder before it may be a link."""
    if not path.startswith("/"):
        descriptor = ctypes.c_int(folder).value
        start = "cwd" if descriptor == AT_FDCWD else f"fd/{descriptor}"
        path = f"{os.readlink(f'/proc/{pid}/{start}')}/{path}"
    elif through := THROUGH_PROCESS.fullmatch(path):
        path = os.readlink(f"/proc/{pid}/{through[1]}") + through[2]
    if "//" in path or "/." in path or path.endswith("/"):
        path = "/" + "/".join(part for part in path.split("/") if part not in ("", "."))
    return path


def _without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK)
