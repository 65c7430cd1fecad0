"""Programs that are more than one forward graph, through torch.compile."""

import shutil

import pytest
from support import FIXTURES

# Backends that spoil one kind of write.
BACKENDS = """
import torch

def scaling(module, inputs, options):
    for node in module.graph.nodes:
        if options["name"] in str(node.target):
            with module.graph.inserting_after(node):
                module.graph.call_method("mul_", (node, options["by"]))
    module.recompile()
    return module.forward

def stepless(module, inputs):
    def run(*args):
        weights = [x for x in (*args, *module.parameters()) if isinstance(x, torch.nn.Parameter)]
        before = [x.detach().clone() for x in weights]
        outputs = module(*args)
        for x, old in zip(weights, before):
            if not torch.equal(x, old):
                x.data.copy_(old)
        return outputs
    return run
"""
AOT = 'stages = ["dynamo", "aot"]'
DYNAMO = 'stages = ["dynamo"]'
TRAINING = """
def forward(self, x):
    loss = self.net(x).square().mean()
    loss.backward()
    self.optimizer.step()
    self.optimizer.zero_grad()
    return loss
"""
NET = "self.net = nn.Linear(3, 400)\nself.optimizer = torch.optim.{}"
STEPS = "def get_calls():\n    for _ in range(3):\n        yield [torch.randn(2, 3)]"
HIGHER_ORDER = """
from torch._higher_order_ops.scan import scan
from torch.nn.attention.flex_attention import flex_attention
from torch.utils.checkpoint import checkpoint

@torch.library.custom_op("own::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x * 2

twice.register_fake(torch.empty_like)
"""
# Each has a relu inside, or just before, what is hard to trace.
BODIES = {
    "cond": "torch.cond(x.abs().sum() > 0, lambda t: t.relu(), lambda t: t.cos(), (x,))",
    "while_loop": (
        "torch.while_loop(lambda i, t: i < 2, lambda i, t: (i + 1, t.relu() / 3),"
        " (torch.tensor(0), x))[1]"
    ),
    "scan": "scan(lambda s, t: (s + t.relu(), s * t), x[0] * 2, x)[1]",
    "flex_attention": "flex_attention(*[x[None, None]] * 3, lambda s, *_: s.relu())",
    "checkpoint": "checkpoint(lambda t: t.relu().sin(), x, use_reentrant=False)",
    "custom": "twice(x.relu())",
    "vmap": "torch.func.vmap(lambda t: t.relu().sum())(x)",
    "grad": "torch.func.grad(lambda t: (t.relu() * t).sum())(x)",
}
PLANTED = '[injections.bug]\nfault = "accuracy"\nop = "{}"'


def judged(warm, keys, more=""):
    warm.write("own.py", BACKENDS)
    warm.pipeline(more, f'[backends.b]\ncompiler = "inductor"\n{keys}')
    return warm.run("--no-reduce", "--jobs", 1)


def assert_green_and_caught(run):
    assert run.column("outcome") == dict.fromkeys(run.results, "passed")
    assert [x["kind"] for x in run.results.values()].count("compute") == 1
    assert not any("rounding was measured" in x for y in run.results.values() for x in y["notes"])


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    ("name", "op"),
    [("checkpoint_block", "relu"), ("cond_after_relu", "relu"), ("jagged_output", "mul")],
)
def test_a_sound_program_passes_and_a_planted_bug_is_caught(warm, name, op):
    (warm.root / "cases").mkdir()
    shutil.copy(FIXTURES / "sound" / f"{name}.py", warm.root / "cases")
    assert_green_and_caught(judged(warm, "", PLANTED.format(op)))


@pytest.mark.sampled(3)
@pytest.mark.parametrize("name", BODIES)
def test_a_bug_is_planted_and_judged_inside(warm, name):
    warm.case("a", BODIES[name], "[torch.randn(4, 8)]", more=HIGHER_ORDER)
    assert_green_and_caught(judged(warm, f"{AOT}\nfullgraph = true", PLANTED.format("relu")))


@pytest.mark.parametrize(
    ("optimizer", "calls", "settings"),
    [
        ("SGD(self.parameters(), 1e-4, momentum=0.9)", "", "training = true"),
        ("Adam(self.parameters())", STEPS, ""),
    ],
)
def test_a_training_step_is_judged_by_its_parameters(warm, optimizer, calls, settings):
    warm.case("a", TRAINING, init=NET.format(optimizer), more=calls)
    assert judged(warm, AOT, settings)["s/a@b"]["outcome"] == "passed"
    result = judged(warm, 'torch_backend = "own:stepless"', settings)["s/a@b"]
    assert result["signature"] == "compute at run: parameters"
    assert "parameter net.weight: " in result["message"]


def test_an_optimizers_state_is_judged_before_it_reaches_a_weight(warm):
    warm.case("a", TRAINING, init=NET.format("Adam(self.parameters(), lr=0.0)"))
    keys = 'torch_backend = "own:scaling"\noptions = { name = "lerp_", by = 2 }'
    assert judged(warm, keys)["s/a@b"]["message"].startswith("model.optimizer.state.0.exp_avg: ")


def test_what_differs_by_right_is_no_alarm(warm):
    forward = """
    def forward(self, x):
        y = x * self.scale
        self.finished = time.perf_counter_ns()
        if not torch.compiler.is_compiling():
            self._warned = True
        self.seen.append(y.sum().item())
        return y
    """.strip().replace("\n    ", "\n")
    init = "self.scale, self.seen, self.name = 2, [], id(self)\nself.room = torch.empty(9)"
    warm.case("a", forward, init=init, more="import time")
    result = judged(warm, DYNAMO)["s/a@b"]
    assert result["outcome"] == "passed"
    assert any("model.finished differs between two runs" in note for note in result["notes"])


def test_errors_with_raises(warm):
    warm.case("tracing", "x @ x")
    warm.case("python", "def forward(self, x):\n    raise ValueError(x.shape)")
    warm.case("running", "x.sin()[x.long() + 9]")
    warm.case("quiet", "x.sin()")
    run = judged(warm, AOT, "raises = true")
    quiet = run.results.pop("s/quiet@b")
    assert (quiet["kind"], quiet["message"]) == ("parse", "raises = true, but eager raises nothing")
    assert set(run.column("outcome").values()) == {"passed"}


def test_a_cached_graph_is_no_silent_hook_and_is_counted(warm):
    twins = "".join(
        f"def {name}(x):\n    y = x.relu()\n    torch._dynamo.graph_break()\n    return y\n"
        for name in ("first", "second")
    )
    warm.case("a", "second(first(x))", more=twins)
    stages = 'stages = ["dynamo", { name = "aot", check_node_count = { relu = 2 } }, "inductor"]'
    # Twice, since a graph of one test would leave the hooks of the other silent.
    warm.case("b", "second(first(x))", more=twins)
    assert set(judged(warm, stages).column("outcome").values()) == {"passed"}
