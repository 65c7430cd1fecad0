"""A compiler does under the cache's watcher what it does alone."""

import pytest

COMPILERS = """
import pathlib, subprocess, tempfile

BUSY_SHELL = '''
set -e
for round in $(seq 150); do
    true & true & true &
    cd /; test -d /usr; cd "$0"; : < /dev/null
done
wait
'''

def is_watched():
    return "Seccomp_filters:\\t{}".format({outer}) not in open("/proc/self/status").read()

def with_background_jobs(program):
    subprocess.run(["dash", "-c", BUSY_SHELL, tempfile.gettempdir()], check=True)
    return program.module()

def shy(program):
    assert not is_watched(), "someone is looking"
    return program.module()

def failing_once(program, marker):
    if not pathlib.Path(marker).exists():
        pathlib.Path(marker).touch()
        raise RuntimeError("a race")
    return program.module()
"""


@pytest.fixture
def run_on(warm):
    with open("/proc/self/status") as status:
        outer = next(line.split()[1] for line in status if line.startswith("Seccomp_filters"))
    warm.write("watched.py", COMPILERS.replace("{outer}", outer))
    warm.case("a")

    def run_on(compiler, *flags, more=""):
        warm.pipeline(backends=f'[backends.b]\ncompiler = "watched:{compiler}"\n{more}')
        return warm.run("--no-reduce", *flags)["s/a@b"]

    return run_on


def test_a_shell_script_with_background_jobs_passes(run_on):
    assert run_on("with_background_jobs")["outcome"] == "passed"


def test_nothing_is_watched_when_nothing_is_cached(run_on):
    result = run_on("shy", "--no-cache")
    assert (result["outcome"], result["notes"]) == ("passed", [])


def test_a_failure_that_needs_the_watcher_does_not_count_and_is_not_cached(run_on):
    result = run_on("shy")
    assert result["outcome"] == "passed" and "someone is looking" in result["caveats"][0]
    assert not run_on("shy")["cached"]


def test_a_failure_that_the_watcher_had_no_hand_in_is_still_flaky(run_on, tmp_path):
    options = f'options = {{ marker = "{tmp_path / "marker"}" }}'
    assert run_on("failing_once", more=options)["outcome"] == "flaky"
