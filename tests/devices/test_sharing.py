import threading
from contextlib import closing
from types import SimpleNamespace

from orchestrator.gate.gpus import JOBS_PER_GPU, pools_of
from orchestrator.gate.scheduler import Pool, Scheduler
from orchestrator.machines.machine import Machine
from orchestrator.model.device_names import OUT_OF_MEMORY
from orchestrator.model.evidence import Attempt
from orchestrator.model.reports import Failure, Report, Signature
from orchestrator.model.tests import Test
from orchestrator.model.trials import Backend as WorkerBackend
from orchestrator.model.trials import CaseRef, Trial
from orchestrator.spec.tables import Backend


def test_backends_on_one_gpu_share_its_limit():
    keys = {"a": {"device": "cuda"}, "b": {"device": "cuda:0", "jobs": 1}, "cpu": {}}
    keys["c"] = {"device": "cuda:1", "jobs": 9}
    backends = {name: Backend(compiler="inductor", **given) for name, given in keys.items()}
    assert pools_of(backends) == [Pool({"a", "b"}, JOBS_PER_GPU), Pool({"c"}, 9)]


def test_a_full_gpu_leaves_the_other_cores_to_the_cpu():
    scheduler = Scheduler(4, {}, [Pool(frozenset("ab"), 2)])
    running, rounds = [], []
    together = threading.Barrier(4, lambda: (rounds.append(running[:]), running.clear()), 60)
    for backend in ["a", "b"] * 2 + ["cpu"] * 4:
        scheduler.submit((0,), lambda x=backend: (running.append(x), together.wait()), backend)
    scheduler.run(lambda: None)
    assert [names.count("cpu") for names in rounds] == [2, 2]
    assert (scheduler.width("a"), scheduler.width("cpu")) == (2, 4)


def test_a_test_that_found_no_room_runs_again_with_the_gpu_to_itself(tmp_path):
    on_gpu, neighbours, is_in, was_refused = [], [], threading.Event(), threading.Event()

    class Crowded(Machine):
        def environment(self, name):
            pass

        def _attempt(self, test):
            if test.case == "neighbour":
                on_gpu.append(test)
                is_in.set()
                was_refused.wait(60)
                on_gpu.remove(test)
                return Attempt(Report())
            neighbours.append(len(on_gpu))
            failure = Failure(Signature("infrastructure", "run", OUT_OF_MEMORY), "")
            was_refused.set()
            return Attempt(Report(failure if neighbours[-1] else None))

    def on(device, name):
        trial = Trial("", CaseRef("python", ""), WorkerBackend("inductor", device=device))
        return Test("s", name, "b", "e", trial)

    with closing(Crowded(SimpleNamespace(root=tmp_path, state=tmp_path), print)) as machine:
        threading.Thread(target=machine.attempt, args=(on("cuda:0", "neighbour"),)).start()
        is_in.wait(60)
        assert machine.attempt(on("cuda", "large")).failure is None
    assert neighbours == [1, 0]
