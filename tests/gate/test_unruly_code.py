"""Cases that do what no test should, and a worker that dies under them."""

import psutil
import pytest

from orchestrator.worker.processes.children import LOG_END_BYTES

UNRULY = {
    "floods": """
        import os
        os.write(1, b"the head")
        for _ in range(300):
            os.write(1, bytes(range(256)) * 4096)
        os.write(2, b"the tail")
    """,
    "closes": "import os\nos.closerange(0, 1024)",
    "reads": "import sys\nassert sys.stdin.read() == ''",
    "moves": "import os\nos.chdir('/')",
    "leaves": """
        import pathlib, subprocess
        child = subprocess.Popen(["sleep", "600"], start_new_session=True)
        pathlib.Path(__file__).with_name("left.pid").write_text(str(child.pid))
    """,
    "poisons": "torch.relu = torch.tanh\ntorch.set_default_dtype(torch.float64)",
    "greedy": "kept = [bytearray(2**27) for _ in range(16)]\nimport time\ntime.sleep(60)",
    "quits": "import sys\nsys.exit(0)",
    "kills": """
        import os, pathlib, psutil
        marker = pathlib.Path("killed")
        if not marker.exists():
            marker.touch()
            lane = psutil.Process().parent()
            lane.parent().kill()
            lane.kill()
            os._exit(0)
    """,
    "z_after": "assert torch.get_default_dtype() == torch.float32",
}


@pytest.fixture(scope="module")
def run(shared_project):
    for name, text in UNRULY.items():
        shared_project.case(name, more=text)
    more = '[[overrides]]\ntest = "s/greedy@*"\nmemory = "1GiB"\n[diagnostics]\nwhen = "always"'
    shared_project.pipeline(more)
    return shared_project.run("--no-reduce", "--jobs", "1")


@pytest.mark.parametrize("name", sorted(UNRULY.keys() - {"greedy", "quits"}))
def test_it_is_judged_like_any_other(run, name):
    assert run[f"s/{name}@toy"]["outcome"] == "passed"


def test_a_log_keeps_its_head_and_tail(run):
    log = run.bundle("s/floods@toy").read("log.txt").decode()
    assert log.startswith("the head")
    assert log.endswith("the tail")
    assert len(log) < 2 * LOG_END_BYTES + 100


def test_no_child_is_left_behind(run, shared_project):
    assert not psutil.pid_exists(int((shared_project.root / "cases/left.pid").read_text()))


def test_a_memory_limit_ends_the_test(run):
    assert run["s/greedy@toy"]["message"] == "passed its memory limit of 1024 MiB"


def test_exiting_with_status_0_is_no_pass(run):
    assert (run["s/quits@toy"]["outcome"], run["s/quits@toy"]["kind"]) == ("failed", "crash")


def test_the_server_was_really_killed(run, shared_project):
    assert (shared_project.root / "killed").exists()


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("deed", "limit"), [("time.sleep(600)", "time"), ("KEPT.append(b'x' * 2**31)", "memory")]
)
def test_a_case_is_under_its_limits_in_the_reducer_too(warm, deed, limit):
    more = f"""
        import inspect, time
        KEPT = []
        if any("reduce/job" in frame.filename for frame in inspect.stack(0)):
            {deed}
            time.sleep(600)
    """
    warm.case("a", more=more)
    warm.pipeline('timeout = 3\nmemory = "1.5GiB"', '[backends.toy]\ncompiler = "toy:buggy"')
    result = warm.run()["s/a@toy"]
    assert (result["outcome"], result["kind"]) == ("failed", "compute")
    assert f"the reduction ended where the case passed its {limit} limit" in result["notes"]
