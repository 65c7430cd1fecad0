"""Say which guard failed, with its old and new value, and leave the user's data out."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from orchestrator.model.plain_values import is_plain_value, with_one_digit

LOCAL = re.compile(r"""\bL\[['"](.*?)['"]\]""")
# Guards on tensors are C++, and have a sentence in place of their code.
OF_TENSOR = re.compile(
    r"tensor '(?P<name>.*)' (?P<what>size|stride|dtype|rank|requires_grad|dispatch key set) "
    r"mismatch(?: at index (?P<axis>\d+))?\. expected (?P<old>.*?)(?:, actual (?P<new>.*?))?"
    r"(?:\. .*)?"
)
OF_SIZE = re.compile(r"(?P<name>.*)\.size\(\)\[(?P<axis>\d+)\]")
OF_STATE = re.compile(r"GLOBAL_STATE changed: ([\w ]+)")
NAMED_IN_SENTENCE = re.compile(r"(?:expected type of '(.*)' to be|KeyError on (.*))")
IN_MODULE = ("_modules", "_parameters", "_buffers", "__dict__")
COMMON_ATTRIBUTES = {"training", *IN_MODULE, *dir(torch.Tensor), *dir(dict)}
CARRIED = "<a value from before the break>"
LONGEST = 160

SIZE, NUMBER, VALUE = "a size changed", "a Python number changed", "a Python value changed"
OBJECT, STATE, OTHER = "another object was passed", "a mode of torch changed", "a guard failed"
RANGE = "a size left its range"
TENSOR = {
    "size": (SIZE, "{}.size({})"),
    "stride": ("a stride changed", "{}.stride({})"),
    "dtype": ("a dtype changed", "{}.dtype"),
    "rank": ("a rank changed", "{}.dim()"),
    "requires_grad": ("requires_grad changed", "{}.requires_grad"),
    "dispatch key set": ("a tensor's device or mode changed", "{}"),
}


@dataclass(frozen=True)
class FailedGuard:
    reason: str
    subject: str = ""
    before: str = ""
    after: str = ""
    sources: tuple[str, ...] = ()  # Dynamo's names for what it looks at, the most exact first
    tensor: str = ""  # the one whose size changed, as it may be shown
    axis: int | None = None
    remark: str = ""  # Dynamo's comment, which has its line. It is never shown


@dataclass
class GuardReader:
    """`is_spelled` says whether the program's own code has this name, string or number."""

    is_spelled: Callable[[object], bool]
    scope: Mapping[str, Any] = field(default_factory=dict)

    def read(self, told: str) -> FailedGuard:
        """`told` is one of Dynamo's reasons for a recompile: "0/1: CODE  # COMMENT"."""
        text = told.partition(": ")[2].partition("\n")[0]
        if found := OF_TENSOR.fullmatch(text):
            return self._of_tensor(found)
        if found := OF_STATE.match(text):
            return FailedGuard(STATE, found[1].strip())
        if found := NAMED_IN_SENTENCE.match(text):
            return self._about(_parsed(found[1] or found[2]), "a type or a key changed")
        if text.startswith("BACKEND_MATCH"):
            return FailedGuard("it was compiled with another backend or other options")
        if text.startswith("Cache line invalidated"):
            return FailedGuard("an object that it was compiled for is gone")
        return replace(self._of_code(_parsed(text)), remark=text)

    def _of_tensor(self, found: re.Match[str]) -> FailedGuard:
        reason, form = TENSOR[found["what"]]
        guard = self._about(_parsed(found["name"]), reason)
        old, new = found["old"], found["new"] or ""
        if found["what"] == "requires_grad":
            old, new = ("True", "False") if old.endswith("1") else ("False", "True")
        axis = int(found["axis"]) if reason == SIZE else None
        subject = form.format(guard.subject, found["axis"])
        return replace(
            guard, subject=subject, before=old, after=new, tensor=guard.subject, axis=axis
        )

    def _of_code(self, code: ast.expr | None) -> FailedGuard:
        match code:
            case ast.Call(ast.Name("___check_obj_id"), [value, *_]):
                return self._about(value, OBJECT)
            case ast.Call(ast.Name("___check_type_id"), [value, *_]):
                new = self._evaluated(value)
                after = "" if new is ... else f"of type {type(new).__name__}"
                return replace(self._about(value, "a type changed"), after=after)
            case ast.UnaryOp(ast.Not(), ast.Call(ast.Name("___dict_contains"), [key, table])):
                return self._about(ast.Subscript(table, key), "an attribute or a key was added")
            case ast.Compare(value, [ast.Eq() | ast.Is()], [old]) if _is_literal(old):
                return self._of_value(value, ast.literal_eval(old))
        guard = self._about(code, OTHER)
        indexed = (part for part in _parts(code) if isinstance(part, ast.Subscript))
        sizes = [part for part in indexed if OF_SIZE.fullmatch(ast.unparse(part))]
        if not sizes:
            return guard
        size = self._of_value(sizes[0], None)
        return replace(size, reason=RANGE, before=f"such that {guard.subject}")

    def _of_value(self, value: ast.expr, old: object) -> FailedGuard:
        is_number = type(old) in (int, float) and not isinstance(value, ast.Call)
        guard = self._about(value, NUMBER if is_number else VALUE)
        if size := OF_SIZE.fullmatch(guard.subject):
            new = self._evaluated(value)
            return replace(
                guard,
                reason=SIZE,
                subject=f"{size['name']}.size({size['axis']})",
                before=str(old),
                after=str(new) if isinstance(new, int) else "",
                tensor=size["name"],
                axis=int(size["axis"]),
            )
        new = self._evaluated(value)
        return replace(guard, before=self._shown(old), after="" if new is ... else self._shown(new))

    def _about(self, code: ast.expr | None, reason: str) -> FailedGuard:
        if code is None:
            return FailedGuard(reason)
        sources = tuple(map(ast.unparse, _parts(code)))
        spelled = _Spelling(self).visit(ast.parse(sources[0], mode="eval"))
        return FailedGuard(reason, ast.unparse(spelled)[:LONGEST], sources=sources)

    def _evaluated(self, code: ast.expr) -> object:
        """The guard has just read the same, so this sets off nothing new."""
        with suppress(Exception):
            return eval(ast.unparse(code), dict(self.scope))
        return ...

    def _shown(self, value: Any) -> str:
        kind = type(value)
        if value is None or kind in (bool, torch.dtype, torch.device):
            return repr(value)
        if kind in (tuple, list, torch.Size):
            return f"[{', '.join(map(self._shown, value[:8]))}{', ...' if value[8:] else ''}]"
        if kind not in (str, int, float):
            return f"a {kind.__name__}"
        if is_plain_value(value) or self.is_spelled(value if kind is str else abs(value)):
            return repr(value)[:LONGEST]
        return "some text" if kind is str else f"about {with_one_digit(value):g}"


class _Spelling(ast.NodeTransformer):
    """As the user would write it. A key or an attribute that the code does not spell is data."""

    def __init__(self, reader: GuardReader) -> None:
        self.is_spelled = reader.is_spelled

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        match node:
            case ast.Subscript(ast.Name("G"), ast.Constant(str(name))):
                return ast.Name(name.removeprefix("__import_").replace("_dot_", "."))
            case ast.Subscript(ast.Name("kwargs"), ast.Constant(str(name))) if self.is_spelled(
                name
            ):
                return ast.Name(name)
            case ast.Subscript(ast.Attribute(owner, table), ast.Constant(str(name))) if (
                table in IN_MODULE
            ):
                if name.isdigit():
                    return self.visit(ast.Subscript(owner, ast.Constant(int(name))))
                return self.visit(ast.Attribute(owner, name))
        return self.generic_visit(node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        is_safe = node.attr in COMMON_ATTRIBUTES or self.is_spelled(node.attr)
        return ast.Attribute(self.visit(node.value), node.attr if is_safe else "<name>")

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        is_safe = not isinstance(node.value, bytes) and is_plain_value(node.value)
        return node if is_safe or self.is_spelled(node.value) else ast.Name("...")

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Name(CARRIED) if "___stack" in node.id else node


def source_name(name: str) -> str:
    """A guard's source, as the reasons for a recompile spell it."""
    return LOCAL.sub(r"\1", name)


def _parsed(text: str) -> ast.expr | None:
    """Dynamo may add a remark to the code, with or without a #."""
    for code in (text, text.partition(", type=")[0], text.partition(" (HINT")[0]):
        with suppress(SyntaxError, ValueError):
            return ast.parse(code.strip(), mode="eval").body
    return None


def _parts(code: ast.expr | None) -> list[ast.expr]:
    return [x for x in ast.walk(code) if isinstance(x, ast.expr)] if code else []


def _is_literal(code: ast.expr) -> bool:
    with suppress(ValueError):
        ast.literal_eval(code)
        return True
    return False
