"""Join the results of shards, and object to anything that the plan has and they lack."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.results import Coverage, PlanRecord, Result, Results, Shard, is_red

Fault = tuple[str | None, str]  # the environment that it concerns, and what is wrong
MOST_NAMED = 5


@dataclass(frozen=True)
class Part:
    folder: Path
    results: Results

    @property
    def shard(self) -> Shard:
        return self.results.shard or Shard()


def common_plan(parts: Sequence[Part]) -> PlanRecord:
    """The plan that most shards followed, with the coverage that each of them knows."""
    digests = Counter(part.results.plan.digest for part in parts if part.results.plan.digest)
    plan = PlanRecord(digest=max(digests, key=digests.__getitem__, default=""))
    for theirs in (part.results.plan for part in parts if part.results.plan.digest == plan.digest):
        plan.not_blocking = theirs.not_blocking
        for name, coverage in theirs.environments.items():
            plan.environments[name] = plan.environments.get(name) or coverage
    return plan


def belongs(part: Part, plan: PlanRecord) -> bool:
    """A shard that was killed before it made its plan has no digest, and no results."""
    theirs = part.results
    return theirs.plan.digest == plan.digest or not (theirs.plan.digest or theirs.results)


def merge(parts: Sequence[Part], problems: Sequence[str] = ()) -> Results:
    plan = common_plan(parts)
    members = [part for part in parts if belongs(part, plan)]
    runs = [part.results for part in members]
    faults = [
        *_strangers(parts, plan),
        *_unfinished(members),
        *_missing_or_doubled_shards(members),
        *_missing_or_doubled_tests(members, plan),
    ]
    blocking = [text for name, text in faults if name not in plan.not_blocking]
    excused = [f"{text} (does not block)" for name, text in faults if name in plan.not_blocking]
    notes = [*excused, *_version_notes(members), *(note for run in runs for note in run.notes)]
    return Results(
        complete=all(
            x.results.complete or x.shard.environment in plan.not_blocking for x in members
        ),
        started=min(filter(None, (run.started for run in runs)), default=None),
        seconds=max((run.seconds for run in runs), default=0.0),
        plan=plan,
        # One shard's failed install is worth more to a reader than another's list of packages.
        environments=dict(
            sorted(
                (item for run in runs for item in run.environments.items()),
                key=lambda item: (item[0], bool(item[1].error)),
            )
        ),
        problems=list(dict.fromkeys([*problems, *blocking])),
        notes=list(dict.fromkeys(notes)),
        bugs={
            key: part.results.bugs[key]
            for key, part in speakers(members).items()
            if key in part.results.bugs
        },
        results=_each_once(runs, plan),
    )


def speakers(parts: Sequence[Part]) -> dict[str, Part]:
    """By bug, the shard whose zip stands for it: the first with a verified reproducer, if any."""
    tests = [(result, part) for part in parts for result in part.results.results]
    tests.sort(key=lambda x: (not x[0].bundle, not _is_verified(x[0]), bool(x[0].private_bundle)))
    return {result.bug: part for result, part in reversed(tests) if result.bug}


def _is_verified(result: Result) -> bool:
    return bool(result.reduction and result.reduction.verified)


def _each_once(runs: list[Results], plan: PlanRecord) -> list[Result]:
    """Of a test that ran twice, the result that blocks."""
    tests = [result for run in runs for result in run.results]
    for result in tests:
        # A shard's word is taken only where a pipeline could have excused the outcome.
        if is_red(result.outcome, excused=True) and result.environment not in plan.not_blocking:
            result.blocking = True
    ordered = sorted(tests, key=lambda result: (result.id, result.blocking))
    return list({result.id: result for result in ordered}.values())


def _strangers(parts: Sequence[Part], plan: PlanRecord) -> Iterator[Fault]:
    for part in parts:
        if not belongs(part, plan):
            text = f"{part.folder} is from another pipeline or selection of tests, and was left out"
            yield part.shard.environment, text


def _unfinished(parts: list[Part]) -> Iterator[Fault]:
    for part in parts:
        shard = part.shard
        if not part.results.complete:
            name = _name(shard.environment, shard.index, shard.count)
            yield shard.environment, f"{name} was cut short"
        yield from ((shard.environment, problem) for problem in part.results.problems)


def _missing_or_doubled_shards(parts: list[Part]) -> Iterator[Fault]:
    splits: dict[tuple[str | None, int], Counter[int]] = defaultdict(Counter)
    for part in parts:
        splits[part.shard.environment, part.shard.count][part.shard.index] += 1
    for (environment, count), seen in splits.items():
        for index in range(1, min(count, len(seen) + MOST_NAMED) + 1):
            if not seen[index]:
                yield environment, f"{_name(environment, index, count)} is missing"
        for index, times in seen.items():
            if times > 1:
                yield environment, f"{_name(environment, index, count)} is there {times} times"


def _missing_or_doubled_tests(parts: list[Part], plan: PlanRecord) -> Iterator[Fault]:
    seen: dict[str, Counter[str]] = defaultdict(Counter)
    for result in (result for part in parts for result in part.results.results):
        if not result.optional:
            seen[result.environment][result.id] += 1
    for name in sorted({*plan.environments, *seen}):
        planned, ids = plan.environments.get(name), seen[name]
        theirs = filter(None, (part.results.plan.environments.get(name) for part in parts))
        if doubled := sorted(test for test, times in ids.items() if times > 1):
            names = ", ".join([*doubled[:MOST_NAMED], "..."] if doubled[MOST_NAMED:] else doubled)
            yield name, f"some tests are doubled, being in more than one shard: {names}"
        if planned is None:
            yield name, f'the shards of the environment "{name}" are missing'
        elif any(coverage != planned for coverage in theirs):
            yield name, f'the shards of the environment "{name}" planned different tests'
        elif Coverage.of(ids) != planned:
            have = f"its shards have {len(ids)} tests, and the plan has {planned.tests}"
            yield name, f'tests of the environment "{name}" are missing: {have}'


def _version_notes(parts: list[Part]) -> Iterator[str]:
    first: dict[str, dict[str, str]] = {}
    for part in parts:
        for name, record in part.results.environments.items():
            if record.packages and first.setdefault(name, record.packages) != record.packages:
                yield f'the shards of the environment "{name}" had different package versions'


def _name(environment: str | None, index: int, count: int) -> str:
    return f"shard {index}/{count}" + (f' of "{environment}"' if environment else "")
