"""Exact minima and budgets of probes, on function compilers."""

import math

import pytest

from orchestrator.worker.reduce.flakiness import MORE_RUNS


def chain(length, special):
    """`special` names the operators at some places."""
    lines = [f"x = torch.{special.get(i, ['sin', 'cos', 'tanh'][i % 3])}(x)" for i in range(length)]
    return "\n    ".join(["def forward(self, x):", *lines, "return x"])


def names(result):
    return [operator.split(".")[1] for operator in result["operators"]]


@pytest.mark.sampled(4)
@pytest.mark.parametrize(
    ("bug", "kind"),
    [
        *[("wrong", "compute"), ("dtype", "compute"), ("compile", "compile"), ("run", "run")],
        *[
            ("unsupported", "unsupported"),
            ("segfault", "crash"),
            ("exit", "crash"),
            ("hang", "timeout"),
        ],
    ],
)
def test_every_kind_ends_at_one_operator_on_one_element(reduced, bug, kind):
    result = reduced(chain(12, {3: "relu", 10: "relu"}), bug=bug, settings="timeout = 4")
    assert (result["kind"], names(result), result["input_elements"]) == (kind, ["relu"], 1)
    assert (result["ops_before"], result["minimal"]) == (12, True)
    assert result["probes"] - MORE_RUNS <= 10


@pytest.mark.sampled(2)
@pytest.mark.parametrize("length", [24, 240])
def test_two_operators_far_apart_take_logarithmic_probes(reduced, warm, length):
    warm.write("pairs.py", PAIRS)
    result = reduced(chain(length, {2: "exp", length - 4: "relu"}), compiler="pairs:downstream")
    assert (names(result), result["minimal"]) == (["exp", "relu"], True)
    assert result["probes"] - MORE_RUNS <= 8 * math.log2(length)


PAIRS = """
import toy

def feeders(node):
    found = list(node.all_input_nodes)
    for other in found:
        found += [x for x in other.all_input_nodes if x not in found]
    return [str(x.target) for x in found]

def downstream(program):
    relus = [node for node in program.graph.nodes if "relu" in str(node.target)]
    hit = any("aten.exp.default" in feeders(node) for node in relus)
    return toy.buggy(program, "compile") if hit else program.module()

def fused(program):
    def is_fused(node):
        follows_mul = "relu" in str(node.target) and "mul" in feeders(node)[0]
        return follows_mul and len(node.args[0].users) == 1
    return toy.buggy(program) if any(map(is_fused, program.graph.nodes)) else program.module()

def folded(program):
    weights = program.graph_signature.inputs_to_parameters
    hit = any("mul" in str(n.target) and n.args[1].name in weights for n in program.graph.nodes)
    return toy.buggy(program, needs=["mul"]) if hit else program.module()

def two_bugs(program):
    if "aten.relu" not in str(program.graph):
        raise ValueError("another bug")
    return toy.buggy(program, "compile", ["tanh", "relu"])

def sometimes(program):
    import pathlib
    count = pathlib.Path("count")
    count.write_text(count.read_text() + "." if count.exists() else ".")
    return toy.buggy(program) if len(count.read_text()) % 3 == 1 else program.module()

def forgetful(program):
    import copy
    return lambda *args: copy.deepcopy(program).module()(*args)

def aliasing(program):
    module = program.module()
    is_plain = lambda y, x: y.equal(x) and "mul" in str(program.graph)
    return lambda *args: next((x for x in args if is_plain(module(*args), x)), module(*args))

aliasing.promises = ["aliasing"]
"""


@pytest.fixture(autouse=True)
def _compilers(warm):
    warm.write("pairs.py", PAIRS)


def test_a_fused_pattern_that_hides_when_its_middle_is_an_output(reduced):
    result = reduced("torch.relu(x.sin().cos() * 2).tanh() + x.relu()", compiler="pairs:fused")
    assert names(result) == ["mul", "relu"]


def test_a_weight_stays_a_parameter(reduced):
    init = "self.scale = nn.Parameter(torch.randn(3))"
    result = reduced("(x.sin() * self.scale).tanh().cos()", init=init, compiler="pairs:folded")
    assert (names(result), result["input_elements"]) == (["mul"], 2)
    assert "self.weight = torch.nn.Parameter(torch.ones(1)" in result["script"]


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    ("when", "inputs", "written"),
    [
        ("x.shape[-1] > 16", "torch.randn(5, 100)", "torch.ones(1, 17)"),
        (
            "(x > 1000).any()",
            "torch.randn(9, 9).index_put((torch.tensor(5), torch.tensor(3)), torch.tensor(4321.5))",
            "torch.tensor([4000.0]).reshape(1, 1)",
        ),
        ("not x.is_contiguous()", "torch.randn(6, 7).t()", "torch.ones(2, 2).permute(1, 0)"),
        (
            "not x.is_contiguous() and x.stride(0) == x.stride(2)",
            "torch.randn(42).as_strided((1, 7, 6), (7, 1, 7))",
            "torch.ones(2, 1, 2).permute(1, 2, 0)",
        ),
        (
            "x.dtype == x.half().dtype",
            "torch.randn(4).half()",
            "torch.ones(1, dtype=torch.float16)",
        ),
        ("True", "torch.randn(4).half()", "torch.ones(1)"),
    ],
)
def test_tensors_end_as_small_and_plain_as_the_bug_allows(reduced, when, inputs, written):
    result = reduced("torch.relu(x * 1).mul(2).add(1)", f"[{inputs}]", when=when)
    assert names(result) == ["relu"]
    assert f"return [{written}]" in result["script"]


def test_a_nan_that_flowed_there_survives(reduced):
    result = reduced("torch.relu(x.log()).add(1).mul(2)", when="x.isnan().any()", bug="run")
    assert 'torch.tensor([float("nan")])' in result["script"]


