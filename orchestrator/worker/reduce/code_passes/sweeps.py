"""Offer the changes of one node after another."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable
from typing import Any

from orchestrator.model.syntax_trees import Changes, number
from orchestrator.worker.programs.code.code import Code
from orchestrator.worker.reduce.search import CodeSearch

Proposer = Callable[[Code, Any], Iterable[Changes]]


def each_node(
    search: CodeSearch, propose: Proposer, nodes: Iterable[ast.AST] | None = None
) -> None:
    """By default all of them, each before its parts. A node that was changed is tried again."""
    numbers = list(search.best.nodes if nodes is None else map(number, nodes))
    at = 0

    def candidates(start: int) -> Iterable[Code | None]:
        for place in range(start, len(numbers)):
            node = best.nodes.get(numbers[place])
            for changes in propose(best, node) if node and number(node) not in best.fixed else ():
                candidate = best.edited(changes)
                places[id(candidate)] = place
                yield candidate

    while True:
        best, places = search.best, dict[int, int]()
        if not search.try_any(candidates(at)):
            return
        at = places[id(search.best)]
