import json
from pathlib import Path

import pytest
from samples import result, run_of, save

PIPELINE = """
version = 1
environments.old = { requires = [], python = "3.10" }
environments.new.requires = []
environments.unused.requires = []
backends.a = { environment = "old", compiler = "inductor" }
backends.b = { environment = "new", compiler = "inductor" }
suites.m.cases = ["*.py"]
suites.operators = { source = "operators", default = false }
"""


@pytest.fixture
def matrix(command):
    Path("pipeline.toml").write_text(PIPELINE)
    for name in "xyz":
        Path(f"{name}.py").touch()

    def matrix(*flags):
        status, said = command("matrix", *flags)
        assert status == 0 and said.count("\n") == 1 and not Path(".regress").exists()
        return json.loads(said)["include"]

    return matrix


def names(jobs):
    return [f"{job['environment']} {job['shard']}" for job in jobs]


def test_each_environment_in_use_gets_a_job_with_its_python(matrix):
    assert names(matrix()) == ["new 1/1", "old 1/1"]
    assert [job["python"] for job in matrix("--backend", "a")] == ["3.10"]


def test_there_are_no_more_shards_than_tests(matrix):
    assert names(matrix("--backend=a", "--shards=9")) == ["old 1/3", "old 2/3", "old 3/3"]


def test_durations_size_the_jobs(matrix):
    save(run_of(*(result(f"operators/{n}@a", seconds=100) for n in range(10))), "last")
    jobs = matrix("--suite=operators", "--durations=last")
    assert names(jobs) == ["new 1/1", "old 1/2", "old 2/2"]


@pytest.mark.parametrize(
    ("flags", "reason"),
    [(["--suite=operators", "--shards=129"], "at most 256"), (["-k", "absent"], "no test")],
)
def test_a_matrix_that_github_would_refuse_is_refused(matrix, command, flags, reason):
    status, said = command("matrix", *flags)
    assert status == 2 and reason in said
