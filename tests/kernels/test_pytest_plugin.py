"""pytest --regress, on a test suite of its own."""

import subprocess
import sys
from xml.etree import ElementTree

import pytest
from support import clean_environment

SUITE = """
    import pytest, torch
    from orchestrator.testing import assert_matches

    def wrong(graph, inputs):
        return lambda *given: [y + 1 for y in graph(*given)]

    def in_backward(graph, inputs):
        return lambda *given: [y.detach() + 2 * (y - y.detach()) for y in graph(*given)]

    @torch.compile(backend=wrong)
    def decorated(x):
        return x.cos()

    def test_wrong():
        torch.compile(lambda x: x.sin(), backend=wrong)(torch.randn(4))

    def test_right():
        torch.compile(lambda x: x.tanh(), backend="eager")(torch.randn(4))

    def test_decorated():
        decorated(torch.randn(4))

    def test_gradient():
        torch.compile(torch.nn.Linear(4, 2), backend=in_backward)(torch.randn(4)).sum().backward()

    def test_compiles_nothing():
        pass

    @pytest.mark.xfail(strict=True)
    def test_known():
        decorated(torch.randn(4))

    @pytest.mark.no_regress
    def test_left_out():
        decorated(torch.randn(4))

    def test_judged_by_itself():
        with pytest.raises(AssertionError):
            assert_matches(lambda x: x.exp(), [torch.randn(4)], torch_backend=wrong, reduce=False)
"""


def pytest_in(project, *arguments, env=None):
    command = [sys.executable, "-m", "pytest", "-p", "regress_pytest", "--strict-markers"]
    ended = subprocess.run(
        [*command, *arguments],
        cwd=project.root,
        env=clean_environment() | (env or {}),
        capture_output=True,
        text=True,
    )
    print(ended.stdout, ended.stderr)
    return ended


@pytest.mark.sampled(2)
@pytest.mark.parametrize("workers", [[], ["-n", "2"]], ids=["alone", "xdist"])
def test_a_wrong_call_fails_its_own_test_and_no_other(project, workers):
    project.write("test_suite.py", SUITE)
    ended = pytest_in(project, "--regress", "--junitxml=junit.xml", *workers)
    cases = ElementTree.parse(project.root / "junit.xml").iter("testcase")
    failed = {x.get("name"): y.text for x in cases for y in x if y.tag in ("failure", "error")}
    assert ended.returncode == 1 and "3 failed, 4 passed, 1 xfailed" in ended.stdout
    assert failed.keys() == {"test_wrong", "test_decorated", "test_gradient"}
    assert "4 of 4 values differ" in failed["test_wrong"] and "gradient" in failed["test_gradient"]
    assert "regress: held 5 compiled calls to eager" in ended.stdout


def test_without_the_flag_nothing_of_regress_is_imported(project):
    project.write("orchestrator.py", "")
    heavy = "{'torch', 'pydantic', 'orchestrator'}"
    project.write("test_suite.py", f"import sys\ndef test(): assert not {heavy} & set(sys.modules)")
    ended = pytest_in(project)
    assert ended.returncode == 0 and "regress:" not in ended.stdout


def test_a_run_in_which_nothing_can_be_compiled_is_refused(project):
    ended = pytest_in(project, "--regress", env={"TORCHDYNAMO_DISABLE": "1"})
    assert ended.returncode == 4 and "TORCHDYNAMO_DISABLE=1 is set" in ended.stderr


@pytest.mark.exhaustive
def test_calls_in_a_fixture_a_child_process_and_an_import_are_judged(project):
    wrong = (
        "torch.compile(lambda x: -x, backend=lambda g, _: lambda *x: [2 * g(*x)[0]])(torch.ones(2))"
    )
    project.write("test_import.py", f"import torch\n{wrong}\ndef test(): pass")
    suite = f"""
        import subprocess, sys, pytest, torch

        @pytest.fixture
        def before():
            {wrong}

        @pytest.fixture
        def after():
            yield
            {wrong}

        def test_before(before): pass
        def test_after(after): pass
        def test_child():
            subprocess.run([sys.executable, "-c", "import torch; {wrong}"], check=True)
        def test_dropout():
            model = torch.compile(torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout()))
            model(torch.randn(4, 8)).sum().backward()
    """
    project.write("test_suite.py", suite)
    out = pytest_in(project, "--regress", "--continue-on-collection-errors").stdout
    for line in ("FAILED test_suite.py::test_before", "FAILED test_suite.py::test_child"):
        assert line in out
    assert "ERROR test_suite.py::test_after" in out and "ERROR test_import.py" in out
    assert "2 failed, 2 passed" in out
