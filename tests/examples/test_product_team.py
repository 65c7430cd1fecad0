"""examples/product_team: a package with keywords, checkpoints and a KV cache."""

import subprocess
import sys

import pytest
from backends.shipped import adopt, script_of
from support import REPOSITORY

FORGETFUL = """
import copy

def compile(program):
    module = program.module()
    return lambda *args, **kwargs: copy.deepcopy(module)(*args, **kwargs)
"""


@pytest.fixture(scope="module")
def team(shared_warm):
    """pip installs the package beside the pipeline, since the warm environment is not built."""

    def add_backend(pipeline):
        pipeline["backends"]["forgetful"] = {"compiler": "forgetful:compile"}

    adopt(shared_warm, "examples/product_team", add_backend)
    shared_warm.write("forgetful.py", FORGETFUL)
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-index",
        "--no-deps",
        "--no-build-isolation",
    ]
    subprocess.run([*pip, "--target", ".", "."], cwd=shared_warm.root, check=True)
    return shared_warm


def test_its_tests_are_listed_without_an_environment(project):
    listed = project.regress("list", "-f", REPOSITORY / "examples/product_team/pipeline.toml")
    assert "decoding/generate[small-bfloat16]@phone" in listed.output.split()
    assert listed.output.count("@") == 18


@pytest.mark.exhaustive
def test_prefill_and_decode_pass_on_the_real_compilers(team):
    phone = team.run("--backend", "phone", "-k", "small-bfloat16", "--no-reduce")
    assert phone.column("outcome") == {"decoding/generate[small-bfloat16]@phone": "passed"}
    scored = team.run("--backend", "phone", "-k", "score[base]", "--no-reduce")
    assert scored.column("outcome") == {"scoring/score[base]@phone": "passed"}
    server = team.run("--backend", "server", "-k", "small-float32", "--no-reduce")
    assert server.column("outcome") == {"decoding/generate[small-float32]@server": "passed"}


@pytest.mark.exhaustive
def test_a_compiler_that_loses_state_is_caught_at_the_first_decode_step(team):
    run = team.run("--backend", "forgetful", "-k", "small-float32", verify=True)
    (result,) = run.results.values()
    assert result["kind"] == "compute"
    assert result["message"].startswith("call 1, output logits:")
    assert result["reduction"]["verified"]
    assert result["reduction"]["ops_after"] <= 2
    assert script_of(run, result["id"]).count("    yield ") == 2
