"""A real Dask cluster on loopback."""

import json
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack

import psutil
import pytest
from support import Run, clean_environment

from orchestrator.machines import cluster as cluster_module

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
BACKEND = '[backends.toy]\ncompiler = "toy:buggy"'
# Its first run says where it is, and stays there.
STALLING = """
import os, pathlib, time
mark = pathlib.Path({mark!r})
if not mark.exists():
    mark.write_text(f"{{os.getpid()}} {{__file__}}")
    time.sleep(600)
"""


class Cluster:
    def __init__(self, folder, stack):
        self.folder, self.stack = folder, stack
        file = folder / "scheduler.json"
        self.scheduler = self.start("scheduler", "--port", "0", "--scheduler-file", file)
        self.address = json.loads(text_of(file))["address"]

    def add_worker(self):
        flags = ["--nthreads", "1", "--no-nanny", "--local-directory", self.folder]
        return self.start("worker", self.address, *flags)

    def start(self, *arguments):
        command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK]
        process = subprocess.Popen(command, cwd=self.folder, env=clean_environment())
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        return process


@pytest.fixture
def cluster(tmp_path):
    (tmp_path / "cluster").mkdir()
    with ExitStack() as stack:
        yield Cluster(tmp_path / "cluster", stack)


@pytest.fixture
def mark(project, tmp_path):
    project.case("stalls", "x + 1", more=STALLING.format(mark=str(tmp_path / "mark")))
    project.pipeline(backends=BACKEND)
    return tmp_path / "mark"


def wait_for(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def text_of(path):
    wait_for(lambda: path.exists() and path.read_text())
    return path.read_text()


def finished(project, host):
    output, _ = host.communicate(timeout=300)
    print(output)
    return Run(host.returncode, output, project.root / "artifacts")


@pytest.mark.exhaustive
def test_a_worker_killed_in_a_test_loses_and_doubles_nothing(project, cluster, mark):
    for name in "abc":
        project.case(name, "x.sin()")
    project.case("wrong", "torch.relu(x.cos() - 0.5).exp()")
    workers = [cluster.add_worker(), cluster.add_worker()]
    host = project.start("run", "--scheduler", cluster.address, "--jobs", 2)
    pid, file = text_of(mark).split(" ", 1)
    ancestors = {process.pid for process in psutil.Process(int(pid)).parents()}
    [victim] = [worker for worker in workers if worker.pid in ancestors]
    victim.kill()
    run = finished(project, host)

    assert file.startswith(str(cluster.folder))
    assert run.status == 1
    assert [(x["case"], x["outcome"]) for x in run.report["results"]] == [
        *((name, "passed") for name in ("a", "b", "c", "stalls")),
        ("wrong", "failed"),
    ]
    reduction = run["s/wrong@toy"]["reduction"]
    assert (reduction["operators"], reduction["verified"]) == (["aten.relu.default"], True)
    assert reduction["source"][0].startswith("cases/wrong.py:")
    assert {"repro.py", "local/toy.py"} <= set(run.bundle("s/wrong@toy").namelist())


@pytest.mark.exhaustive
def test_nothing_lives_on_after_the_host_is_killed(project, cluster, mark):
    worker = psutil.Process(cluster.add_worker().pid)
    host = project.start("run", "--scheduler", cluster.address)
    text_of(mark)
    assert worker.children()
    host.send_signal(signal.SIGKILL)
    assert not finished(project, host).report["complete"]
    wait_for(lambda: not worker.children())


@pytest.mark.exhaustive
def test_a_lost_scheduler_is_an_infrastructure_error(project, cluster, mark):
    cluster.add_worker()
    host = project.start("run", "--scheduler", cluster.address)
    text_of(mark)
    cluster.scheduler.kill()
    run = finished(project, host)
    assert (run.status, run["s/stalls@toy"]["kind"]) == (3, "infrastructure")
    assert "scheduler was lost" in run["s/stalls@toy"]["message"]


def test_an_address_that_does_not_answer_is_named(project, command, mark, monkeypatch):
    monkeypatch.setattr(cluster_module, "CONNECT_SECONDS", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        status, said = command("run", "-f", project.root / "pipeline.toml", "--scheduler", address)
    assert (status, said) == (3, f"no Dask scheduler answers at {address}\n")


def test_a_malformed_address_is_a_usage_error(project, command, mark):
    status, said = command("run", "-f", project.root / "pipeline.toml", "--scheduler", "bogus://")
    assert status == 2 and "tcp://HOST:PORT" in said
