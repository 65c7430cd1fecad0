"""Have the gate reduce a compiler's failure and find its culprit, on a saved copy of the call."""

from __future__ import annotations

import tempfile
import zipfile
from pathlib import Path
from typing import Any

from orchestrator.artifacts.folder import Artifacts
from orchestrator.model.reports import Failure
from orchestrator.model.trials import Trial
from orchestrator.producers.pipeline.run import Options, execute
from orchestrator.reports.terminal import Terminal
from orchestrator.reports.text import needed_by
from orchestrator.results import Bug, Result
from orchestrator.testing.given_case import GivenCase
from orchestrator.testing.question import Question
from orchestrator.testing.saving import OwnCode, Unsavable, saved_case
from orchestrator.testing.settings import pipeline_of
from orchestrator.worker.scripts.layout import import_block

OWN_MODULE = "own_functions"


class Silent(Terminal):
    def __init__(self, artifacts: Path) -> None:
        super().__init__(artifacts)
        self.console.quiet, self.console.is_interactive = True, False


def reduced_by_gate(
    question: Question, given: GivenCase, trial: Trial, failure: Failure, folder: Path
) -> tuple[Result, Bug]:
    """`folder` gets the files that the script needs. Raises Unsavable."""
    with tempfile.TemporaryDirectory(prefix="regress-") as name:
        root = Path(name)
        model, call = given.model(given.function), given.call.copied()[0]
        function = question.function if given.training is None else model
        case, lines = saved_case(function, model, call, root)
        keys = question.keys | _importable(question.functions, root) | {"training": trial.training}
        keys |= {"device": trial.backend.device} if given.keeps_devices else {}
        pipeline = pipeline_of(keys, root, case, question.name)
        with Artifacts.open(root / "artifacts") as artifacts:
            results = execute(pipeline, Options(cache=False), artifacts, Silent(artifacts.folder))
        if not results.complete:
            raise KeyboardInterrupt
        (result,) = results.results
        if result.kind != failure.kind or not (result.bug and result.bundle):
            raise Unsavable(
                f"a saved copy of the call ended otherwise: {result.message or 'passed'}"
            )
        bug = results.bugs[result.bug]
        if needed_by(bug.reproducer) or not bug.reproducer:
            with zipfile.ZipFile(artifacts.folder / result.bundle) as bundle:
                bundle.extractall(folder)
    if result.reduction:
        result.reduction.source = [lines.get(x, x) for x in result.reduction.source]
    return result.but(bundle=None, file=None), bug.model_copy(update={"bundle": None})


def _importable(functions: dict[str, Any], root: Path) -> dict[str, str]:
    if not functions:
        return {}
    code, lines = OwnCode(), []
    for key, given in functions.items():
        each = [code.expression(x, key) for x in (given if isinstance(given, list) else [given])]
        lines.append(
            f"own_{key} = " + (f"[{', '.join(each)}]" if isinstance(given, list) else each[0])
        )
    imports, rest = code.imports_and_rest(root)
    text = "\n".join([import_block(imports, [], ()), rest, "", *lines, ""])
    (root / f"{OWN_MODULE}.py").write_text(text, "utf-8")
    return {key: f"{OWN_MODULE}:own_{key}" for key in functions}