def test_dimensions_that_must_agree_shrink_together(reduced):
    init = "self.conv, self.fc = nn.Conv2d(8, 16, 3), nn.Linear(16 * 36, 10)"
    case = ("self.fc(self.conv(x).flatten(1))", "[torch.randn(4, 8, 8, 8)]")
    result = reduced(*case, init=init, needs=["conv2d"], when="x.shape[1] > 2")
    assert (names(result), result["input_elements"]) == (["conv2d"], 6)


def test_a_different_failure_is_noted_and_not_followed(reduced):
    result = reduced("x.sin().cos().tanh().relu().sin()", compiler="pairs:two_bugs")
    assert names(result) == ["tanh", "relu"]
    assert any("ValueError: another bug" in note for note in result["notes"])


def test_probes_repeat_for_a_failure_that_comes_and_goes(reduced):
    result = reduced(chain(6, {2: "relu", 5: "relu"}), compiler="pairs:sometimes")
    assert (result["outcome"], names(result)) == ("flaky", ["relu"])


def test_only_the_calls_that_a_bug_needs_are_replayed(reduced):
    forward = (
        "def forward(self, x):\n    self.total.add_(x.sin())\n    return self.total.tanh() + x"
    )
    calls = """
        def get_calls():
            for value in (0, 0, 0, 1, 2):
                yield [torch.full((3,), value / 2)]
    """
    init = 'self.register_buffer("total", torch.zeros(3))'
    result = reduced(forward, init=init, more=calls, compiler="pairs:forgetful", verify=True)
    assert result["message"].startswith("call 4")
    assert (names(result), result["script"].count("yield"), result["verified"]) == (
        ["add_"],
        2,
        True,
    )


def test_a_script_exports_with_the_sizes_that_vary_between_its_calls(reduced):
    calls = """
        def get_calls():
            yield [torch.tensor([0, 1, 2]), torch.ones(3)]
            yield [torch.tensor([3]), torch.ones(1)]
    """
    result = reduced(
        "def forward(self, x, y):\n    return self.cache.index_put_([x], y).cos()",
        init='self.register_buffer("cache", torch.zeros(4))',
        more=calls,
        compiler="pairs:forgetful",
        verify=True,
    )
    assert (names(result), result["minimal"], result["verified"]) == (["index_put_"], True, True)


def test_an_aliasing_bug_is_reduced_and_its_script_shows_it(reduced):
    result = reduced("x.clone().neg().neg() * 1", compiler="pairs:aliasing", verify=True)
    assert (names(result), result["verified"]) == (["mul"], True)


def test_the_source_line_and_module_are_blamed(reduced):
    init = "self.body = nn.Sequential(nn.Tanh(), nn.ReLU())"
    result = reduced("def forward(self, x):\n    x = x.sin()\n    return self.body(x)", init=init)
    assert (result["source"], result["modules"], result["stage"]) == (
        ["cases/a.py:11"],
        ["body.1"],
        "compile",
    )


def test_a_spent_budget_still_gives_a_bundle_that_shows_the_bug(reduced):
    result = reduced(chain(6, {5: "relu"}), settings="[reduction]\nseconds = 0", verify=True)
    assert (result["minimal"], result["verified"], result["operators"]) == (False, True, None)
    assert "class Model" in result["script"] and "Case" not in result["script"]


def test_a_reproducer_that_fails_only_in_a_fork_is_not_published(reduced, warm):
    compiler = """
        import sys, toy
        def compile(program):
            is_small = sum(node.op == "call_function" for node in program.graph.nodes) < 3
            is_fresh = "orchestrator.worker" not in sys.modules
            return program.module() if is_small and is_fresh else toy.buggy(program)
    """
    warm.write("fickle.py", compiler)
    result = reduced("x.sin().cos().relu()", compiler="fickle:compile", verify=True)
    assert (result["ops_after"], result["verified"], result["minimal"]) == (3, True, False)


def test_a_size_keeps_only_the_remainder_that_the_bug_needs(reduced):
    result = reduced("x.relu()", "[torch.randn(1003)]", when="len(x) > 8 and len(x) % 8 == 3")
    assert result["input_elements"] == 11


ADJACENT = """
import toy

def compile(program):
    for node in program.graph.nodes:
        names = []
        while node.op == "call_function" and len(names) < 3:
            names, node = [str(node.target).split(".")[1], *names], node.all_input_nodes[0]
        if names == ["exp", "neg", "relu"]:
            raise RuntimeError("cannot fuse")
    return toy.correct(program)
"""


@pytest.mark.exhaustive
def test_a_short_chain_in_a_long_graph_is_found_by_bisection(reduced, warm):
    warm.write("adjacent.py", ADJACENT)
    result = reduced(chain(500, {333: "exp", 334: "neg", 335: "relu"}), compiler="adjacent:compile")
    assert (names(result), result["minimal"]) == (["exp", "neg", "relu"], True)
    assert result["probes"] <= 40


HALF_THE_TIME = """
import fcntl, pathlib
import toy

def compile(program):
    with pathlib.Path(__file__).with_name("runs").open("a") as runs:
        fcntl.flock(runs, fcntl.LOCK_EX)
        count = runs.seek(0, 2)
        runs.write("x")
    return toy.buggy(program) if count < 2 or count % 2 else toy.correct(program)
"""


@pytest.mark.exhaustive
def test_a_bug_that_failed_twice_by_luck_is_still_reduced(reduced, warm):
    warm.write("lucky.py", HALF_THE_TIME)
    result = reduced(chain(12, {5: "relu"}), compiler="lucky:compile")
    assert (names(result), result["input_elements"], result["minimal"]) == (["relu"], 1, True)
