"""The types of single values in a pipeline, and the base of its tables."""

from __future__ import annotations

import re
from functools import cache
from typing import Annotated, Any

from packaging.specifiers import SpecifierSet
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

IMPORTABLE = re.compile(r"[^\W\d][\w.]*:[^\W\d][\w.]*")


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, defer_build=True)


def key(description: str, default: Any = None, **limits: Any) -> Any:
    return Field(default, description=description, **limits)


@cache
def glob(pattern: str) -> re.Pattern[str]:
    """Only * and ? are special, since test ids hold brackets."""
    parts = re.split(r"(\*+|\?)", pattern)
    special = {"*": ".*", "?": "."}
    return re.compile("".join(special.get(part[:1], re.escape(part)) for part in parts), re.DOTALL)


def listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _name(text: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*", text):
        raise ValueError(f'"{text}" cannot be a name. Use letters, digits, "_", "-" and "."')
    return text


def _pattern(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return text


def _importable(text: str) -> str:
    if not IMPORTABLE.fullmatch(text):
        raise ValueError(f'expected "module:attribute", got "{text}"')
    return text


def _versions(text: str) -> str:
    return str(SpecifierSet(f"=={text}" if text[:1].isdigit() else text))


def _system_text(text: str) -> str:
    if "\0" in text:
        raise ValueError("a null character cannot be passed to the system")
    return text


Text = Annotated[str, AfterValidator(_system_text)]
Strings = Annotated[list[Text], BeforeValidator(listed, json_schema_input_type=str | list[str])]
Name = Annotated[str, AfterValidator(_name)]
Pattern = Annotated[str, AfterValidator(_pattern)]
Importable = Annotated[str, AfterValidator(_importable)]
Versions = Annotated[str, AfterValidator(_versions)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Margin = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Count = Annotated[int, Field(ge=0)]
Positive = Annotated[int, Field(ge=1)]
