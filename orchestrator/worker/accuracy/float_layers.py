"""Find few layers that, kept in float, bring a quantized model within its limits."""

from __future__ import annotations

import time
from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from orchestrator.worker.accuracy import mixing
from orchestrator.worker.accuracy.evaluation import Evaluation
from orchestrator.worker.accuracy.graphs import Node
from orchestrator.worker.compilers.names import unknown
from orchestrator.worker.judge.examination import Examination
from orchestrator.worker.portable.accuracy_limits import (
    FIGURE_OF,
    Unmeasurable,
    outputs_of,
    paired,
    sqnr,
)
from orchestrator.worker.portable.accuracy_modules import ROOT, is_named, is_within, modules_of

RANKING_CALLS = 2
FEW = 8  # up to so many layers are each tried without, and named one by one


class NoRemedy(Exception):
    pass


def refuse_unknown_layers(examination: Examination) -> None:
    is_own = ":" in examination.trial.backend.compiler
    for stage in examination.compiler.stages:
        is_built_in = stage.name == "quantize" and not stage.function and not is_own
        if is_built_in and (patterns := stage.options.get("keep_in_float")):
            modules = examination.spare_models[0].named_modules(remove_duplicate=False)
            names = [name or ROOT for name, _ in modules]
            for pattern in patterns:
                if not any(is_named(name, pattern) for name in names):
                    raise unknown("module to keep in float", pattern, names)


class Search:
    """Chooses on mixed graphs, which are cheap, and believes only the backend's own stages."""

    def __init__(self, evaluation: Evaluation, graph: Any, deadline: float) -> None:
        self.evaluation, self.graph, self.deadline = evaluation, graph, deadline
        self.quantized: Any = evaluation.compiler.reference
        self.stage, *self.later = evaluation.trial.backend.stages
        self.given = list(self.stage.options.get("keep_in_float", ()))

    def run(self) -> tuple[list[str], str]:
        """The whole list for the option, and the figures that it gave."""
        if self.stage.function:
            raise NoRemedy("a function stands in the place of the quantize stage")
        if self.evaluation.holds(self.evaluation.quantized()):
            raise NoRemedy("the quantized graph is within the limits, so a later stage is at fault")
        if self.evaluation.figures(self.evaluation.examination.new_model()).broken(self._limits):
            raise NoRemedy("the float model breaks a limit too")
        for names in self._candidates(self._ranked()):
            names = [*self.given, *self._tidied(names)]
            if figures := self._proven(names):
                return names, figures
        raise NoRemedy("it breaks a limit even with every layer in float")

    @property
    def _limits(self) -> dict[str, float]:
        return self.evaluation.limits

    def _ranked(self) -> list[str]:
        """By the harm that each does as the only quantized layer, the worst first."""
        names = mixing.quantized_layers(self.quantized)
        if not names:
            raise NoRemedy("no operator of the quantized graph says how it was quantized")
        return sorted(names, key=self._alone)

    def _alone(self, name: str) -> float:
        evaluation = self.evaluation
        module = self._mixed(lambda node: modules_of(node)[-1] != name)
        actual = outputs_of(evaluation.case, module, evaluation.calls[:RANKING_CALLS])
        pairs = list(paired(evaluation.expected[:RANKING_CALLS], actual))
        try:
            return sqnr(pairs).value
        except Unmeasurable:
            return sum(float((x == y).double().mean()) for _, x, y in pairs)

    def _candidates(self, ranked: list[str]) -> Iterator[list[str]]:
        count = 1 + bisect_left(range(1, len(ranked)), True, key=lambda n: self._holds(ranked[:n]))
        needed = ranked[:count]
        for name in reversed(ranked[: count - 1]) if count <= FEW else ():
            if self._holds(fewer := [x for x in needed if x != name]):
                needed = fewer
        yield needed
        more = 1
        while count < len(ranked):
            count, more = count + more, 2 * more
            yield ranked[:count]
        if len(every := mixing.annotated_layers(self.quantized)) > len(ranked):
            yield every

    def _holds(self, names: list[str]) -> bool:
        return self.evaluation.holds(self._mixed(lambda node: is_within(node, names)))

    def _mixed(self, in_float: Callable[[Node], bool]) -> Any:
        self._keep_time()
        return mixing.mixed(self.quantized, self.graph, in_float)

    def _proven(self, names: list[str]) -> str | None:
        self._keep_time()
        stage = replace(self.stage, options=self.stage.options | {"keep_in_float": names})
        backend = replace(self.evaluation.trial.backend, stages=(stage, *self.later))
        figures = self.evaluation.figures(self.evaluation.compiled(backend)[0])
        if figures.broken(self._limits):
            return None
        return "; ".join(figures.found[FIGURE_OF[key]].text for key in self._limits)

    def _tidied(self, names: list[str]) -> list[str]:
        """In the model's order. Of many, a module stands for its layers if all are among them."""
        every = mixing.annotated_layers(self.quantized)
        others = [x for x in mixing.quantized_layers(self.quantized) if x not in names]

        def widest(name: str) -> str:
            for parent in _parents(name):
                is_whole = not any(x == parent or parent in _parents(x) for x in others)
                if parent in names or (is_whole and len(names) > FEW):
                    return parent
            return name

        return list(dict.fromkeys(map(widest, sorted(names, key=every.index))))

    def _keep_time(self) -> None:
        if time.monotonic() > self.deadline:
            raise NoRemedy("the test's timeout left too little time to search")


def _parents(name: str) -> list[str]:
    """From the outside in."""
    return [name[:index] for index, character in enumerate(name) if character == "."]
