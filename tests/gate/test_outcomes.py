"""Kinds, error kinds, known failures and reruns."""

import pytest

BY_OPERATOR = """
import os, pathlib, signal, time
import toy

def compile(program):
    text = str(program.graph)
    if "aten.cos." in text:
        marker = pathlib.Path("failed-once")
        if not marker.exists():
            marker.touch()
            raise RuntimeError("out of licences")
    for op, bug in dict(relu="wrong", tanh="compile", sort="unsupported", exp="run",
                        sigmoid="segfault", neg="exit", abs="hang").items():
        if f"aten.{op}." in text:
            return toy.buggy(program, bug, [op])
    return program.module()
"""
BACKEND = '[backends.b]\ncompiler = "by_operator:compile"'


@pytest.fixture
def gate(warm):
    warm.write("by_operator.py", BY_OPERATOR)

    def run(operators, more="", *flags):
        for name in operators.split():
            warm.case(name, f"torch.{name}(x)")
        warm.pipeline(more, BACKEND)
        return warm.run("--no-reduce", *flags)

    return run


def ends(run):
    return {x["case"]: (x["outcome"], x["kind"], x["blocking"]) for x in run.results.values()}


def test_each_way_to_fail_has_its_kind(gate, warm):
    warm.write("cases/typo.py", "def broken(:")
    warm.case("raises", "x @ x")
    run = gate(
        "sin relu tanh sort exp sigmoid neg abs", "[[overrides]]\ntest = 's/abs@b'\ntimeout = 2"
    )
    assert run.status == 1
    assert ends(run) == {
        "sin": ("passed", None, False),
        "relu": ("failed", "compute", True),
        "tanh": ("failed", "compile", True),
        "sort": ("failed", "unsupported", True),
        "exp": ("failed", "run", True),
        "sigmoid": ("failed", "crash", True),
        "neg": ("failed", "crash", True),
        "abs": ("failed", "timeout", True),
        "typo": ("error", "parse", True),
        "raises": ("error", "parse", True),
    }
    assert run["s/sigmoid@b"]["message"] == "died of SIGSEGV"
    assert "last words" in run["s/sigmoid@b"]["log"]
    assert run["s/neg@b"]["message"] == "exited by itself with status 7"
    assert "SyntaxError" in run["s/typo@b"]["message"]
    for result in run.results.values():
        assert bool(result["bundle"]) == (result["outcome"] != "passed")


def test_a_compiler_that_does_not_load_is_infrastructure(warm):
    warm.case("a")
    warm.pipeline('[[known_failures]]\ntest = "*"', '[backends.b]\ncompiler = "toy:missing"')
    run = warm.run()
    assert (run.status, run["s/a@b"]["outcome"]) == (3, "error")
    assert 'cannot load "toy:missing"' in run["s/a@b"]["message"]


def test_a_failure_that_passes_when_run_again_is_flaky_and_red(gate):
    run = gate("cos")
    assert (run.status, ends(run)) == (1, {"cos": ("flaky", "compile", True)})


def test_an_error_kind_can_allow_a_retry(gate):
    run = gate(
        "cos", '[error_kinds.licence]\nbase = "compile"\nmatch = "licences"\naction = "retry"'
    )
    assert (run.status, ends(run)) == (0, {"cos": ("flaky", "compile", False)})
    assert run["s/cos@b"]["error_kind"] == "licence"


def test_the_first_error_kind_that_matches_wins_and_reads_native_output(gate):
    run = gate(
        "sin sigmoid exp relu",
        """
        [error_kinds.elsewhere]
        base = "run"
        action = "skip"
        stages = ["export"]
        [error_kinds.native]
        base = "unsupported"
        match = "last words|values differ"
        action = "skip"
        [error_kinds.late]
        base = "crash"
        """,
    )
    assert run.column("error_kind")["s/sigmoid@b"] == "native"
    assert ends(run)["sigmoid"] == ("skipped", "unsupported", False)
    assert ends(run)["exp"] == ("failed", "run", True)
    assert ends(run)["relu"] == ("failed", "compute", True)


def test_a_run_of_skips_or_of_nothing_is_not_green(gate):
    assert gate("sort", '[error_kinds.e]\nbase = "unsupported"\naction = "skip"').status == 1
    run = gate("sin", "", "-k", "nothing")
    assert run.status == 1
    assert "no test was executed" in run.output


def test_nothing_turns_an_error_green(gate, warm):
    warm.write("cases/typo.py", "def broken(:")
    run = gate(
        "sin",
        '[error_kinds.e]\nbase = "parse"\naction = "skip"\n[[known_failures]]\ntest = "*typo*"',
    )
    assert (run.status, ends(run)["typo"]) == (1, ("error", "parse", True))


def known(case, more=""):
    return f'[[known_failures]]\ntest = "s/{case}@b"\nreason = "why"\n{more}\n'


def test_a_known_failure_must_fail_as_it_says(gate):
    entries = [
        known("relu", 'kind = "compute"\nmatch = "values differ"'),
        known("tanh", 'kind = "run"'),
        known("exp", 'match = "something else"'),
        known("sin"),
        known("tan", "strict = false"),
        known("gone"),
    ]
    run = gate("relu tanh exp sin tan", "".join(entries))
    assert ends(run) == {
        "relu": ("known", "compute", False),
        "tanh": ("failed", "compile", True),
        "exp": ("failed", "run", True),
        "sin": ("fixed", None, True),
        "tan": ("fixed", None, False),
    }
    assert run.report["notes"] == ['the known failure "s/gone@b" matches no test']


@pytest.mark.parametrize(
    ("when", "outcome"),
    [
        ('versions = { torch = ">=2" }, platform = ["linux", "darwin"]', "known"),
        ('versions = { torch = "<2" }', "failed"),
        ('versions = { absent = ">=0" }', "failed"),
        ('platform = "vms"', "failed"),
        ('processor = "z80"', "failed"),
    ],
)
def test_a_known_failure_can_be_limited(gate, when, outcome):
    assert gate("relu", known("relu", f"when = {{ {when} }}"))["s/relu@b"]["outcome"] == outcome


def test_a_known_failure_is_reduced_only_if_asked(gate, warm):
    gate("relu tanh", known("relu") + known("tanh", "reduce = true"))
    run = warm.run()
    assert run.status == 0
    assert (run["s/relu@b"]["reduction"], run["s/relu@b"]["bundle"]) == (None, None)
    assert run["s/tanh@b"]["reduction"]["operators"] == ["aten.tanh.default"]


@pytest.mark.parametrize("culprit", ["by_operator.py", "cases/a.py"])
def test_code_that_crashes_as_it_is_imported_gets_a_verified_bundle(warm, culprit):
    warm.case("a")
    warm.write("by_operator.py", BY_OPERATOR)
    warm.write(culprit, "import os\nos.abort()")
    warm.pipeline("", BACKEND)
    run = warm.run(verify=True)
    assert (run.status, ends(run)) == (1, {"a": ("failed", "crash", True)})
    assert run["s/a@b"]["reduction"]["verified"]
