import threading
from collections import Counter
from contextlib import closing

from orchestrator.gate.scheduler import Scheduler
from orchestrator.machines import machine
from orchestrator.model.requests import WarmUp
from orchestrator.producers.pipeline.plan import Selection, make_plan
from orchestrator.producers.pipeline.shards import shard_of
from orchestrator.spec.pipeline import load


def test_a_backend_keeps_to_its_limit_while_others_fill_the_cores():
    scheduler, together = Scheduler(3, {"board": 1}), threading.Barrier(3, timeout=60)
    running, most = Counter(), Counter()

    def work(backend):
        running[backend] += 1
        most[backend] = max(most[backend], running[backend])
        together.wait()
        running[backend] -= 1

    for backend in ["board"] * 2 + ["cpu"] * 4:
        scheduler.submit((0,), lambda backend=backend: work(backend), backend)
    scheduler.run(lambda: None)
    assert most == {"board": 1, "cpu": 2}
    assert (scheduler.width("board"), scheduler.width("cpu")) == (1, 3)


def test_shards_cover_each_test_once_and_balance_by_duration(project):
    project.case("a")
    pipeline = load(project.pipeline(f"parameters = {{ n = {list(range(10))} }}"))
    tests = make_plan(pipeline, Selection(), None).tests
    durations = {test.id: 1.0 for test in tests} | {"s/a[3]@toy": 9.0}
    shards = [shard_of(tests, (index, 2), durations) for index in (1, 2)]
    assert sorted(test.id for shard in shards for test in shard) == sorted(durations)
    assert [sum(durations[test.id] for test in shard) for shard in shards] == [9, 9]


def test_an_idle_server_is_ended_when_memory_is_short_and_comes_back(project, monkeypatch):
    project.case("a")
    with closing(machine.Machine(load(project.pipeline()), print)) as here:
        idle = here._server("here", WarmUp(None))
        idle.start()
        process = idle.process
        here._server("here", WarmUp(None, preload=("json",)))
        assert process.poll() is None
        monkeypatch.setattr(machine, "memory_is_short", lambda: True)
        here._server("here", WarmUp(None, preload=("json",)))
        assert process.poll() is not None
        idle.start()
        assert idle.process.poll() is None
