"""Record the files that a trial reads from outside the installed packages, for the cache's key."""

from __future__ import annotations

import importlib.util
import os
import site
import sys
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

PACKAGE = str(Path(__file__).resolve().parents[1])
SYSTEM = ("/proc", "/sys", "/dev", "/usr/lib", "/usr/lib64", "/lib", "/lib64", "/etc")
_loaded_by_server: set[str] = set()


def installed_folders() -> list[str]:
    named = [*map(sysconfig.get_path, ("stdlib", "platstdlib")), *site.getsitepackages()]
    return list(dict.fromkeys([*named, *map(os.path.realpath, named)]))


def note_loaded_code() -> None:
    """A source build of a compiler is loaded before any child can watch it being read."""
    files = [vars(module).get("__file__") for module in _modules()]
    with suppress(OSError):
        maps = Path("/proc/self/maps").read_text(errors="replace").splitlines()
        files += [line[line.index("/") :] for line in maps if "/" in line and ".so" in line]
    _loaded_by_server.update(_outside(filter(None, files), _ignored()))


def watch(scratch: Path) -> None:
    """Paths go to a file as they are met, so that the list outlives a crash."""
    ignored = (*_ignored(), f"{scratch}{os.sep}")
    listing = scratch / "reads"
    seen: set[str] = set()

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            path, writing = arguments[0], arguments[2] & (os.O_WRONLY | os.O_CREAT)
        elif event in ("os.listdir", "os.scandir"):
            # Every import lists its folder; a new neighbour changes nothing for this trial.
            path, writing = arguments[0], "importlib" in sys._getframe(1).f_code.co_filename
        elif event == "import" and arguments[1] is None:
            # A module that is not there today may be tomorrow, or may hide an installed one.
            folders = [] if "." in arguments[0] else list(_outside(sys.path, ignored))
            for name in (f"{arguments[0]}.py", f"{arguments[0]}/__init__.py"):
                for folder in folders:
                    hook("open", (os.path.join(folder, name), "r", os.O_RDONLY))
            return
        elif event in ("import", "ctypes.dlopen"):
            path, writing = arguments[event == "import"], False
        else:
            return
        if path is None or isinstance(path, int):
            return
        for file in _outside([os.fsdecode(path)], ignored):
            if file not in seen and not writing:
                with listing.open("ab") as stream:
                    stream.write(os.fsencode(file) + b"\0")
            if event == "open" or not writing:
                seen.add(file)

    sys.addaudithook(hook)


def recorded(scratch: Path) -> list[str]:
    listing = scratch / "reads"
    names = listing.read_bytes().split(b"\0")[:-1] if listing.exists() else []
    return sorted({*map(os.fsdecode, names), *_loaded_by_server})


def loaded_by_server() -> frozenset[str]:
    return frozenset(_loaded_by_server)


def _modules() -> list[Any]:
    return [module for module in list(sys.modules.values()) if hasattr(module, "__dict__")]


def _ignored() -> tuple[str, ...]:
    caches = filter(None, [os.environ.get("TORCHINDUCTOR_CACHE_DIR")])
    return tuple(folder + os.sep for folder in (*installed_folders(), *SYSTEM, *caches, PACKAGE))


def _outside(paths: Iterable[str], ignored: tuple[str, ...]) -> Iterable[str]:
    for path in map(os.path.abspath, paths):
        if (path + os.sep).startswith(ignored) or f"{os.sep}torchinductor_" in path:
            continue
        if "__pycache__" in path and path.endswith(".pyc"):
            with suppress(ValueError):
                path = importlib.util.source_from_cache(path)
        yield path
