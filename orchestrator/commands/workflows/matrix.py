"""Plan a pipeline's CI jobs, without installing anything."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from orchestrator.model.bug_ids import digest
from orchestrator.model.device_names import is_cpu
from orchestrator.model.errors import UsageError
from orchestrator.producers.pipeline.plan import Selection, make_plan
from orchestrator.results import Result
from orchestrator.spec.pipeline import Pipeline

MOST_JOBS = 256  # in one matrix of GitHub Actions
USUAL_SECONDS = 5.0  # for a test that has no recorded duration

Job = dict[str, Any]


@dataclass(frozen=True)
class Work:
    """The tests of one environment."""

    seconds: float
    count: int | None  # None if a source has some, since only a worker can list those


def jobs(
    pipeline: Pipeline,
    selection: Selection,
    recorded: list[Result],
    shards: int | None,
    minutes: float,
) -> list[Job]:
    work = dict(_work(pipeline, selection, recorded))
    if not work:
        raise UsageError("no test is selected, and a matrix cannot be empty")
    planned = []
    for name, its in work.items():
        needed = min(math.ceil(its.seconds / (60 * minutes)), MOST_JOBS // len(work))
        count = max(1, min(shards or needed, its.count or MOST_JOBS + 1))
        planned += [_job(pipeline, name, index, count) for index in range(1, count + 1)]
    if len(planned) > MOST_JOBS:
        raise UsageError(f"a matrix takes at most {MOST_JOBS} jobs. Give fewer --shards.")
    return planned


def _work(
    pipeline: Pipeline, selection: Selection, recorded: list[Result]
) -> Iterator[tuple[str, Work]]:
    plan = make_plan(pipeline, selection, lambda *_: ())
    took = {r.id: r.seconds + (r.reduction.seconds if r.reduction else 0) for r in recorded}
    sourced = [pair for pair in selection.pairs(pipeline) if pipeline.file.suites[pair[0]].source]
    for name in plan.record.environments:
        ids = [test.id for test in plan.tests if test.environment == name]
        pairs = {pair for pair in sourced if pipeline.environment_of(pair[1]) == name}
        seen = [result.id for result in recorded if (result.suite, result.backend) in pairs]
        seconds = sum(took.get(test) or USUAL_SECONDS for test in [*ids, *seen])
        # An environment without tests gets its job too: a merge asks after each one in the plan.
        if plan.tests or sourced:
            yield name, Work(seconds, None if pairs else max(1, len(ids)))


def _job(pipeline: Pipeline, name: str, index: int, count: int) -> Job:
    spec = pipeline.file.environments[name]
    asked = re.fullmatch(r"(?:python)?(3\.\d+(?:\.\d+)?)", spec.python or "")
    return {
        "name": f"{name}-{index}",
        "environment": name,
        "shard": f"{index}/{count}",
        "python": asked[1] if asked else "{}.{}".format(*sys.version_info),
        "recipe": digest(spec.model_dump())[:12],
        "runs_on": spec.runs_on,
        "torch": "auto" if _needs_gpu(pipeline, name) else "cpu",
    }


def _needs_gpu(pipeline: Pipeline, name: str) -> bool:
    backends = pipeline.file.backends.items()
    return any(pipeline.environment_of(x) == name and not is_cpu(y.device) for x, y in backends)


def without_gpu_runner(planned: list[Job]) -> list[str]:
    return sorted({x["environment"] for x in planned if x["torch"] != "cpu" and not x["runs_on"]})


def for_gitlab(planned: list[Job]) -> dict[str, Any]:
    """The jobs of a child pipeline. As JSON they are YAML too."""
    return {
        f"shard {job['name']}": {
            "extends": ".shard",
            **({"tags": job["runs_on"]} if job["runs_on"] else {}),
            "variables": {key.upper(): value for key, value in job.items() if key != "runs_on"},
        }
        for job in planned
    }
