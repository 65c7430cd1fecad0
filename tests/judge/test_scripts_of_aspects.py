"""For each aspect, repro.py fails while the bug stands, and exits 0 on a right compiler."""

import pytest

COMPILER = """
import torch
from torch.utils._pytree import tree_map_only

BUG = {bug!r}

def compiler(program):
    module, calls = program.module(), []

    def run(*a):
        calls.append([])
        names = {{"torch": torch, "f": module, "a": a, "calls": calls}}
        names["each"] = lambda change: tree_map_only(torch.Tensor, change, module(*a))
        return eval(BUG, names)

    return run

compiler.promises = ["mutation", "buffers", "aliasing", "strides", "gradients", "state", "types"]
"""
# Right, with other roundings and another random stream than eager.
MENDED = '\nBUG = "(torch.rand(1), f(*a))[1]"\n'
CACHE = """
from torch.utils import _pytree

class Cache:
    def __init__(self, keys):
        self.keys = keys

_pytree.register_pytree_node(
    Cache,
    lambda cache: ([cache.keys], None),
    lambda parts, _: Cache(*parts),
    flatten_with_keys_fn=lambda cache: ([(_pytree.GetAttrKey("keys"), cache.keys)], None),
)
"""
MUTATING = "def forward(self, x):\n    x.mul_(2)\n    return x + 1"
COUNTING = "def forward(self, x):\n    self.total.add_(x)\n    return x + 1"
TOTAL = 'self.register_buffer("total", torch.ones(2, 3))'
MIXED = "x.sum(0) * 1", "[torch.randn(40, 5) * torch.logspace(-9, 9, 5)]"
BUGS = {
    "tiny": ("values", "f(*a) * 0", ["x.sin() * 1e-9"]),
    "mixed": ("values", "(y := f(*a)).where(y.abs() > 1e-6, 0)", MIXED),
    "object": ("values", "each(lambda y: y + 1)", ["{'z': x * 2, 'a': Cache(x.sin())}"]),
    "integers": ("values", "f(*a) + 1", ["x.argmax(-1)"]),
    "constant": ("values", "calls[0].append(f(*a)) or calls[0][0].clone()", ["x.sin()"]),
    "shape": ("shape", "f(*a)[None]", ["x.sin()"]),
    "dtype": ("dtype", "f(*a).double()", ["x.sin()"]),
    "layout": ("layout", "f(*a).to_sparse()", ["x.sin()"]),
    "structure": ("structure", "[f(*a)]", ["x.sin()"]),
    "mutation": ("mutation", "f(a[0].clone())", [MUTATING]),
    "buffers": (
        "buffers",
        "(f(*a), [x.zero_() for x in f.buffers()])[0]",
        [COUNTING, "[torch.ones(2, 3)]", TOTAL],
    ),
    "aliasing": ("aliasing", "a[0]", ["x * 1"]),
    "strides": ("strides", "f(*a).contiguous()", ["x.t() + 1"]),
    "gradients": (
        "gradients",
        "f(*a) + (a[0] - a[0].detach())",
        ["x.sin()", "[torch.randn(2, 3).requires_grad_()]"],
    ),
    "survival": ("survival", "calls[0].append(f(*a)) or calls[0][0].copy_(f(*a))", ["x.sin()"]),
    "types": ("types", "f(*a).as_subclass(type('Own', (torch.Tensor,), {}))", ["x.sin()"]),
    "parameters": (
        "parameters",
        "(f(*a), f.w.data.mul_(1.001))[0]",
        ["x * self.w", "[torch.ones(3)]", "self.w = nn.Parameter(torch.ones(3))"],
    ),
    "spread": ("values spread", "f(*a) * torch.nan", ["torch.rand_like(x)"]),
}


def failing(warm, bug, case, is_reduced):
    warm.write("tamper.py", COMPILER.format(bug=bug))
    warm.case("a", *case, more=CACHE)
    warm.pipeline(backends='[backends.b]\ncompiler = "tamper:compiler"')
    run = warm.run(*([] if is_reduced else ["--no-reduce"]))
    assert ((run["s/a@b"]["reduction"] or {}).get("operators") is not None) == is_reduced
    return run


@pytest.mark.sampled(5)
@pytest.mark.parametrize("is_reduced", [False, True])
@pytest.mark.parametrize("name", BUGS)
def test_a_wrong_aspect(warm, scripts, name, is_reduced):
    aspect, bug, case = BUGS[name]
    run = failing(warm, bug, case, is_reduced)
    assert run["s/a@b"]["signature"] == f"compute at run: {aspect}"
    scripts.fails_until_mended(run, "s/a@b", "AssertionError", "tamper.py", MENDED)


