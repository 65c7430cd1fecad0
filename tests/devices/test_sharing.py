import threading
from types import SimpleNamespace

from orchestrator.run.gpus import JOBS_PER_GPU, SharingGpus, pools_of
from orchestrator.run.scheduler import Pool, Scheduler
from orchestrator.shared.device_names import OUT_OF_MEMORY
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


def test_a_test_that_found_no_room_runs_again_with_the_gpu_to_itself():
    on_gpu, company, is_in, was_refused = [], [], threading.Event(), threading.Event()

    def attempt(test, expect_failure):
        failure = None
        if test.name == "neighbour":
            on_gpu.append(test)
            is_in.set()
            was_refused.wait(60)
            on_gpu.remove(test)
        else:
            company.append(len(on_gpu))
            failure = SimpleNamespace(message=OUT_OF_MEMORY) if on_gpu else None
            was_refused.set()
        return SimpleNamespace(report=SimpleNamespace(failure=failure))

    def on(device, name):
        return SimpleNamespace(
            name=name, trial=SimpleNamespace(backend=Backend(compiler="inductor", device=device))
        )

    executor = SharingGpus(SimpleNamespace(attempt=attempt, scratch=None))
    threading.Thread(target=executor.attempt, args=(on("cuda:0", "neighbour"), False)).start()
    is_in.wait(60)
    assert executor.attempt(on("cuda", "large"), False).report.failure is None
    assert company == [1, 0]
