"""Lay a script out as a person would: grouped imports, blocks, and lines that fit."""

from __future__ import annotations

import sys
import textwrap
from collections.abc import Collection, Iterable

from orchestrator.model.built_in import NO_TELEMETRY
from orchestrator.worker.literals import literal

LOCAL = "local"  # the folder of a bundle that holds the project's own files
LINE_LENGTH = 100


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" if line else "" for line in lines]


def block(header: str, lines: Iterable[str]) -> str:
    return "\n".join([header, *map(_fitted, indented(lines))]).replace("\n\n\n", "\n\n")


def with_main(definitions: Iterable[str], main: Iterable[str]) -> str:
    """All that follows a script's imports. The guard lets the script serve as a case too."""
    parts = [*definitions, block("def main():", main), 'if __name__ == "__main__":\n    main()\n']
    return "\n\n\n".join(filter(None, parts))


def docstring(title: str, message: str) -> str:
    said = " ".join(message.partition(" (max error")[0].partition(" (where finite")[0].split())
    safe = "".join("'" if c in '"\\' else c for c in f"{title}: {said:.300}" if c.isprintable())
    return textwrap.fill(f'"""{safe}"""', LINE_LENGTH, break_long_words=False)


def _telemetry_switches(imports: Iterable[str]) -> list[str]:
    """Also of a package that the script reaches through the case or a compiler of the user's."""
    named = {line.split()[1].partition(".")[0] for line in imports}
    return [name for x, name in NO_TELEMETRY.items() if x in named or x in sys.modules]


def import_block(imports: Iterable[str], search_path: list[str], local: Collection[str]) -> str:
    """`local` names the modules that are found only through `search_path`."""
    imports = {*imports, *(("import sys", "from pathlib import Path") if search_path else ())}
    if switches := _telemetry_switches(imports):
        imports.add("import os")
    future = sorted(line for line in imports if line.startswith("from __future__ "))
    groups: list[list[str]] = [[], [], []]
    for line in sorted(imports - set(future), key=lambda line: (line.startswith("from"), line)):
        package = line.split()[1].partition(".")[0]
        groups[2 if package in local else package not in sys.stdlib_module_names].append(line)
    if search_path:
        folders = ", ".join(f"str(HERE / {literal(folder)})" for folder in search_path)
        groups.insert(2, ["HERE = Path(__file__).resolve().parent", f"sys.path[1:1] = [{folders}]"])
    groups.insert(1, [f'os.environ["{name}"] = "1"' for name in switches])
    return "\n\n".join("\n".join(group) for group in (future, *groups) if group)


def _fitted(line: str) -> str:
    head, parenthesis, rest = line.partition("(")
    if len(line) <= LINE_LENGTH or not line.endswith(")") or not _closes_last(rest):
        return line
    margin = line[: len(line) - len(line.lstrip())]
    return f"{head}{parenthesis}\n{margin}    {rest[:-1]}\n{margin})"


def _closes_last(rest: str) -> bool:
    depths = (1 + rest[:end].count("(") - rest[:end].count(")") for end in range(len(rest)))
    return all(depth > 0 for depth in depths)
