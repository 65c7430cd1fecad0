"""The project's own files that a bundle carries, so that its script needs nothing else."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Collection, Iterable
from functools import cached_property
from pathlib import Path

from orchestrator import diagnostics
from orchestrator.worker import portable
from orchestrator.worker.scripts.layout import LOCAL
from orchestrator.worker.watching import reads

MOST_BYTES_FOR_CODE, MOST_BYTES_FOR_CASE = 4 * 2**20, 128 * 2**20
NEVER_OWN = {"torch", "orchestrator", *sys.stdlib_module_names}  # even if built from source


class ProjectFiles:
    """`files` are the failing test's `reads`. Each keeps the path by which it imports."""

    def __init__(self, root: Path, case: Path, files: Iterable[str]) -> None:
        self.root, self.case = root, Path(os.path.abspath(case))
        self.homes = homes = {root, self.case.parent, *map(Path, _import_roots())}
        own = reads.opened_files(files) | {str(self.case)}
        self.places: dict[Path, Path] = {}
        self.folders: dict[Path, None] = {Path(): None}
        for file in sorted(filter(Path.is_file, map(Path, own))):
            holders = sorted(home for home in homes if file.is_relative_to(home))
            base = root if root in holders else holders[-1] if holders else None
            # A hidden file, such as .env, is more often a secret than a need.
            is_tool = file.is_relative_to(Path(sys.prefix, "bin"))
            if (
                base
                and not is_tool
                and not any(part[0] == "." for part in file.relative_to(base).parts)
            ):
                self.places[file] = file.relative_to(base)
                inner = [home for home in holders if home.is_relative_to(base)]
                self.folders |= dict.fromkeys(home.relative_to(base) for home in inner)
        self.places.setdefault(self.case, Path(self.case.name))

    @property
    def case_path(self) -> str:
        return self.path_in_bundle(self.case)

    @property
    def data(self) -> dict[Path, Path]:
        return {file: x for file, x in self.places.items() if file.suffix not in (".py", ".pyc")}

    def path_in_bundle(self, file: Path) -> str:
        return (LOCAL / self.places[file]).as_posix()

    def shown(self, file: Path) -> str:
        return self.places[file].as_posix()

    def has_module(self, name: str) -> bool:
        return bool(self.files_of(name))

    def module_file(self, name: str) -> Path | None:
        """None for a package that is only a folder."""
        endings = [
            (*name.split("."), "__init__.py"),
            tuple(f"{name.replace('.', '/')}.py".split("/")),
        ]
        return next(
            (x for x in self.files_of(name) for end in endings if x.parts[-len(end) :] == end), None
        )

    def files_of(self, name: str) -> list[Path]:
        """Those of a module or package that the test imported."""
        if name.partition(".")[0] in NEVER_OWN:
            return []
        sources = [x for x in self.places if x.suffix == ".py" and x != self.case]
        for home in self._import_folders:
            stem = home.joinpath(*name.split("."))
            if found := [x for x in sources if x.with_suffix("") == stem or stem in x.parents]:
                return found
        return []

    @cached_property
    def _import_folders(self) -> list[Path]:
        """Last come those that the case may have put on sys.path itself."""
        loose = {x.parent for x in self.places if not x.with_name("__init__.py").exists()}
        above = {x.parents[1] for x in self.places if x.name == "__init__.py"}
        tops = {x for x in above if not (x / "__init__.py").exists()}
        return [self.root, *sorted(self.homes), *sorted(loose | tops)]

    def search_path(self, project: bool) -> list[str]:
        folders = self.folders if project else [Path()]
        return [(LOCAL / folder).as_posix() for folder in folders]

    def modules(self) -> set[str]:
        places = [(place, folder) for place in self.places.values() for folder in self.folders]
        inside = [place.relative_to(x) for place, x in places if place.is_relative_to(x)]
        return {place.parts[0].removesuffix(".py") for place in inside}

    def pack(self, folder: Path, modules: Collection[str], project: bool, whole: bool) -> list[str]:
        """Returns the files that were too large to take."""
        room = MOST_BYTES_FOR_CASE if whole else MOST_BYTES_FOR_CODE
        wanted = self.places if project or whole else [self.case]
        left_out, uses_diagnostics = [], False
        for file in sorted(wanted, key=lambda file: (file.suffix != ".py", file.stat().st_size)):
            if (room := room - file.stat().st_size) < 0:
                left_out.append(str(self.places[file]))
                continue
            _copy(file, folder / LOCAL / self.places[file])
            uses_diagnostics |= file.suffix == ".py" and b"orchestrator" in file.read_bytes()
        for name in modules:
            _copy(Path(portable.__file__).with_name(f"{name}.py"), folder / LOCAL / f"{name}.py")
        for name in ("__init__.py", "diagnostics.py") if uses_diagnostics else ():
            _copy(
                Path(diagnostics.__file__).with_name(name), folder / LOCAL / "orchestrator" / name
            )
        return left_out


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)


def _import_roots() -> set[str]:
    """An editable install need not be on sys.path."""
    tops = [
        vars(x).get("__file__") for name, x in list(sys.modules.items()) if "." not in name and x
    ]
    packages = (file for file in tops if file and file.endswith("__init__.py"))
    roots = {*map(os.path.abspath, sys.path), *(str(Path(file).parents[1]) for file in packages)}
    return {root for root in roots if not root.startswith(tuple(reads.installed_folders()))}
