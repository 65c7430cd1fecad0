"""The project's own files that a bundle carries, so that its script needs nothing else."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Collection, Iterable
from functools import cached_property
from pathlib import Path

from orchestrator import diagnostics
from orchestrator.model.privacy import is_code, opened_files
from orchestrator.worker import portable
from orchestrator.worker.scripts import references
from orchestrator.worker.scripts.layout import LOCAL
from orchestrator.worker.watching import reads

MOST_BYTES_FOR_CODE, MOST_BYTES_FOR_CASE = 4 * 2**20, 128 * 2**20
NEVER_OWN = {"torch", "orchestrator", *sys.stdlib_module_names}  # even if built from source


class ProjectFiles:
    """Each file keeps the path by which it imports.

    `test_reads` are the failing test's `reads`, and `case_reads` the paths that its case opens
    by itself. What only the test read is therefore the compiler's.
    """

    def __init__(
        self, root: Path, case: Path, test_reads: Iterable[str], case_reads: Iterable[str] = ()
    ) -> None:
        self.root, self.case = root, Path(os.path.abspath(case))
        self.homes = {root, self.case.parent, *map(Path, _import_roots())}
        self.places: dict[Path, Path] = {}
        self.folders: dict[Path, None] = {Path(): None}
        self.left_out: dict[str, None] = {}  # as too large
        self.needs: dict[Path, set[Path]] = {}
        read_by_case = {self.case, *map(Path, case_reads)}
        for file in sorted(read_by_case | set(map(Path, opened_files(test_reads)))):
            self._admit(file)
        self.places.setdefault(self.case, Path(self.case.name))
        self.read, self.read_by_case = set(self.places), read_by_case & self.places.keys()

    @property
    def case_path(self) -> str:
        return self.path_in_bundle(self.case)

    @cached_property
    def data(self) -> set[Path]:
        return {file for file in self.read if not is_code(file)}

    @cached_property
    def of_case(self) -> set[Path]:
        return self._closure(self.read_by_case)

    def of_compiler(self, modules: Iterable[str]) -> set[Path]:
        """`modules` are the script's imports. The compiler may import more by computed names."""
        return self.of_modules(modules) | self._closure(self.read - self.of_case)

    def of_modules(self, modules: Iterable[str]) -> set[Path]:
        return self._closure(file for name in modules for file in self._imported_as(name))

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
        sources = [x for x in sorted(self.read) if x.suffix == ".py" and x != self.case]
        for home in self._import_folders:
            stem = home.joinpath(*name.split("."))
            if found := [x for x in sources if x.with_suffix("") == stem or stem in x.parents]:
                return found
        return []

    @cached_property
    def _import_folders(self) -> list[Path]:
        """Last come those that the case may have put on sys.path itself."""
        loose = {x.parent for x in self.read if not x.with_name("__init__.py").exists()}
        above = {x.parents[1] for x in self.read if x.name == "__init__.py"}
        tops = {x for x in above if not (x / "__init__.py").exists()}
        return [self.root, *sorted(self.homes), *sorted(loose | tops)]

    def search_path(self, project: bool) -> list[str]:
        folders = self.folders if project else [Path()]
        return [(LOCAL / folder).as_posix() for folder in folders]

    def modules(self) -> set[str]:
        places = [(place, folder) for place in self.places.values() for folder in self.folders]
        inside = [place.relative_to(x) for place, x in places if place.is_relative_to(x)]
        return {place.parts[0].removesuffix(".py") for place in inside}

    def pack(self, folder: Path, files: Collection[Path], modules: Collection[str]) -> list[str]:
        """Copies the files, and these modules of `portable`. Returns the copies that are data."""
        is_whole = self.case in files or not self.data.isdisjoint(files)
        room = MOST_BYTES_FOR_CASE if is_whole else MOST_BYTES_FOR_CODE
        private, uses_diagnostics = [], False
        for file in sorted(files, key=lambda file: (file.suffix != ".py", file.stat().st_size)):
            if (room := room - file.stat().st_size) < 0:
                self.left_out[self.shown(file)] = None
                continue
            _copy(file, folder / self.path_in_bundle(file))
            if file in self.data:
                private.append(self.path_in_bundle(file))
            uses_diagnostics |= file.suffix == ".py" and b"orchestrator" in file.read_bytes()
        for name in modules:
            _copy(Path(portable.__file__).with_name(f"{name}.py"), folder / LOCAL / f"{name}.py")
        if uses_diagnostics:
            pack_diagnostics(folder)
        return private

    def _admit(self, file: Path) -> bool:
        """Gives the file its place in a bundle, if it is one of the project's."""
        holders = sorted(home for home in self.homes if file.is_relative_to(home))
        if not (holders and os.path.isfile(file)) or file.is_relative_to(Path(sys.prefix, "bin")):
            return False
        base = self.root if self.root in holders else holders[-1]
        # A hidden file, such as .env, is more often a secret than a need.
        if any(part[0] == "." for part in file.relative_to(base).parts):
            return False
        self.places[file] = file.relative_to(base)
        inner = [home for home in holders if home.is_relative_to(base)]
        self.folders |= dict.fromkeys(home.relative_to(base) for home in inner)
        return True

    def _closure(self, files: Iterable[Path]) -> set[Path]:
        found = list(dict.fromkeys(files))
        for file in found:
            found += self._needed_by(file) - set(found)
        return set(found)

    def _needed_by(self, file: Path) -> set[Path]:
        """By its text, since what a shell script or a C compiler reads is not always watched."""
        if file in self.data:
            return set()
        if file not in self.needs:
            named = references.in_file(file)
            imported = [x for name in named.modules for x in self._imported_as(name, file.parent)]
            paths = [
                *named.relative,
                *(x / path for x in (file.parent, self.root) for path in named.paths),
            ]
            near = [Path(os.path.normpath(path)) for path in paths]
            code = [x for x in near if os.path.isfile(x) and is_code(x) and self._admit(x)]
            # The case may read the same data, and it is still the compiler's need.
            names = {os.path.basename(path) for path in named.paths}
            data = [x for x in self.data if x.name in names]
            self.needs[file] = {*imported, *code, *data} - {self.case}
        return self.needs[file]

    def _imported_as(self, name: str, beside: Path | None = None) -> list[Path]:
        """The module and its packages. A helper script's neighbours may never have been seen."""
        if name.partition(".")[0] in NEVER_OWN:
            return []
        unseen = [self.root, beside] if beside else [self.root]
        return [
            file
            for home in dict.fromkeys([*self._import_folders, *unseen])
            for file in references.module_files(home, name)
            if file != self.case and (file in self.read or (home in unseen and self._admit(file)))
        ]


def pack_diagnostics(folder: Path) -> None:
    """The one module of regress that a user's code may import."""
    for name in ("__init__.py", "diagnostics.py"):
        _copy(Path(diagnostics.__file__).with_name(name), folder / LOCAL / "orchestrator" / name)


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
