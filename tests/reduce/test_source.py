"""Bugs that no graph shows, and scripts that hold the user's own code."""

import ast

import pytest

DYNAMO = '[backends.b]\ncompiler = "inductor"\nstages = ["dynamo"]'
BUGGY = '[backends.b]\ncompiler = "toy:buggy"'
LAYERS = """
import math
from torch import nn

class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear = nn.Linear(width, width)

    def forward(self, x):
        return self.linear(x).relu() * math.sqrt(2)
"""
SHIFTING = """
def forward(self, x, y):
    h = self.block(x) + y
    flags = h.eq(1) >> 2
    return h.tanh() + flags
"""


def script_of(run):
    script = run.bundle("s/a@b").read("repro.py").decode()
    assert script in run.bundle("s/a@b").read("README.md").decode()
    return script


def definition(script, name):
    (found,) = (x for x in ast.walk(ast.parse(script)) if getattr(x, "name", "") == name)
    return "; ".join(map(ast.unparse, found.body))


def test_a_bug_in_tracing_ends_as_one_expression(warm):
    warm.write("layers.py", LAYERS)
    inputs = "[torch.randn(4, 8), torch.randn(8)]"
    warm.case("a", SHIFTING, inputs, "self.block = Block(8)", "from layers import Block")
    warm.pipeline(backends=DYNAMO)
    run = warm.run("--jobs", 1)
    script, reduction = script_of(run), run["s/a@b"]["reduction"]
    assert definition(script, "forward") == "return torch.zeros(1, dtype=torch.bool) >> 1"
    assert definition(script, "get_inputs") == "return []"
    assert "local" not in script and "Block" not in script and "math" not in script
    assert reduction["operators"] == ["aten.zeros.default", "aten.__rshift__.Scalar"]
    assert (reduction["minimal"], reduction["source"]) == (True, ["cases/a.py:11"])
    assert (run["s/a@b"]["stage"], reduction["probes"] <= 25) == ("dynamo", True)


PICKY = """
import torch, toy

def compile(program):
    return toy.buggy(program) if torch._dynamo.config.recompile_limit == 5 else program.module()
"""
SETTINGS = """
LIMIT = 5
torch._dynamo.config.verbose = True
torch._dynamo.config.recompile_limit = LIMIT
"""


@pytest.mark.exhaustive
def test_a_reduced_graph_keeps_only_the_setting_that_it_needs(warm):
    warm.write("picky.py", PICKY)
    warm.case("a", "x.sin().relu().cos()", more=SETTINGS)
    warm.pipeline(backends='[backends.b]\ncompiler = "picky:compile"')
    run = warm.run("--jobs", 1)
    script = script_of(run)
    assert run["s/a@b"]["reduction"]["operators"] == ["aten.relu.default"]
    assert "torch._dynamo.config.recompile_limit = 5\n" in script
    assert "verbose" not in script


@pytest.mark.exhaustive
def test_a_setting_that_the_model_makes_is_kept_by_reducing_the_source(warm):
    warm.write("picky.py", PICKY)
    warm.case("a", "x.sin().relu()", init="torch._dynamo.config.recompile_limit = 5")
    warm.pipeline(backends='[backends.b]\ncompiler = "picky:compile"')
    script = script_of(warm.run("--jobs", 1))
    assert "recompile_limit = 5" in definition(script, "__init__")
    assert definition(script, "forward") == "return x.relu()"


OPERATORS = """
import torch

@torch.library.custom_op("own::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x * 2

@twice.register_fake
def _(x):
    return torch.empty_like(x)

@torch.library.custom_op("own::thrice", mutates_args=())
def thrice(x: torch.Tensor) -> torch.Tensor:
    return x * 3

thrice.register_fake(lambda x: torch.empty_like(x))
"""
MENDED = "\n\ndef buggy(program, **_):\n    return program.module()\n"


def test_a_reduced_graph_holds_the_custom_operator_that_it_needs(warm, scripts):
    warm.write("own.py", OPERATORS)
    warm.case("a", "own.thrice(own.twice(x.sin()))", more="import own")
    warm.pipeline(backends=f'{BUGGY}\noptions.needs = ["twice"]')
    run = warm.run("--jobs", 1)
    script = scripts.fails_until_mended(run, "s/a@b", "AssertionError", "toy.py", MENDED)
    assert run["s/a@b"]["reduction"]["operators"] == ["own.twice.default"]
    assert definition(script, "twice") == "return x * 2"
    assert definition(script, "_") == "return torch.empty_like(x)"
    assert '"own::twice"' in script and "thrice" not in script and "import_file" not in script


