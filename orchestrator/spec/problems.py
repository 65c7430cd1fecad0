"""A mistake in a pipeline, said in the file's own terms."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from orchestrator.model.errors import no_such

Location = tuple[str | int, ...]
EXPECTED = {
    "string_type": "a string",
    "int_type": "an integer",
    "float_type": "a number",
    "bool_type": "true or false",
    "list_type": "a list",
    "dict_type": "a table",
    "model_type": "a table",
    "byte_size": 'a size such as "8GiB"',
    "byte_size_unit": 'a size such as "8GiB"',
}


@dataclass(frozen=True)
class Problem:
    location: Location
    text: str

    def under(self, *prefix: str | int) -> Problem:
        return Problem((*prefix, *self.location), self.text)

    def __str__(self) -> str:
        return "".join(map(_step, self.location)).removeprefix(".") + f": {self.text}"


def explain(
    error: ValidationError, table: type[BaseModel], also_valid: Iterable[str] = ()
) -> Iterator[Problem]:
    """One problem per key, although pydantic has one per member of a union."""
    seen = set()
    for details in error.errors():
        location = tuple(step for step in details["loc"] if not _is_pydantic_step(step))
        if location not in seen:
            seen.add(location)
            yield Problem(location, _text(details, [*_keys_at(table, location), *also_valid]))


def _text(details: ErrorDetails, valid_keys: list[str]) -> str:
    kind, value = details["type"], details["input"]
    if kind == "extra_forbidden":
        return no_such("key", str(details["loc"][-1]), valid_keys)
    if kind == "missing":
        return "this key is required"
    if kind == "too_short":
        return "needs at least one entry"
    if kind == "value_error":
        return str(details["ctx"]["error"])
    if kind == "literal_error":
        choices = details["ctx"]["expected"].replace("'", '"')
        names = re.findall(r'"([^"]*)"', choices)
        hint = f": {no_such('choice', value, names)}" if names and isinstance(value, str) else ""
        return f"expected {choices}{hint or f', got {value!r:.80}'}"
    expected = EXPECTED.get(kind)
    text = f"expected {expected}" if expected else details["msg"].replace("Input should", "must")
    return f"{text}, got {value!r:.80}"


def _keys_at(table: type[BaseModel], location: Location) -> list[str]:
    for step in location[:-1]:
        if isinstance(step, str) and step in table.model_fields:
            table = _table_in(table.model_fields[step].annotation) or table
    return list(table.model_fields)


def _table_in(annotation: Any) -> type[BaseModel] | None:
    if inner := get_args(annotation):
        return next(filter(None, map(_table_in, inner)), None)
    is_table = isinstance(annotation, type) and issubclass(annotation, BaseModel)
    return annotation if is_table else None


def _is_pydantic_step(step: str | int) -> bool:
    return bool(re.match(r"\[key\]|str$|(literal|dict|function-\w+)\[", str(step)))


def _step(step: str | int) -> str:
    if isinstance(step, int):
        return f"[{step}]"
    return "." + (step if re.fullmatch(r"[\w-]+", step) else json.dumps(step, ensure_ascii=False))
