"""torch.compile's settings. Most stop before Inductor itself, which is slow."""

import pytest
from backends.shipped import script_of

BREAKS = """
def forward(self, x):
    y = x.relu()
    if len(x) > 1:
        return y
    torch._dynamo.graph_break()
    return y.sin()
"""
OWN = """
import torch

def wrong_tanh(module, inputs, options):
    for node in module.graph.nodes:
        if node.target in (torch.tanh, torch.ops.aten.tanh.default):
            node.target = getattr(torch, options["to"])
    module.recompile()
    return module.forward

def inspecting(module, inputs):
    assert torch.get_num_threads() == 2
    assert any(isinstance(x, torch.SymInt) for x in inputs)
    return module.forward
"""


def backend(name, keys):
    return f'[backends.{name}]\ncompiler = "inductor"\n{keys}\n'


@pytest.mark.exhaustive
def test_a_graph_break_in_a_later_call_breaks_the_limit(warm):
    calls = "def get_calls():\n    yield [torch.ones(2)]\n    yield [torch.ones(1)]"
    warm.case("net", BREAKS, more=calls)
    limit = 'stages = [{{ name = "dynamo", max_graph_breaks = {} }}]'
    warm.pipeline(backends=backend("none", limit.format(0)) + backend("one", limit.format(1)))
    run = warm.run("--jobs", 1)
    assert run["s/net@none"]["message"].startswith("max_graph_breaks = 0: found 1 (cases/net.py:")
    assert run["s/net@one"]["outcome"] == "passed"
    assert run["s/net@one"]["metrics"]["graph_breaks"] == 1


def test_fullgraph_dynamic_and_threads_reach_torch_compile(warm):
    warm.write("own.py", OWN)
    warm.case("net", BREAKS, "[torch.ones(1, 3)]")
    settings = 'torch_backend = "own:inspecting"\ndynamic = true\nthreads = 2'
    warm.pipeline(backends=backend("whole", "fullgraph = true") + backend("seen", settings))
    run = warm.run("--jobs", 1, "--no-reduce")
    assert (run["s/net@whole"]["kind"], run["s/net@whole"]["stage"]) == ("compile", "dynamo")
    assert run["s/net@seen"]["outcome"] == "passed"


def test_another_backend_is_blamed_and_reproduced(warm):
    warm.write("own.py", OWN)
    warm.case("net", "torch.tanh(x.relu() + 1)")
    keys = 'torch_backend = "own:wrong_tanh"\noptions = { to = "cos" }'
    warm.pipeline(backends=backend("own", keys))
    run = warm.run(verify=True)
    result = run["s/net@own"]
    assert (result["kind"], result["stage"]) == ("compute", "backend")
    assert result["reduction"]["operators"] == ["aten.tanh.default"]
    assert result["reduction"]["verified"]
    assert 'backend=own.wrong_tanh, options={"to": "cos"}' in script_of(run, "s/net@own")


def test_options_reach_inductor(warm):
    warm.case("net")
    option = 'options = { cpp.inject_relu_bug_TESTING_ONLY = "accuracy" }'
    warm.pipeline(backends=backend("bugged", option))
    assert warm.run("--no-reduce")["s/net@bugged"]["kind"] == "compute"


def test_a_misspelt_name_is_an_error_and_no_finding(warm):
    warm.case("net")
    option = backend("option", "options = { max_autotun = true }")
    warm.pipeline(backends=option + backend("other", 'torch_backend = "aot_eagre"'))
    run = warm.run("--jobs", 1)
    assert run.status == 3
    assert 'Did you mean "max_autotune"?' in run["s/net@option"]["message"]
    assert 'Did you mean "aot_eager"?' in run["s/net@other"]["message"]
