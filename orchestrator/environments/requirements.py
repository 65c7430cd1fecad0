"""All that an install could read: requirement files, local projects and installers' settings."""

from __future__ import annotations

import configparser
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from orchestrator.files.digests import Digests, Files, without_tools
from orchestrator.model.bug_ids import digest
from orchestrator.spec import tables

OPTION = re.compile(r"(--[\w-]+|-[a-z])[= ]*(.*)", re.DOTALL)
# The installers' options, by what their value names.
REQUIREMENT_FILES = {"-r", "--requirement", "--requirements"}
CONSTRAINT_FILES = {"-c", "-b", "--constraint", "--constraints", "--override", "--overrides"}
CONSTRAINT_FILES |= {"--build-constraint", "--build-constraints"}
INDEXES = {"-f", "--find-links", "-i", "--index-url", "--extra-index-url", "--index"}
INDEXES |= {"--default-index", "--config-file"}
EDITABLE = {"-e", "--editable"}
ARCHIVES = (".whl", ".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
# As an option, a variable or a key of uv's settings.
NAMES_SOURCE = re.compile(
    r"^-[if]|\b(index|find-links|torch-backend|config-file|sources)\b", re.IGNORECASE
)
# torch==2.13.0+cu126, torch @ URL, or a wheel's own address.
NAMES_TORCH_BUILD = re.compile(
    r"(?<![\w-])torch\w*\s*(@|===|==\s*[\w.*]+\+)|\btorch-\d\S*\.whl", re.IGNORECASE
)

AFFECTS_INSTALL = re.compile(
    r"(PIP|UV|CMAKE|SKBUILD|SETUPTOOLS)_.*|CC|CXX|(C|CXX|CPP|LD|RUST)FLAGS|CUDA_HOME"
    r"|TORCH_CUDA_ARCH_LIST"
)
AFFECTS_NOTHING = re.compile(
    r".*(CACHE(_DIR)?|TIMEOUT|RETRIES|PROGRESS(_BAR)?|QUIET|VERBOSE|COLOR|VERSION_CHECK|PASSWORD"
    r"|USERNAME|TOKEN|PARALLEL_LEVEL|RECURSION_DEPTH)"
)
CREDENTIALS = re.compile(r"(?<=://)[^/\s@]+@")

METADATA = ("pyproject.toml", "setup.py", "setup.cfg")
BUILD_INPUT = re.compile(
    r".*\.(c|cc|cpp|cxx|cu|cuh|h|hh|hpp|hxx|inc|inl|s|asm|m|mm|f|f90|pyx|pxd|pxi|i|rs|go|zig|td"
    r"|proto|fbs|cmake|in|mk|bzl|bazel|ld)"
    r"|CMakeLists\.txt|Makefile|meson[._].*|Cargo\..*|(hatch_|pdm_)?build\.py|_*version.*",
    re.IGNORECASE,
)
BUILD_OUTPUT = (".so", ".o", ".a", ".dylib", ".pyc")


@dataclass(frozen=True)
class LocalPackage:
    arguments: tuple[str, ...]  # those that install it
    path: Path
    editable: bool


class InstallInputs:
    """A change in `recipe` calls for a new environment, and one in a package for a reinstall."""

    def __init__(
        self, root: Path, spec: tables.Environment, variables: Mapping[str, str], digests: Digests
    ) -> None:
        self.root, self.variables, self.digests = root, variables, digests
        self.recipe: list[object] = []
        self.packages: list[LocalPackage] = []
        self.paths: list[Path] = []  # every file and folder that is named
        self.visited: set[tuple[Path, bool]] = set()
        self.chooses_torch = False  # it names an index or a build of torch, which then must win
        for entry in (*spec.requires, *_joined(spec.install_args)):
            self._entry(entry, root, installs=True)
        own_options = set(map(_as_option, spec.variables))
        for option, value in self._settings(spec.installer):
            self.chooses_torch |= _chooses_torch(option, value, option in own_options)
            self.recipe.append((option, CREDENTIALS.sub("", value)))
            for word in value.split():
                self._option(option, word, root, installs=True)

    def digest_of(self, package: LocalPackage) -> str:
        """Python files of an editable install are read when they run, and need no install."""
        top = str(package.path)
        words = _words_in_metadata(package.path)

        def keep(folder: str, entries: Files) -> Files:
            entries = without_tools(folder, entries)
            entries = [x for x in entries if folder != top or x.name not in ("build", "dist")]
            if not package.editable:
                return entries
            packages.extend(x.path for x in entries if x.name == "__init__.py")
            return [x for x in entries if os.path.isdir(x) or _is_build_input(x.name, words)]

        packages: list[str] = []  # the install may have listed them
        return digest([self.digests.of_tree(top, keep), packages])

    def _entry(self, entry: str, folder: Path, installs: bool) -> None:
        self.chooses_torch |= bool(NAMES_TORCH_BUILD.search(entry))
        if match := OPTION.fullmatch(entry):
            self.chooses_torch |= bool(NAMES_SOURCE.search(match[1]))
            self._option(match[1], match[2], folder, installs)
        else:
            self._package(entry, installs, editable=False)

    def _option(self, option: str, value: str, folder: Path, installs: bool) -> None:
        if option in EDITABLE:
            self._package(value, installs, editable=True)
        elif option in REQUIREMENT_FILES | CONSTRAINT_FILES:
            self._requirement_file(
                folder / _as_path(value), installs and option in REQUIREMENT_FILES
            )
        elif option in INDEXES and value:
            # pip looks beside the file that names it, and then where it runs.
            for path in dict.fromkeys(start / _as_path(value) for start in (folder, self.root)):
                self.paths.append(path)
                self.recipe.append(self.digests.of_tree(str(path), without_tools))

    def _requirement_file(self, file: Path, installs: bool) -> None:
        if (visit := (Path(os.path.realpath(file)), installs)) in self.visited:
            return
        self.visited.add(visit)
        self.paths.append(file)
        for line in _text(file).replace("\\\n", "").splitlines():
            line = re.sub(r"(^|\s)#.*", "", line).strip()
            line = re.sub(r"\$\{(\w+)\}", lambda name: self.variables.get(name[1], name[0]), line)
            if not line:
                continue
            self.recipe.append(CREDENTIALS.sub("", line))
            entries = [re.split(r"\s+--?[a-zA-Z]", line)[0]]
            if line.startswith("-"):
                with suppress(ValueError):
                    entries = _joined(shlex.split(line))
            for entry in entries:
                self._entry(entry, file.parent, installs)

    def _package(self, requirement: str, installs: bool, editable: bool) -> None:
        """As pip reads it: a path starts where pip runs, and a bare name is never one."""
        text = re.sub(r"^[\w.-]+\s*(\[[\w,\s.-]*\])?\s*@\s*", "", requirement.partition(";")[0])
        text = re.sub(r"\[[\w,\s.-]*\]$", "", text.strip())
        looks_local = text.startswith((".", "file:")) or os.sep in text or text.endswith(ARCHIVES)
        if text.startswith("git+file:"):
            repository = self.root / _as_path(text.removeprefix("git+")).partition("@")[0]
            for refs in ("HEAD", "refs", "packed-refs"):
                places = (str(repository / refs), str(repository / ".git" / refs))
                self.recipe += [self.digests.of_tree(x, without_tools) for x in places]
        if not (looks_local or editable) or not os.path.exists(self.root / _as_path(text)):
            return
        arguments = ("-e", requirement) if editable else (requirement,)
        package = LocalPackage(arguments, self.root / _as_path(text), editable)
        self.paths.append(package.path)
        metadata = "\n".join(_text(package.path / name) for name in METADATA)
        self.chooses_torch |= bool(NAMES_TORCH_BUILD.search(metadata))
        self.chooses_torch |= bool(NAMES_SOURCE.search(_uv_tables(package.path)))
        if installs:
            self.packages.append(package)
        else:
            self.recipe.append(self.digest_of(package))
        if editable:
            self.recipe += [self.digests.of_file(str(package.path / name)) for name in METADATA]

    def _settings(self, installer: str) -> Iterator[tuple[str, str]]:
        """Variables and configuration files, as the options that they stand for."""
        for name, value in sorted(self.variables.items()):
            if AFFECTS_INSTALL.fullmatch(name) and not AFFECTS_NOTHING.fullmatch(name):
                yield _as_option(name), value
        home = Path(self.variables.get("HOME", "/"))
        folders = [self.variables.get("XDG_CONFIG_HOME") or home / ".config", "/etc"]
        folders += self.variables.get("XDG_CONFIG_DIRS", "/etc/xdg").split(os.pathsep)
        folders += [home / "Library/Application Support", "/Library/Application Support"]
        if installer == "uv":
            above = [self.root, *self.root.parents]
            for folder in (*above, *(Path(folder, "uv") for folder in folders)):
                yield "uv.toml", _text(folder / "uv.toml")
            for folder in above:
                yield "tool.uv", _uv_tables(folder)
            return
        files = [Path(folder, "pip/pip.conf") for folder in folders]
        files += [home / ".pip/pip.conf", Path("/etc/pip.conf")]
        for file in (*files, self.root / self.variables.get("PIP_CONFIG_FILE", os.devnull)):
            parser = configparser.RawConfigParser()
            with suppress(configparser.Error):  # pip will say what is wrong with it
                parser.read_string(_text(file))
            for section in parser.sections():
                yield from ((f"--{x.replace('_', '-')}", y) for x, y in parser.items(section))


def _as_option(variable: str) -> str:
    return "--" + re.sub("^(PIP|UV)_", "", variable).lower().replace("_", "-")


def _uv_tables(project: Path) -> str:
    sections = re.split(r"\n(?=\[)", _text(project / "pyproject.toml"))
    return "".join(x for x in sections if re.match(r"\[+tool\.uv", x))


def _chooses_torch(option: str, value: str, is_own: bool) -> bool:
    if option in ("uv.toml", "tool.uv"):
        return bool(NAMES_SOURCE.search(value) or NAMES_TORCH_BUILD.search(value))
    # A machine's own index is most often a mirror of PyPI, which is no choice of a build.
    return bool(value and NAMES_SOURCE.search(option)) and (is_own or "torch" in option + value)


def _joined(arguments: Sequence[str]) -> list[str]:
    """Each option that names a path in one entry with its value."""
    entries: list[str] = []
    for argument in arguments:
        if entries and entries[-1] in REQUIREMENT_FILES | CONSTRAINT_FILES | INDEXES | EDITABLE:
            entries[-1] += f" {argument}"
        else:
            entries.append(argument)
    return entries


def _as_path(text: str) -> str:
    return unquote(urlsplit(text).path) if text.startswith("file:") else os.path.expanduser(text)


def _text(file: Path) -> str:
    try:
        content = file.read_bytes()
    except OSError:
        return ""
    # PowerShell writes `pip freeze > requirements.txt` as UTF-16, and pip reads that.
    is_wide = content.startswith((b"\xff\xfe", b"\xfe\xff"))
    return content.decode("utf-16" if is_wide else "utf-8-sig", "replace").replace("\r\n", "\n")


def _words_in_metadata(project: Path) -> set[str]:
    """The names of the files that they mention, and of the modules that setup.py imports."""
    text = "\n".join(_text(project / name) for name in METADATA)
    imports = " ".join(re.findall(r"^\s*(?:from|import) .*", text, re.MULTILINE))
    return {*re.findall(r"[\w.-]+", text), *(f"{x}.py" for x in re.findall(r"\w+", imports))}


def _is_build_input(name: str, words: set[str]) -> bool:
    return not name.endswith(BUILD_OUTPUT) and (name in words or bool(BUILD_INPUT.fullmatch(name)))
