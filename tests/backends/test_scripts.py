"""A repro.py fails while its bug stands, and exits 0 once the bug is mended."""

import re

import pytest

# The stage after export, where an `accuracy` fault shows as an `abs` that a check can ban.
COMPILERS = {
    "inductor": ("inductor", ["dynamo", "aot", "inductor"], "aot"),
    "aoti": ("aoti", ["export", "package", "load"], "package"),
    "executorch": ("executorch", ["export", "to_edge", "to_executorch", "serialize"], "to_edge"),
    "tvm": ("tvm", ["export", "import", "optimize", "build"], "import"),
    "function": ("toy:correct", ["export", "compile"], "compile"),
}
FAULTS = {
    "compile": ("compile_error", "planted compile error"),
    "run": ("runtime_error", "planted run-time error"),
    "compute": ("accuracy", "AssertionError"),
    "crash": ("crash", ""),
    "check": ("accuracy", "AssertionError: check_not"),
}
# Each AOTInductor build takes ten seconds, and its other kinds have no lines of their own.
BUGS = [
    (compiler, kind, is_reduced)
    for compiler in COMPILERS
    for kind in FAULTS
    for is_reduced in (False, True)
    if compiler != "aoti" or (kind, is_reduced) in [("compute", False), ("compile", True)]
]
MENDED_PLANT = "\n\ndef is_operator(target, op):\n    return False\n"


def reduced_or_not(warm, is_reduced, *arguments):
    run = warm.run("--jobs", 1, *arguments, *([] if is_reduced else ["--no-reduce"]))
    ((test_id, result),) = run.results.items()
    assert bool((result["reduction"] or {}).get("operators")) == is_reduced
    return run, test_id, result


@pytest.mark.sampled(11)
@pytest.mark.parametrize(("compiler", "kind", "is_reduced"), BUGS)
def test_a_planted_bug(warm, scripts, compiler, kind, is_reduced):
    name, stages, checked = COMPILERS[compiler]
    fault, said = FAULTS[kind]
    ban = ', check_not = ["abs"]'
    # So that only the check can fail, and not the value that the same fault makes wrong.
    tolerance = "tolerance = { atol = 100 }" if kind == "check" else ""
    tables = [f'{{ name = "{x}"{ban if (kind, x) == ("check", checked) else ""} }}' for x in stages]
    warm.case("net", inputs="[torch.ones(1)]")
    warm.pipeline(
        f'{tolerance}\n[injections.bug]\nfault = "{fault}"\nop = "relu"\nexpect = "{kind}"',
        f'[backends.b]\ncompiler = "{name}"\nstages = [{", ".join(tables)}]',
    )
    run, test_id, result = reduced_or_not(warm, is_reduced, "-k", "bug")
    assert result["kind"] == kind
    scripts.fails_until_mended(run, test_id, said, "planted.py", MENDED_PLANT)


@pytest.mark.parametrize("is_reduced", [False, True])
def test_a_missing_operator(warm, scripts, is_reduced):
    warm.case("net", inputs="[torch.ones(1)]")
    warm.pipeline(backends='[backends.b]\ncompiler = "toy:buggy"\noptions.bug = "unsupported"')
    run, test_id, result = reduced_or_not(warm, is_reduced)
    assert result["kind"] == "unsupported"
    mend = "\n\ndef buggy(program, bug):\n    return program.module()\n"
    scripts.fails_until_mended(run, test_id, "no kernel", "toy.py", mend)


@pytest.mark.exhaustive
def test_a_hang(warm, scripts):
    # The script's own wait is cut short, once the compiler is in its loop.
    compiler = """
        import faulthandler, sys, time

        def compile(program):
            if sys.argv[0].endswith("repro.py"):
                faulthandler.dump_traceback_later(0.1, exit=True)
            time.sleep(600)
    """
    warm.write("slow.py", compiler)
    warm.case("net")
    warm.pipeline("timeout = 3", '[backends.b]\ncompiler = "slow:compile"')
    run, test_id, result = reduced_or_not(warm, False)
    assert result["kind"] == "timeout"
    mend = "\n\ndef compile(program):\n    return program.module()\n"
    script = scripts.fails_until_mended(run, test_id, "Timeout", "slow.py", mend)
    assert "faulthandler.dump_traceback_later(18, exit=True)" in script


