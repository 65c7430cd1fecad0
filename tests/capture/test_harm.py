"""A captured program does, writes and prints what it would alone."""

import json
import os
import pty
import signal
import subprocess
import sys
import time

import pytest
from support import REGRESS, REPOSITORY, clean_environment

from capture.recorded import record, unjudged

SAVES_ON_A_SIGNAL = """
    import pathlib, signal, time
    heard = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: heard.append(number))
    pathlib.Path("ready").touch()
    while not heard:
        time.sleep(0.01)
    time.sleep(float(__import__("sys").argv[1]))
    pathlib.Path("saved").write_text(str(len(heard)))
"""


def test_its_output_weights_random_stream_descriptors_and_children_are_its_own(programs):
    own = programs.write("own/sitecustomize.py", "import sys\nsys.customized = True").parent
    programs.write("orchestrator/__init__.py", "WHOSE = 'its own'")
    env = {"PYTHONPATH": f"{own}{os.pathsep}{REPOSITORY}"}
    command = [sys.executable, "sound.py"]
    alone = subprocess.check_output(command, cwd=programs.root, env=os.environ | env, text=True)
    recording = record(programs, "sound.py", env=env)
    assert alone.endswith("True its own\n")
    assert recording.ended.log == alone
    assert unjudged(recording) == []
    names = ["Model:train", "Model:eval", "Tanh:train", "Shift:train", "counting", "lambda"]
    names += ["shifted", "lambda#2", "lambda#3"]
    assert [x.name for x in recording.calls.values()] == [f"sound.py::{x}" for x in names]


def test_eager_writes_none_of_its_files(programs):
    recording = record(programs, "best_checkpoint.py")
    losses = list(map(float, (programs.root / "losses.txt").read_text().split()))
    assert (len(losses), unjudged(recording)) == (100, [])
    assert f"at the end of the program: {min(losses)}" in recording.ended.log


@pytest.mark.parametrize(
    ("number", "send", "seconds"),
    [(signal.SIGINT, os.killpg, 3), (signal.SIGTERM, os.killpg, 1), (signal.SIGTERM, os.kill, 1)],
)
def test_a_signal_reaches_it_once_and_it_gets_its_time(project, number, send, seconds):
    project.write("job.py", SAVES_ON_A_SIGNAL)
    command = ["capture", "--", sys.executable, "job.py", seconds]
    process = project.start(*command, start_new_session=True)
    while not (project.root / "ready").exists():
        assert process.poll() is None
        time.sleep(0.02)
    send(process.pid, number)
    output, _ = process.communicate()
    assert (project.root / "saved").read_text() == "1"
    assert "the program was interrupted" in output


def test_it_keeps_its_terminal_and_its_descriptors(project):
    (terminal, screen), (reading, writing) = pty.openpty(), os.pipe()
    program = f"import os; os.write({writing}, repr(list(map(os.isatty, range(3)))).encode())"
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), screen)
    command = [*REGRESS, "capture", "--", sys.executable, "-c", program]
    subprocess.run(
        command, cwd=project.root, env=clean_environment(), pass_fds=[writing], **streams
    )
    os.close(writing)
    assert os.read(reading, 100) == b"[True, True, True]"
    for descriptor in (terminal, screen, reading):
        os.close(descriptor)


@pytest.mark.parametrize("after_a_run", [False, True])
def test_its_own_results_stay_and_ours_go_below(project, after_a_run):
    if after_a_run:
        project.regress("capture", "--", "true")
    write = "mkdir -p artifacts; echo '{\"accuracy\": 1}' > artifacts/results.json"
    for _ in range(2):
        process = project.start("capture", "--", "sh", "-c", write)
        assert "artifacts/regress/report.html" in process.communicate()[0]
    folder = project.root / "artifacts"
    assert json.loads((folder / "results.json").read_text()) == {"accuracy": 1}
    assert json.loads((folder / "regress" / "results.json").read_text())["complete"]
    assert not (folder / "junit.xml").exists()


def test_a_batch_does_not_bring_its_data_set(programs):
    program = """
        import backends, torch
        data = torch.ones(50_000, 1000)
        torch.compile(lambda x: torch.tanh(x), backend=backends.swapped)(data[8:16])
    """
    programs.write("job.py", program)
    recording = record(programs, "job.py")
    (calls,) = recording.calls.values()
    assert sum(len(x.cases) for x in calls.verdicts) == 2
    assert sum(x.stat().st_size for x in recording.folder.rglob("*")) < 2**20
