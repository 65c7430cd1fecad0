"""What a trial read from outside the installed packages, for the cache and for bundles.

The watcher sees it all from outside. This adds what only the trial's own interpreter knows.
"""

from __future__ import annotations

import getpass
import importlib.machinery
import importlib.util
import os
import site
import sys
import sysconfig
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from orchestrator.model.observations import LOOKED, OPENED, Observation, status_of
from orchestrator.worker.watching.watcher import Watcher

PACKAGE = str(Path(__file__).resolve().parents[2])
SYSTEM_LIBRARIES = ("/usr/lib/", "/usr/lib64/", "/lib/", "/lib64/")
OPENED_BY_PYTHON, LISTED_BY_IMPORTS = "reads", "listings"
_loaded_by_server: dict[str, Observation] = {}


def installed_folders() -> list[str]:
    named = [*map(sysconfig.get_path, ("stdlib", "platstdlib")), *site.getsitepackages()]
    return list(dict.fromkeys([*named, *map(os.path.realpath, named)]))


def note_loaded_code() -> None:
    """A source build of a compiler is loaded before any child can be seen to read it."""
    modules = [module for module in list(sys.modules.values()) if hasattr(module, "__dict__")]
    files = [vars(module).get("__file__") for module in modules]
    with suppress(OSError):
        maps = Path("/proc/self/maps").read_text(errors="replace").splitlines()
        files += [line[line.index("/") :] for line in maps if "/" in line and ".so" in line]
    for path in _outside(filter(None, files), _ignored()):
        _loaded_by_server[path] = Observation(LOOKED, status_of(path, LOOKED), path)


def watcher_for(scratch: Path) -> Watcher:
    return Watcher((*_ignored(), f"{scratch}/", f"{os.path.realpath(scratch)}/"))


def watch(scratch: Path) -> None:
    """Paths go to files as they are met, so that the lists outlive a crash."""
    ignored = (*_ignored(), f"{scratch}/", *SYSTEM_LIBRARIES)
    seen: set[str] = set()

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int):
            for path in set(_outside([os.fsdecode(arguments[0])], ignored)) - seen:
                seen.add(path)
                if not arguments[2] & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
                    _append(scratch / OPENED_BY_PYTHON, path)
        elif event == "subprocess.Popen":
            # What a program reads is not seen from here, but its command line names its code.
            named = [x for x in arguments[1] if isinstance(x, str | Path) and os.path.isfile(x)]
            for path in _outside(map(str, named), ignored):
                _append(scratch / OPENED_BY_PYTHON, path)
        elif event == "os.listdir" and _is_looking_for_modules(sys._getframe(1)):
            _append(scratch / LISTED_BY_IMPORTS, os.path.abspath(arguments[0]))

    sys.addaudithook(hook)
    sys.meta_path.insert(0, _ModuleProbe(ignored))


def recorded(scratch: Path, watcher: Watcher | None = None) -> list[str]:
    """Encoded observations. Without a watcher they serve a bundle, but never the cache."""
    if watcher and watcher.watched:
        seen = dict(watcher.seen)
        for folder, times in Counter(_appended(scratch / LISTED_BY_IMPORTS)).items():
            if 0 < watcher.openings[folder] <= times:
                seen[folder] = Observation(LOOKED, status_of(folder, LOOKED), folder)
    else:
        seen = {x: Observation(OPENED, "unknown", x) for x in _appended(scratch / OPENED_BY_PYTHON)}
    return [found.encode() for _, found in sorted((seen | _loaded_by_server).items())]


class _ModuleProbe:
    """An import lists whole folders, yet only a module of its own name can matter to it.

    So those listings are discounted, and the watcher is shown each place where it could lie.
    """

    def __init__(self, ignored: tuple[str, ...]) -> None:
        self.ignored = ignored

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> None:
        folders = [folder for folder in path or sys.path if isinstance(folder, str)]
        for folder in _outside(folders, self.ignored):
            for suffix in ("", *importlib.machinery.all_suffixes()):
                os.access(os.path.join(folder, name.rpartition(".")[2] + suffix), os.F_OK)


def _is_looking_for_modules(frame: Any) -> bool:
    code = frame.f_code
    return code.co_name in ("_fill_cache", "children") and "importlib" in code.co_filename


def _append(listing: Path, path: str) -> None:
    with listing.open("ab") as stream:
        stream.write(os.fsencode(path) + b"\0")


def _appended(listing: Path) -> list[str]:
    return os.fsdecode(listing.read_bytes()).split("\0")[:-1] if listing.exists() else []


@cache
def _ignored() -> tuple[str, ...]:
    """The environment's fingerprint stands for these, and Inductor checks its own files."""
    headers = Path(tempfile.gettempdir(), f"torchinductor_{getpass.getuser()}/precompiled_headers")
    folders = [PACKAGE, str(headers), os.environ.get("TORCHINDUCTOR_CACHE_DIR") or PACKAGE]
    folders += [*map(os.path.realpath, folders), *installed_folders()]
    return tuple({f"{folder}/" for folder in folders})


def _outside(paths: Iterable[str], ignored: tuple[str, ...]) -> Iterator[str]:
    for path in map(os.path.abspath, paths):
        if not f"{path}/".startswith(ignored):
            with suppress(ValueError):
                path = importlib.util.source_from_cache(path) if path.endswith(".pyc") else path
            yield path
