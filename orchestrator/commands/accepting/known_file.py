"""Edit the known_failures of one TOML file, and leave every other byte of it alone.

Each entry goes through tomlkit on its own. Given the whole file, tomlkit moves entries that stand
apart together, and drops the comments that follow a removed one.
"""

from __future__ import annotations

import codecs
import dataclasses
import json
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomli
import tomlkit
from tomlkit.items import InlineTable

from orchestrator.model.atomic import replacing
from orchestrator.model.fingerprint import Fingerprint
from orchestrator.spec.pipeline import read_text
from orchestrator.spec.tables import KnownFailure

KEY = "known_failures"
ENTRY = re.compile(rf"""\s*\[\[\s*["']?{KEY}["']?\s*\]\]""")
SUBTABLE = re.compile(rf"""\s*\[\s*["']?{KEY}["']?\s*\.""")
RECORDS = "fingerprints"
WIDEST_LIST = 90

Records = dict[str, Fingerprint]


class KnownFile:
    def __init__(self, path: Path) -> None:
        self.path, self.original = path, read_text(path)
        self.newline = "\r\n" if "\r\n" in self.original else "\n"
        self.pieces = list(_pieces(self.original))
        self.inline = KEY in tomli.loads(self.pieces[0])

    def revise(self, revised: Callable[[KnownFailure], tuple[list[str], Records]]) -> None:
        """Gives each entry the tests and fingerprints that `revised` returns, or removes it."""
        for index, piece in enumerate(self.pieces):
            is_inline = index == 0 and self.inline
            if not (ENTRY.match(piece) or is_inline):
                continue
            document = tomlkit.parse(piece)
            entries: Any = document[KEY]
            appended = ""
            for position, table in reversed(list(enumerate(entries))):
                entry = KnownFailure.model_validate(table.unwrap())
                tests, records = revised(entry)
                if not tests:
                    del entries[position]
                    continue
                if tests != entry.test:
                    _set_tests(table, tests)
                if records != entry.fingerprints:
                    appended = _set_records(table, records, is_inline)
            text = document.as_string() if entries or self.inline else ""
            if text != piece or appended:
                text = text if is_inline or not text else text.rstrip("\r\n") + "\n" + appended
            self._replace(index, text)

    def add(self, fields: dict[str, Any]) -> None:
        records = fields.get(RECORDS, {})
        fields = {key: value for key, value in fields.items() if key != RECORDS}
        if self.inline:
            document, table = tomlkit.parse(self.pieces[0]), tomlkit.inline_table()
            table.update(fields)
            _set_records(table, records, is_inline=True)
            entries: Any = document[KEY]
            entries.append(table)
            return self._replace(0, document.as_string())
        body = tomlkit.dumps({key: _value(key, value) for key, value in fields.items()})
        body += _tables(records)
        others = [index for index, piece in enumerate(self.pieces) if ENTRY.match(piece)]
        place = others[-1] + 1 if others else len(self.pieces)
        before = "".join(self.pieces[:place]).replace("\r", "")
        gap = "\n" * (2 - len(before[-2:]) + len(before[-2:].rstrip("\n"))) if before else ""
        self.pieces[place:place] = [self._with_newlines(x) for x in (gap, f"[[{KEY}]]\n{body}")]
        return None

    def save(self) -> bool:
        """Returns whether the file changed."""
        text = "".join(self.pieces)
        if text == self.original:
            return False
        tomli.loads(text)  # a fault here must not cost anybody their pipeline
        path = self.path.resolve()
        marked = path.read_bytes().startswith(codecs.BOM_UTF8)
        with replacing(path) as partial:
            partial.write_bytes(text.encode("utf-8-sig" if marked else "utf-8"))
            shutil.copymode(path, partial)
        return True

    def _replace(self, index: int, text: str) -> None:
        if text == self.pieces[index]:
            return
        self.pieces[index] = self._with_newlines(text)
        if not text:
            # The blank line above the entry goes with it, so that none pile up.
            self.pieces[index - 1] = re.sub(r"^\r?\n\Z", "", self.pieces[index - 1], flags=re.M)

    def _with_newlines(self, text: str) -> str:
        return re.sub(r"\r?\n", self.newline, text)


def _pieces(text: str) -> Iterator[str]:
    """Each table, and after each the comments and blank lines before the next."""
    piece = ""
    for line in re.split(r"(?<=\n)", text):
        if line.lstrip().startswith("[") and not SUBTABLE.match(line) and _is_whole(piece):
            yield from _without_comments(piece)
            piece = ""
        piece += line
    yield from _without_comments(piece)


def _is_whole(piece: str) -> bool:
    """If not, the bracket that follows is inside a string or an array."""
    with suppress(tomli.TOMLDecodeError):
        tomli.loads(piece)
        return True
    return False


def _without_comments(piece: str) -> tuple[str, str]:
    lines = re.split(r"(?<=\n)", piece)
    end = len(lines)
    while end and lines[end - 1].strip()[:1] in ("", "#") and _is_whole("".join(lines[: end - 1])):
        end -= 1
    return "".join(lines[:end]), "".join(lines[end:])


def _set_tests(table: Any, tests: list[str]) -> None:
    written = table["test"]
    if not isinstance(written, list):
        table["test"] = _value("test", tests)
        return
    for position in reversed(range(len(written))):
        if written[position] not in tests:
            del written[position]
    written.extend([test for test in tests if test not in written])


def _set_records(table: Any, records: Records, is_inline: bool) -> str:
    """Returns the tables that are to follow the entry. Those that stay keep their comments."""
    written = table.get(RECORDS, {})
    for test in [test for test in written if test not in records]:
        del written[test]
    new = {test: record for test, record in records.items() if test not in written}
    if RECORDS in table and (not written or is_inline or isinstance(written, InlineTable)):
        del table[RECORDS]
        new = records
    if is_inline and new:
        table[RECORDS] = tomlkit.value(_inline(new))
    return "" if is_inline else _tables(new)


def _tables(records: Records) -> str:
    lines = []
    for test, record in sorted(records.items()):
        lines.append(f"[{KEY}.{RECORDS}.{_inline(test)}]")
        lines += [f"{key} = {_inline(x)}" for key, x in _stated(record).items() if key != "wrong"]
        if record.wrong:
            lines += ["wrong = [", *(f"    {_inline(wrong)}," for wrong in record.wrong), "]"]
    return "".join(f"{line}\n" for line in lines)


def _stated(record: Any) -> dict[str, Any]:
    values = ((field, getattr(record, field.name)) for field in dataclasses.fields(record))
    return {field.name: value for field, value in values if value != field.default}


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        pairs = (f"{tomlkit.key(key).as_string()} = {_inline(x)}" for key, x in value.items())
        return f"{{ {', '.join(pairs)} }}"
    if isinstance(value, tuple):
        return f"[{', '.join(map(_inline, value))}]"
    if dataclasses.is_dataclass(value):
        return _inline(_stated(value))
    if isinstance(value, str):
        # tomlkit spells the escape character in a way that only TOML 1.1 reads.
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
    return tomlkit.item(value).as_string()


def _value(key: str, value: Any) -> Any:
    if key == "match" and "\\" in value and "'" not in value and value.isprintable():
        return tomlkit.string(value, literal=True)
    if key != "test" or len(value) == 1:
        return value[0] if key == "test" else value
    return tomlkit.item(value).multiline(len(str(value)) > WIDEST_LIST)
