"""Source with choices in it.

`{a|b}` is one of its alternatives, which may nest. `{k:=a|b}` also names the choice, and `{k}`
repeats it. Other braces are Python's own.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence


def table(text: str) -> list[str]:
    """A template on each line. An indented line continues the one before."""
    return re.sub(r"\n +", " ", text.strip()).splitlines()


def fill(text: str, choose: Callable[[Sequence[str]], str], names: dict[str, object]) -> str:
    """A name may be given a function, which is called if the name is used, and only once."""
    before, brace, rest = text.partition("{")
    if not brace:
        return text
    options, after = _alternatives(rest)
    if len(options) > 1:
        named = re.match(r"(\w+):=", options[0])
        options[0] = options[0][named.end() if named else 0 :]
        chosen = fill(choose(options), choose, names)
        if named:
            names[named[1]] = chosen
    elif options[0] in names:
        given = names[options[0]]
        chosen = names[options[0]] = str(given() if callable(given) else given)
    else:
        chosen = "{" + fill(options[0], choose, names) + "}"
    return before + chosen + fill(after, choose, names)


def _alternatives(text: str) -> tuple[list[str], str]:
    """Those up to the brace that closes, and the text after it."""
    options, start, depth = [], 0, 0
    for mark in re.finditer(r"[{|}]", text):
        if depth == 0 and mark[0] != "{":
            options.append(text[start : mark.start()])
            start = mark.end()
            if mark[0] == "}":
                return options, text[start:]
        elif mark[0] != "|":
            depth += 1 if mark[0] == "{" else -1
    raise ValueError(f"a brace is not closed: {{{text}")
