"""Signals, disks and rivals: nothing is lost, and nothing is falsely green."""

import ctypes
import errno
import json
import re
import signal
import time
from pathlib import Path

import psutil
import pytest
from support import Run

from orchestrator import cli
from orchestrator.machines import servers

WAITS = """
    import pathlib, subprocess, time
    if pathlib.Path("wait").exists():
        subprocess.Popen(["sleep", "600"])
        pathlib.Path("waiting").touch()
        time.sleep(600)
"""


def started_until_waiting(project, *flags):
    (project.root / "wait").touch()
    process = project.start("run", "--jobs", "1", *flags)
    while not (project.root / "waiting").exists():
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.05)
    return process, psutil.Process(process.pid).children(recursive=True)


def survivors(processes):
    _, alive = psutil.wait_procs(processes, timeout=20)
    return [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]


@pytest.mark.sampled(2)
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_every_child_and_leaves_valid_reports(project, number):
    project.case("a")
    project.case("b", more=WAITS)
    project.case("c")
    project.pipeline()
    process, children = started_until_waiting(project)
    rival = project.run()
    assert (rival.status, "another run is writing" in rival.output) == (3, True)
    process.send_signal(number)
    output, _ = process.communicate(timeout=60)
    run = Run(process.returncode, output, project.root / "artifacts")
    assert (run.status, run.report["complete"]) == (1, False)
    assert list(run.column("outcome").values()) == ["passed", "not_run", "not_run"]
    assert survivors(children) == []


@pytest.mark.exhaustive
def test_after_sigkill_no_worker_and_no_green_report_is_left(warm):
    warm.case("b", more=WAITS)
    warm.pipeline()
    assert warm.run().status == 0
    process, children = started_until_waiting(warm, "--no-cache")
    process.kill()
    process.communicate()
    assert len(children) >= 4
    assert survivors(children) == []
    assert not json.loads((warm.root / "artifacts/results.json").read_text())["complete"]
    assert "<error" in (warm.root / "artifacts/junit.xml").read_text()


def test_a_cancelled_reduction_publishes_its_best_so_far(project):
    compiler = """
        import pathlib, time, toy
        def compile(program):
            calls = sum(node.op == "call_function" for node in program.graph.nodes)
            if calls < 2:
                pathlib.Path("waiting").touch()
                time.sleep(600)
            return toy.buggy(program, "compile")
    """
    project.write("slow.py", compiler)
    project.case("a", "x.sin().relu().cos().sin().cos().relu()")
    project.pipeline("", '[backends.b]\ncompiler = "slow:compile"')
    process, _ = started_until_waiting(project)
    process.terminate()
    run = Run(process.wait(60), "", project.root / "artifacts")
    process.communicate()
    reduction = run["s/a@b"]["reduction"]
    assert (run.status, reduction["ops_after"], reduction["minimal"]) == (1, 2, False)
    assert "repro.py" in run.bundle("s/a@b").namelist()


def test_only_files_that_regress_wrote_are_deleted(warm):
    warm.case("a")
    warm.pipeline("", '[backends.toy]\ncompiler = "toy:buggy"')
    mine = warm.write("artifacts/diagnostics/mine.zip", "mine")
    old = warm.root / "artifacts" / warm.run("--no-reduce")["s/a@toy"]["bundle"]
    assert old.exists()
    warm.pipeline()
    assert warm.run().status == 0
    assert (old.exists(), mine.exists()) == (False, True)


def test_an_artifacts_folder_that_cannot_be_written_is_exit_3(warm):
    warm.case("a")
    warm.pipeline()
    warm.write("taken", "")
    run = warm.run("--artifacts", "taken/artifacts")
    assert (run.status, run.output) == (3, "cannot write taken/artifacts: Not a directory\n")


def test_a_read_only_artifacts_folder_is_exit_3(project):
    def obey_permissions():
        # Root would write all the same. For any other user the call fails, and need not succeed.
        pr_capbset_drop, cap_dac_override = 24, 1
        ctypes.CDLL(None).prctl(pr_capbset_drop, cap_dac_override)

    project.case("a")
    project.pipeline()
    (project.root / "artifacts").mkdir(mode=0o555)
    process = project.start("run", preexec_fn=obey_permissions)
    output, _ = process.communicate()
    assert process.returncode == 3
    assert re.fullmatch(r"cannot write \S*artifacts: Permission denied\n", output)


def test_a_disk_that_fills_up_is_exit_3_and_leaves_no_green_report(warm, monkeypatch):
    warm.case("a")
    warm.pipeline()
    write_text = Path.write_text

    def full_disk(path, text, **options):
        if path.name.startswith(".report.html") and writes:
            raise OSError(errno.ENOSPC, "No space left on device")
        writes.extend([path] * path.name.startswith(".report.html"))
        return write_text(path, text, **options)

    writes = []
    monkeypatch.setattr(Path, "write_text", full_disk)
    run = warm.run()
    assert (run.status, run.report["complete"]) == (3, False)
    assert "No space left on device" in run.output
    assert not list(run.artifacts.glob(".*.partial"))


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "trouble", ["raise RuntimeError('no licence')", "import time; time.sleep(600)"]
)
def test_tests_run_although_the_warm_up_fails_or_hangs(project, monkeypatch, capsys, trouble):
    project.write("site/troubled.py", trouble)
    project.case("a")
    path = project.pipeline()
    settings = f'preload = ["troubled"]\nvariables = {{ PYTHONPATH = "{project.root / "site"}" }}\n'
    path.write_text(path.read_text().replace("[backends", settings + "[backends"))
    if "sleep" in trouble:
        monkeypatch.setattr(servers, "WARM_UP_SECONDS", 3)
    assert cli.main(["run", "-f", str(path)]) == 0
    assert "warming up function failed" in capsys.readouterr().out
