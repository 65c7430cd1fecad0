"""Live bugs of the pinned compilers, harmless differences, and planted bugs on each."""

import pytest
from support import FIXTURES, REPOSITORY

REPORTED = REPOSITORY / "orchestrator/worker/sources/reported/cases"
BUGS = {
    "inductor": {
        "avg_pool_ceil_grad": ("compute", "gradient of input 0"),
        "attention_3d_rewrite_error": ("compile", "broadcast"),
        "int8_bmm_dtype": ("compute", "dtype is torch.int64"),
        "output_aliases_input": ("compute", "aliases input 0"),
        "size_constructor_shape": ("compute", "shape is (2,)"),
        "snapshot_after_mutation": ("compute", "input 0: 6 of 6"),
        "zero_tensor_segfault": ("crash", "SIGSEGV"),
    },
    "executorch": {
        "softmax_after_conv": ("compute", "values differ"),
        "sum_zero_dim": ("crash", "Dimension out of range"),
        "maxpool_default_stride": ("compile", "IndexError"),
        "unsupported_sort": ("unsupported", "aten::sort"),
    },
    "tvm": {
        "select_negative_index": ("compute", "values differ"),
        "relu_nan": ("compute", "0, expected nan"),
        "int_true_divide_by_zero": ("crash", "SIGFPE"),
        "unsupported_amax": ("unsupported", "amax"),
    },
}
LAYERS = "self.first, self.second = nn.Linear(3, 8), nn.Linear(8, 4)"
FORWARD = "self.second(torch.relu(self.first(x)).tanh())"


def pipeline(project, compiler, paths, more=""):
    suite = f"[suites.s]\ncases = {[str(path) for path in paths]}"
    project.pipeline(more, f'[backends.b]\ncompiler = "{compiler}"', suite)


@pytest.mark.parametrize("compiler", BUGS)
def test_live_bugs_are_red_with_their_kind(warm, compiler):
    paths = [REPORTED / compiler / f"{name}.py" for name in BUGS[compiler]]
    pipeline(warm, compiler, paths, '[diagnostics]\nwhen = "never"')
    run = warm.run("--no-reduce")
    assert run.status == 1
    for name, (kind, said) in BUGS[compiler].items():
        result = run[f"s/{name}@b"]
        assert (name, result["kind"], said in result["message"]) == (name, kind, True)


def test_harmless_differences_are_green(warm):
    pipeline(warm, "inductor", [FIXTURES / "benign/*.py"])
    run = warm.run()
    assert (run.status, len(run.results)) == (0, 4)


@pytest.mark.sampled(3)
@pytest.mark.parametrize("compiler", BUGS)
def test_every_fault_can_be_planted(warm, compiler):
    faults = ["compile_error", "runtime_error", "accuracy", "crash"]
    entries = [f'[injections.{x}]\nfault = "{x}"\nop = "relu"\n' for x in faults]
    if compiler == "inductor":
        native = 'op = "relu"\nnative = true\n'
        entries += [f'[injections.own_{x}]\nfault = "{x}"\n{native}' for x in faults[:3]]
    pipeline(warm, compiler, [warm.case("a", FORWARD, init=LAYERS)], "".join(entries))
    run = warm.run("--no-reduce")
    assert set(run.column("outcome").values()) == {"passed"}
    assert len(run.results) == len(entries) + 1


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    ("compiler", "name", "operators", "stage"),
    [
        ("inductor", "nearest_resize_same_size", ["upsample_nearest2d"], "aot"),
        ("executorch", "softmax_after_conv", ["conv2d", "softmax"], "to_edge_transform_and_lower"),
        ("tvm", "select_negative_index", ["select"], "import"),
    ],
)
def test_a_live_bug_gets_a_tiny_verified_reproducer(warm, compiler, name, operators, stage):
    pipeline(warm, compiler, [REPORTED / compiler / f"{name}.py"])
    result = warm.run(verify=True)[f"s/{name}@b"]
    reduction = result["reduction"]
    assert [operator.split(".")[1] for operator in reduction["operators"]] == operators
    assert (reduction["minimal"], reduction["verified"], result["stage"]) == (True, True, stage)
    assert reduction["input_elements"] <= 4


@pytest.mark.exhaustive
def test_a_model_that_does_not_export_is_reduced_on_dynamos_graphs(warm):
    forward = """
        def forward(self, x):
            x = x.sin() + 1
            if x.sum() > 0:
                x = torch.relu(x.cos())
            return x * 2
    """
    more = '[injections.i]\nfault = "compile_error"\nop = "relu"'
    pipeline(warm, "inductor", [warm.case("a", forward)], more)
    reduction = warm.run()["s/a@b+i"]["reduction"]
    assert (reduction["operators"], reduction["source"]) == (
        ["aten.relu.default"],
        ["cases/a.py:11"],
    )


@pytest.mark.parametrize(
    ("forward", "more", "said"),
    [
        ("x.sin()", "torch._dynamo.config.disable = True", "nothing was compiled"),
        ("x.sin()", "import os\nos.environ['TORCHDYNAMO_DISABLE'] = '1'", "TORCHDYNAMO_DISABLE=1"),
        (
            "x.relu()",
            "torch._dynamo.config.suppress_errors = True\n"
            "torch._inductor.config.cpp.inject_relu_bug_TESTING_ONLY = 'compile_error'",
            "a compile error is suppressed",
        ),
        (
            "def forward(self, x, word):\n    return x.t() if word == 'a' else x.view(-1)",
            "torch._dynamo.config.recompile_limit = 1\n"
            "def get_calls():\n    for word in 'ab':\n        yield [torch.ones(2, 2), word]",
            "recompile limit",
        ),
    ],
)
def test_a_test_in_which_nothing_was_compiled_never_passes(warm, forward, more, said):
    pipeline(warm, "inductor", [warm.case("a", forward, more=more)])
    result = warm.run("--no-reduce")["s/a@b"]
    assert (result["outcome"], result["kind"], said in result["message"]) == (
        "failed",
        "check",
        True,
    )


@pytest.mark.exhaustive
def test_a_random_models_values_are_judged_on_eagers_stream(warm):
    more = '[injections.i]\nfault = "accuracy"\nop = "tanh"'
    pipeline(warm, "inductor", [warm.case("a", "x.tanh() + torch.randn_like(x)")], more)
    run = warm.run("--no-reduce")
    assert (run.status, run["s/a@b+i"]["kind"]) == (0, "compute")
