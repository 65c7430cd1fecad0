"""The backend under hunt, and the tests that it makes of programs."""

from __future__ import annotations

from dataclasses import replace

from orchestrator.gate.verdicts.rules import HUNTED, Rules
from orchestrator.generate.cases import case_text
from orchestrator.model.bug_ids import digest
from orchestrator.model.evidence import Attempt
from orchestrator.model.measures import Budgets, Limits
from orchestrator.model.tests import Test
from orchestrator.model.trials import CaseRef, Checks, Trial
from orchestrator.producers.hunt.corpus import Group
from orchestrator.producers.hunt.variants import variants_of
from orchestrator.spec import tables
from orchestrator.spec.pipeline import Pipeline
from orchestrator.spec.trials import make_trial, matches

TIMEOUT = 90  # unless the pipeline gives one. A hunted program compiles in seconds
EXPORT, BEFORE_EXPORT = "export", ("quantize", "trace")


class Target:
    def __init__(self, pipeline: Pipeline, backend: str) -> None:
        self.name, self.environment = backend, pipeline.environment_of(backend)
        self.rules, self.trial = Rules(pipeline.file), _trial(pipeline, backend)
        self.variants = variants_of(self.trial.backend)
        self.exports = self.trial.backend.compiler != "inductor"

    def test(self, group: Group, variant: str = "") -> Test:
        """Its text travels with it, so it runs on any worker of a cluster."""
        text, backend = case_text(group), self.variants.get(variant, self.trial.backend)
        if variant in self.variants:
            text = f"# Needs, on its backend: {variant}\n{text}"
        family = group[0].family if len(group) == 1 else "pack"
        name = f"{family}_{digest(text)[:8]}"
        case = CaseRef("source", HUNTED, name, text=text)
        return replace(self.named(name), trial=replace(self.trial, case=case, backend=backend))

    def named(self, name: str) -> Test:
        return Test(HUNTED, name, self.name, self.environment, self.trial, optional=True)

    def only_exported(self, test: Test) -> Test | None:
        """The same without the backend's own work, if it starts from torch.export."""
        backend = test.trial.backend
        if not self.exports or (backend.stages and backend.stages[0].name in BEFORE_EXPORT):
            return None
        return with_backend(test, stop=1)

    def refuses(self, test: Test, attempt: Attempt) -> bool:
        """Whether the program is simply not one for this backend, or for eager."""
        failure, found = attempt.report.failure, self.rules.classify(test, attempt)
        assert failure
        return (
            found.kind in ("parse", "unsupported", "check")
            or found.action == "skip"
            or failure.in_case
            or failure.signature.stage == EXPORT
            or (failure.signature.stage, failure.exception) == ("dynamo", "Unsupported")
        ) and found.kind != "infrastructure"


def with_backend(test: Test, **changes: object) -> Test:
    backend = replace(test.trial.backend, **changes)  # type: ignore[arg-type]
    return replace(test, trial=replace(test.trial, backend=backend))


def _trial(pipeline: Pipeline, name: str) -> Trial:
    """Checks, limits and budgets are meant for the pipeline's models, and say nothing of these."""
    overrides = [x for x in pipeline.file.overrides if matches(x.test, f"{HUNTED}/*@{name}")]
    trial = make_trial(pipeline, tables.Suite(), name, overrides, CaseRef("source", HUNTED))
    stages = tuple(replace(stage, checks=Checks()) for stage in trial.backend.stages)
    is_given = any(x.timeout for x in (pipeline.file.backends[name], *overrides))
    return replace(
        trial,
        backend=replace(trial.backend, stages=stages, checks={}),
        timeout=trial.timeout if is_given else TIMEOUT,
        raises=False,
        varied_runs=False,  # a hunted program chooses its values, to keep its arithmetic exact
        limits=Limits(),
        budgets=Budgets(),
    )
