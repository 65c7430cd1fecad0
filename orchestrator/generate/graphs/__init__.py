"""Graphs like those of models, for the suite `generated`.

Pipelines cite a graph by its size and seed. So nothing that changes a draw may change here: not a
rule, its weight, or the order of its choices. A new kind of program belongs in `families`.
"""

from random import Random

from orchestrator.generate.graphs import elementwise, indexing, layers, reductions, views
from orchestrator.generate.graphs.graph import Evaluate, Graph
from orchestrator.generate.program import Program

RULES = {**elementwise.RULES, **views.RULES, **indexing.RULES, **reductions.RULES, **layers.RULES}


def draw_graph(size: int, seed: int, evaluate: Evaluate) -> Program:
    graph = Graph(Random(seed), evaluate)
    while len(graph.lines) < size:
        (rule,) = graph.random.choices(list(RULES), weights=list(RULES.values()))
        rule(graph)
    graph.end_after(size)
    return graph.program("graph")
