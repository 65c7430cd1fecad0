"""Compilers from outside that have stages of their own."""

import pytest
from backends.shipped import adopt, dumped
from support import REPOSITORY, case_text, run_reproducer

STAGED = """
import torch

def rewrite(program, to="tanh"):
    for node in program.graph.find_nodes(op="call_function", target=torch.ops.aten.tanh.default):
        node.target = getattr(torch.ops.aten, to).default
    program.graph_module.recompile()
    return program

def assemble(program):
    return [program]

def link(parts):
    return parts[0].module()

STAGES = [rewrite, assemble, link]
TWICE = [rewrite, rewrite, link]

def opaque(program):
    return lambda x: program.module()(x)

def boastful(program):
    return program.module()

boastful.promises = ["mutations"]
"""
OPAQUE = '"staged:opaque"\nstages = [{{ name = "compile", {} }}]'


def test_torchscript_is_judged_injected_and_reduced(warm):
    adopt(warm, "suites/torchscript")
    warm.case("lacking", "def forward(self, x):\n    return -x", '{"x": torch.randn(2)}')
    lacking = warm.run("-k", "lacking", "--no-reduce")["models/lacking@script"]
    assert lacking["kind"] == "unsupported"
    run = warm.run("-k", "detector", "--jobs", 1, verify=True)
    caught = run["models/detector@script+wrong_sigmoid"]
    assert run.status == 0
    assert caught["reduction"]["operators"] == ["aten.sigmoid.default"]
    assert caught["reduction"]["verified"]
    assert {"trace", "freeze", "load"} <= run["models/detector@script"]["stage_seconds"].keys()
    assert "aten::sigmoid" in dumped(run, "models/detector@script")["freeze.txt"].read_text()


def test_the_manual_shows_the_whole_plugin():
    source = (REPOSITORY / "suites/torchscript/torchscript.py").read_text()
    assert len(source.splitlines()) < 80
    assert source in (REPOSITORY / "docs/plugins.md").read_text()


def test_the_original_case_is_reproduced_with_its_keywords_and_dataclass(warm, tmp_path):
    forward = "def forward(self, x, y):\n    return Pair(x.relu(), y + 1)"
    pair = """
        import dataclasses

        @dataclasses.dataclass
        class Pair:
            first: torch.Tensor
            second: torch.Tensor
    """
    warm.case("net", forward, '{"y": torch.ones(1), "x": torch.ones(2)}', more=pair)
    warm.pipeline(backends='[backends.toy]\ncompiler = "toy:buggy"')
    ended = run_reproducer(warm.run("--no-reduce").bundle("s/net@toy"), tmp_path / "bundle")
    assert "AssertionError: Tensor-likes are not close" in ended.stderr


def test_the_first_stage_at_fault_is_named(warm):
    warm.write("staged.py", STAGED)
    warm.case("net", "x.relu().tanh()")
    warm.pipeline(backends='[backends.own]\ncompiler = "staged:STAGES"\noptions.to = "cos"')
    result = warm.run()["s/net@own"]
    assert (result["kind"], result["stage"]) == ("compute", "rewrite")
    assert result["reduction"]["operators"] == ["aten.tanh.default"]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ('"staged:STAGES"\nstages = ["rewrite"]', None),
        ('"staged:STAGES"\nstages = ["rewrite", "assemble"]', 'after its stage "assemble"'),
        ('"staged:STAGES"\nstages = ["lnk"]', "It has export, rewrite, assemble, link"),
        ('"staged:TWICE"', "needs a name of its own for each stage"),
        ('"staged:STAGES"\noptions.too = "cos"', 'has no stage that takes the option "too"'),
        ('"staged:STAGES"\nstages = ["assemble", "link"]\noptions.to = "cos"', 'option "to"'),
        ('"staged:boastful"', 'Did you mean "mutation"?'),
        (OPAQUE.format('check_not = "relu"'), "no text to check"),
        (OPAQUE.format("max_undelegated = 0"), "no text to check"),
        (OPAQUE.format('max_bytes = "1KiB"'), "no bytes to count"),
    ],
)
def test_a_list_of_stages_may_stop_early_but_must_make_sense(warm, keys, said):
    warm.write("staged.py", STAGED)
    warm.case("net")
    warm.pipeline(backends=f"[backends.own]\ncompiler = {keys}")
    run = warm.run()
    assert run.status == (3 if said else 0)
    assert said is None or said in run["s/net@own"]["message"]


def test_any_name_and_any_option_reaches_the_function(warm):
    source = """
        import datetime

        def compile(program, **options):
            day = datetime.date(2024, 2, 29)
            assert options == {"class": 'a"\\n', "function": [day], "é-1": float("inf")}, options
            return program.module()
    """
    warm.write("model.py", source)
    warm.write("pkg/compile.py", source)
    warm.write("pkg/__init__.py", "from .compile import compile")
    warm.case("net")
    options = r'options = { class = "a\"\n", function = [2024-02-29], "é-1" = inf }'
    names = {"variable": "model:compile", "shadowed": "pkg.compile:compile"}
    backends = (f'[backends.{x}]\ncompiler = "{name}"\n{options}\n' for x, name in names.items())
    warm.pipeline(backends="".join(backends))
    assert list(warm.run("--no-reduce").column("outcome").values()) == ["passed"] * 2


def test_an_error_in_a_stage_s_own_line_is_named_after_the_stage(examine):
    report = examine(case_text(), "operator:add")
    assert report.failure.signature.cause.endswith(" in do_compile")