WEIGHTS = "self.linear = nn.Linear(3, 3)"
FORMS = {
    "keywords": ("", "def get_inputs():\n    return {'x': torch.randn(2, 3)}"),
    "a bare tensor": ("", "def get_inputs():\n    return torch.randn(2, 3)"),
    "parameters": (
        "parameters = { rows = [2] }",
        "def get_inputs(rows):\n    return [torch.randn(rows, 3)]",
    ),
    "names that the script has too": (
        "",
        "import random\nmain = tuple = random.random()\n"
        "def get_inputs():\n    return [torch.randn(2, 3) + main + tuple + random.random()]",
    ),
    "sizes that vary": (
        "",
        "def get_calls():\n    for rows in (2, 4, 3):\n        yield [torch.randn(rows, 3)]",
    ),
    "outputs that come back": (
        "",
        "def get_calls():\n    y = yield [torch.randn(2, 3)]\n    yield [y + torch.randn(3)]",
    ),
    "a module by its name": (
        "",
        "import importlib\ndef get_inputs():\n"
        "    return [torch.randn(2, importlib.import_module('sizes').WIDTH)]",
    ),
    "a file": ("", "def get_inputs():\n    return [torch.randn(2, int(open('n.txt').read()))]"),
}
REMEMBERING = """
import pathlib, torch

def buggy(program):
    module, seen = program.module(), pathlib.Path({seen!r})

    def run(*args, **kwargs):
        y = module(*args, **kwargs)
        with seen.open("a") as file:
            print(y.flatten().tolist(), file=file)
        return y + 1

    return run
"""


@pytest.mark.parametrize("name", FORMS)
def test_an_unreduced_script_makes_the_gates_own_weights_and_inputs(warm, scripts, tmp_path, name):
    keys, functions = FORMS[name]
    seen = tmp_path / ".seen"
    warm.write("toy.py", REMEMBERING.format(seen=str(seen)))
    warm.write("n.txt", "3")
    warm.write("sizes.py", "WIDTH = 3")
    warm.case("a", "self.linear(x)", init=WEIGHTS, more=functions)
    warm.pipeline(f"{keys}\n[diagnostics]\ninclude_data = true", BUGGY)
    run = warm.run("--no-reduce")
    in_gate = seen.read_text().splitlines()
    seen.unlink()
    (test_id,) = run.results
    script = scripts.fails_until_mended(run, test_id, "AssertionError", "toy.py", MENDED)
    assert seen.read_text().splitlines() == in_gate[:1]
    assert "class Model" in script and "Case" not in script
    assert ("chdir" in script) == (name in ("a file", "a module by its name"))


def test_a_case_that_cannot_be_inlined_says_so(warm):
    warm.write("own.py", "SIZE = 3")
    warm.case("a", inputs="[torch.ones(vars(own)['SIZE'])]", more="import own")
    warm.pipeline(backends=BUGGY)
    run = warm.run("--no-reduce")
    assert "Case.from_file" in script_of(run)
    assert any("the module own is used as a value" in note for note in run["s/a@b"]["notes"])


CARELESS = """
import torch

def buggy(program):
    def run(*inputs):
        with torch.autocast("cpu", enabled=False):
            return program.module()(*(x.clamp(0, 1) for x in inputs))

    return run
"""


@pytest.mark.parametrize(
    ("keys", "case"),
    [
        ("raises = true", ["nn.functional.binary_cross_entropy(x / 4, x)", "[torch.ones(2) * 2]"]),
        ('autocast = "bfloat16"', ["x @ x.T", "[torch.rand(2, 2)]"]),
    ],
)
def test_a_script_calls_both_sides_as_the_gate_did(warm, scripts, keys, case):
    warm.write("toy.py", CARELESS)
    warm.case("a", *case)
    warm.pipeline(f"{keys}\n[diagnostics]\ninclude_data = true", BUGGY)
    scripts.fails_until_mended(warm.run("--no-reduce"), "s/a@b", "AssertionError", "toy.py", MENDED)