OWN_EDGE = """
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.runtime import Runtime

ERROR = 1

def both():
    return [XnnpackPartitioner(per_op_mode=True), XnnpackPartitioner()]

def serialize(program):
    return program

def runner(path):
    program = Runtime.get().load_program(path)

    def run(*inputs):
        *mutated, last = program.load_method("forward").execute(inputs)
        return [*mutated, last + ERROR if mutated else last]

    return run
"""
HARD_TO_FEED = """
def forward(self, x, y):
    self.total.add_(1)
    return x.mul_(2) + y.relu() + self.total
"""


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("lowering", "is_reduced"),
    [
        ('"to_edge", { name = "partition", partitioner = "edge:both" }', False),
        ('{ name = "to_edge_transform_and_lower", partitioner = "edge:both" }', True),
    ],
)
def test_executorch_with_a_list_of_partitioners_and_a_runner(warm, scripts, lowering, is_reduced):
    # The script has a variable with the name of this module.
    warm.write("edge.py", OWN_EDGE)
    inputs = '{"y": torch.randn(3, 2).t(), "x": torch.randn(2, 3)}'
    warm.case("net", HARD_TO_FEED, inputs, 'self.register_buffer("total", torch.ones(3))')
    last = '"to_executorch", { name = "serialize", function = "edge:serialize" }'
    keys = f'runner = "edge:runner"\nstages = ["export", {lowering}, {last}]'
    warm.pipeline(backends=f'[backends.b]\ncompiler = "executorch"\n{keys}')
    run, test_id, result = reduced_or_not(warm, is_reduced)
    assert result["kind"] == "compute"
    scripts.fails_until_mended(run, test_id, "AssertionError", "edge.py", "\nERROR = 0\n")


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    ("keys", "setting"),
    [
        ('compiler = "tvm"', 'os.environ["TVM_NUM_THREADS"] = "2"'),
        ('compiler = "executorch"', "_unsafe_reset_threadpool(2)"),
        ('compiler = "inductor"', "AOTAutogradCache._get_tmp_dir = lambda: cache.name"),
    ],
)
def test_a_script_has_the_gates_settings(warm, keys, setting):
    warm.case("net")
    injection = '[injections.bug]\nfault = "compile_error"\nop = "relu"'
    warm.pipeline(injection, f"[backends.b]\n{keys}\nthreads = 2")
    run, test_id, _ = reduced_or_not(warm, False, "-k", "bug")
    assert setting in run.bundle(test_id).read("repro.py").decode()


def test_the_gates_traceback_shows_the_scripts_line(warm):
    options = 'options = { bug = "compile" }'
    warm.case("net")
    warm.pipeline(backends=f'[backends.b]\ncompiler = "toy:buggy"\n{options}')
    run, test_id, result = reduced_or_not(warm, False)
    line = 'compiled = toy.buggy(exported, bug="compile")'
    assert re.search(rf"<compile_model \d+>.*\n +{re.escape(line)}", result["log"])
    assert line in run.bundle(test_id).read("repro.py").decode()


@pytest.mark.exhaustive
def test_executorch_with_a_bug_that_needs_strides(warm, scripts):
    compiler = """
        def lower(edge, inputs):
            if any(x.dim_order() == (0, 2, 3, 1) for x in inputs):
                refuse()
            return edge.to_executorch()

        def refuse():
            raise RuntimeError("no channels last")
    """
    warm.write("own.py", compiler)
    warm.case("net", inputs="[torch.randn(1, 2, 2, 2).to(memory_format=torch.channels_last)]")
    stages = 'stages = ["export", "to_edge", { name = "to_executorch", function = "own:lower" }]'
    warm.pipeline(backends=f'[backends.b]\ncompiler = "executorch"\n{stages}')
    run = warm.run("--jobs", 1)
    mend = "\n\ndef refuse():\n    pass\n"
    script = scripts.fails_until_mended(run, "s/net@b", "no channels last", "own.py", mend)
    assert "class Model" in script
