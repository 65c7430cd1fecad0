"""regress list"""

from __future__ import annotations

import argparse
import sys
from contextlib import closing

from orchestrator.commands import _flags
from orchestrator.model.errors import GREEN, InfrastructureError
from orchestrator.producers.pipeline.plan import Plan, Selection, make_plan
from orchestrator.producers.pipeline.shards import durations_in, shard_of
from orchestrator.spec.pipeline import Pipeline, load


def configure(parser: argparse.ArgumentParser) -> None:
    _flags.add_pipeline(parser)
    _flags.add_selection(parser)
    _flags.add_shard(parser)


def main(arguments: argparse.Namespace) -> int:
    chosen = arguments.suites, arguments.backends, arguments.keywords, arguments.environment
    tests = _plan(load(arguments.file), Selection(*chosen)).tests
    if broken := next((test.broken for test in tests if test.broken), None):
        raise InfrastructureError(broken)
    if arguments.shard:
        tests = shard_of(tests, arguments.shard, durations_in(arguments.durations))
    sys.stdout.writelines(f"{test.id}\n" for test in tests if not test.optional)
    return GREEN


def _plan(pipeline: Pipeline, selection: Selection) -> Plan:
    if not any(pipeline.file.suites[suite].source for suite, _ in selection.pairs(pipeline)):
        return make_plan(pipeline, selection, lambda *_: ())
    # Only a source needs a worker, and the imports that come with one.
    from orchestrator.gate.cache.store import Cache
    from orchestrator.machines.machine import Machine
    from orchestrator.producers.pipeline.run import plan_on

    with closing(Machine(pipeline, lambda text: print(text, file=sys.stderr))) as machine:
        return plan_on(machine, Cache(pipeline, machine.scratch, True), pipeline, selection)
