"""Print a syntax tree as a person would: blank lines, double quotes, and lines that fit."""

from __future__ import annotations

import ast
import io
import tokenize
from collections.abc import Iterable
from contextlib import suppress
from itertools import pairwise

from orchestrator.model.syntax_trees import DEFINITIONS

LINE_LENGTH = 100


def printed(statements: Iterable[ast.stmt]) -> str:
    text, after_definition = "", False
    for node in statements:
        is_definition = isinstance(node, DEFINITIONS)
        text += "\n\n\n" if is_definition or after_definition else "\n"
        text += unparsed(node)
        after_definition = is_definition
    plain = text.strip("\n")
    lines = _with_double_quotes(plain).replace(":\n\n    ", ":\n    ").split("\n")
    pretty = "\n".join(part for line in lines for part in _wrapped(line))
    # Inside a string of several lines, none of this is harmless.
    with suppress(SyntaxError):
        if ast.dump(ast.parse(pretty)) == ast.dump(ast.parse(plain)):
            return pretty
    return plain


def unparsed(node: ast.AST) -> str:
    return ast.unparse(ast.fix_missing_locations(node))


def _with_double_quotes(text: str) -> str:
    lines = text.split("\n")
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        (row, start), (last_row, end), said = token.start, token.end, token.string
        if token.type == tokenize.STRING and row == last_row and said.count("'") == 2:
            line = lines[row - 1]
            if '"' not in said:
                lines[row - 1] = line[:start] + said.replace("'", '"') + line[end:]
    return "\n".join(lines)


def _wrapped(line: str) -> list[str]:
    """Broken inside its widest pair of brackets."""
    groups = _bracketed(line) if len(line) > LINE_LENGTH else []
    if not groups:
        return [line]
    cuts = max(groups, key=lambda group: group[-1] - group[0])
    margin = line[: len(line) - len(line.lstrip())]
    rows = [f"{margin}   "]
    for start, end in pairwise(cuts):
        part = line[start:end].strip()
        if rows[-1].strip() and len(rows[-1]) + len(part) >= LINE_LENGTH:
            rows.append(f"{margin}   ")
        rows[-1] += f" {part}"
    inner = [part for row in rows for part in _wrapped(row)]
    return [line[: cuts[0]], *inner, margin + line[cuts[-1] :]]


def _bracketed(line: str) -> list[list[int]]:
    """For each outermost pair: where its content starts, where each comma ends, and its end."""
    groups: list[list[int]] = []
    depth = 0
    try:
        for token in tokenize.generate_tokens(io.StringIO(line).readline):
            said = token.string if token.type == tokenize.OP else ""
            if said in ("(", "[", "{") and (depth := depth + 1) == 1:
                groups.append([token.end[1]])
            elif said in (")", "]", "}") and (depth := depth - 1) == 0:
                groups[-1].append(token.start[1])
            elif said == "," and depth == 1:
                groups[-1].append(token.end[1])
    except (tokenize.TokenError, SyntaxError, IndexError):
        return []
    return [group for group in groups if group[-1] > group[0]]