SPARSE_BUFFER = 'self.register_buffer("table", torch.eye(3).to_sparse())'
# Right, though it lists each element twice, which `assert_close` does not take for the same.
TWICE = """
def twice(y):
    y = y.coalesce()
    return torch.sparse_coo_tensor(y.indices().repeat(1, 2), y.values().repeat(2) / 2, y.shape)

torch.twice = twice
BUG = "torch.twice(f(*a))"
"""


@pytest.mark.parametrize(
    ("bug", "case", "step", "mend"),
    [
        ("f(*a) * 2", ["x.to_sparse()"], ".to_dense()", TWICE),
        (
            "(f(*a), f.table.mul_(2))[0]",
            ["x @ self.table.to_dense()", "[torch.randn(2, 3)]", SPARSE_BUFFER],
            ".table.to_dense()",
            MENDED,
        ),
        (
            "f(a[0] + 1)",
            ["torch.quantize_per_tensor(x, 0.1, 0, torch.qint8)"],
            ".dequantize()",
            MENDED,
        ),
    ],
    ids=["sparse output", "sparse buffer", "quantized output"],
)
def test_a_script_compares_the_dense_numbers_that_the_judge_saw(
    warm, scripts, bug, case, step, mend
):
    run = failing(warm, bug, case, is_reduced=False)
    assert step in scripts.fails_until_mended(run, "s/a@b", "AssertionError", "tamper.py", mend)


@pytest.mark.parametrize("is_reduced", [False, True])
@pytest.mark.parametrize(
    ("bug", "case"),
    [
        ("1 / 0", ["torch.rand_like(x)"]),
        (
            "((y := f(*a)).register_hook(lambda _: 1 / 0), y)[1]",
            ["x.sin()", "[torch.randn(2).requires_grad_()]"],
        ),
    ],
)
def test_an_error_in_a_random_model_or_in_the_backward_pass(warm, scripts, bug, case, is_reduced):
    run = failing(warm, bug, case, is_reduced)
    scripts.fails_until_mended(run, "s/a@b", "ZeroDivisionError", "tamper.py", MENDED)


# A backend that also gets at the Python objects around its graph.
MEDDLER = """
import sys

BUG = {bug!r}

def backend(module, inputs):
    def run(*a):
        frame = sys._getframe()
        while "box" not in frame.f_locals:
            frame = frame.f_back
        exec(BUG, dict(frame.f_locals))
        return module(*a)
    return run
"""
HOLDING = "def forward(self, x, box):\n    return x.sin()"
HELD = "self.steps, self.mean, self.log = 0, torch.ones(2), {'seen': {1}}"
BOX = "[torch.randn(2), {'a': [1.0], 'b': None}]"


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    ("bug", "said"),
    [
        ("box['a'] = box.pop('a')", "input 1: is dict of 'b', 'a', expected dict of 'a', 'b'"),
        ("box['a'].append(2)", "input 1.a: is list of length 2, expected list of length 1"),
        ("box['a'][0] = 1.5", "input 1.a.0: 1 of 1 values differ"),
        ("self.steps += 1", "model.steps: is 1, expected 0"),
        ("self.mean.data[0] = 3", "model.mean: 1 of 2 values differ"),
        ("self.log['seen'].add(2)", "model.log.seen: is set of 1, 2, expected set of 1"),
        ("self.extra = 1", "model: is Model with extra, log, mean, steps, training, expected"),
    ],
)
def test_wrong_state(warm, scripts, bug, said):
    warm.write("tamper.py", MEDDLER.format(bug=bug))
    warm.case("a", HOLDING, BOX, HELD)
    keys = 'compiler = "inductor"\ntorch_backend = "tamper:backend"'
    warm.pipeline(backends=f"[backends.b]\n{keys}")
    run = warm.run("--no-reduce")
    assert run["s/a@b"]["message"].startswith(said)
    assert "promises = { state = false }" in run["s/a@b"]["message"]
    scripts.fails_until_mended(run, "s/a@b", "AssertionError", "tamper.py", "\nBUG = ''\n")


@pytest.mark.parametrize(
    ("setting", "bug", "case", "aspect"),
    [
        ("raises = true", "a[0]", ["x[x.long() + 9]"], "raises"),
        ('autocast = "bfloat16"', "f(*a).float()", ["x @ x.t()"], "dtype"),
    ],
)
def test_a_setting_of_the_calls(warm, scripts, setting, bug, case, aspect):
    warm.write("tamper.py", COMPILER.format(bug=bug))
    warm.case("a", *case)
    warm.pipeline(setting, '[backends.b]\ncompiler = "tamper:compiler"')
    run = warm.run("--no-reduce")
    assert run["s/a@b"]["signature"] == f"compute at run: {aspect}"
    scripts.fails_until_mended(run, "s/a@b", "AssertionError", "tamper.py", MENDED)
