"""examples/product_team: a package with keywords, checkpoints and a KV cache."""

import shutil

from backends.shipped import adopt, script_of
from support import REPOSITORY

FORGETFUL = """
import copy

def compile(program):
    module = program.module()
    return lambda *args, **kwargs: copy.deepcopy(module)(*args, **kwargs)
"""


def adopt_with_package(warm, change=lambda pipeline: None):
    """The package lies beside the pipeline, since the warm environment installs nothing."""
    adopt(warm, "examples/product_team", change)
    shutil.move(warm.root / "src/storyteller", warm.root)


def test_its_tests_are_listed_without_an_environment(project):
    listed = project.regress("list", "-f", REPOSITORY / "examples/product_team/pipeline.toml")
    assert "decoding/generate[small-bfloat16]@phone" in listed.output.split()
    assert listed.output.count("@") == 18


def test_prefill_and_decode_pass_on_the_real_compilers(warm):
    adopt_with_package(warm)
    phone = warm.run("--backend", "phone", "-k", "small", "--jobs", 1, "--no-reduce")
    assert list(phone.column("outcome").values()) == ["passed"] * 3
    server = warm.run("--backend", "server", "-k", "small-float32", "--no-reduce")
    assert server.column("outcome") == {"decoding/generate[small-float32]@server": "passed"}


def test_a_compiler_that_loses_state_is_caught_at_the_first_decode_step(warm):
    def add_backend(pipeline):
        pipeline["backends"] = {"forgetful": {"compiler": "forgetful:compile"}}

    adopt_with_package(warm, add_backend)
    warm.write("forgetful.py", FORGETFUL)
    run = warm.run("-k", "small-float32", verify=True)
    (result,) = run.results.values()
    assert result["kind"] == "compute"
    assert result["message"].startswith("call 1, output logits:")
    assert result["reduction"]["verified"]
    assert result["reduction"]["ops_after"] <= 2
    assert script_of(run, result["id"]).count("    yield ") == 2
