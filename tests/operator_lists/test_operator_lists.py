import shutil

import pytest
from support import REPOSITORY, run_reproducer

EXAMPLE = REPOSITORY / "suites" / "operator_lists"
DRIFTED = """
backend: PrivateUse1
cpp_namespace: pointwise
class_name: Kernels
suported: [cos]
extra_headers: ["a.h"]
supported: [abs, add, sigmod, tanh, sin]
symint: [vieww]
"""
SUITES = """
[suites.s]
cases = ["lists/*.yaml"]
[suites.named]
cases = ["lists/alone.yaml"]
parameters = { impl = ["lists/pointwise.cpp", "absent.cpp"] }
"""


@pytest.fixture(scope="module")
def lists(shared_project):
    folder = shutil.copytree(EXAMPLE, shared_project.root / "lists")
    sound = (folder / "pointwise.yaml").read_text()
    shared_project.write("lists/drifted.yaml", DRIFTED)
    shared_project.write("lists/lazy.yaml", sound + "full_codegen: [cos]\n")
    shared_project.write("lists/alone.yaml", sound + "  - tanh\n")
    shared_project.write("lists/broken.yaml", "supported: [abs")
    for name in ("drifted", "lazy"):
        shutil.copy(folder / "pointwise.cpp", folder / f"{name}.cpp")
    shared_project.pipeline(suites=SUITES)
    return shared_project


@pytest.fixture(scope="module")
def run(lists):
    return lists.run("--jobs", 1)


@pytest.mark.exhaustive
def test_a_list_passes_only_while_it_fits_its_kernels_and_torch(run):
    assert run.column("kind") == {
        "s/pointwise@toy": None,
        "s/lazy@toy": None,
        "s/alone@toy": None,
        "s/drifted@toy": "check",
        "s/broken@toy": "parse",
        "named/alone[lists/pointwise.cpp]@toy": "check",
        "named/alone[absent.cpp]@toy": "parse",
    }
    assert "no kernel was checked" in run["s/alone@toy"]["notes"][0]
    assert "Kernels::tanh" in run["named/alone[lists/pointwise.cpp]@toy"]["message"]


@pytest.mark.exhaustive
def test_the_reproducer_asks_torchgen(run, tmp_path):
    assert run["s/drifted@toy"]["reduction"]["verified"]
    ended = run_reproducer(run.bundle("s/drifted@toy"), tmp_path)
    assert ended.returncode == 1 and "Kernels::sin" in ended.stderr


def test_stubs_are_generated(lists):
    arguments = "stubs", "lists/pointwise.yaml", "--impl", "lists/pointwise.cpp", "--output-dir"
    dry = lists.regress(*arguments, "out", "--dry-run")
    assert dry.status == 0 and "would write" in dry.output
    assert not (lists.root / "out").exists()
    real = lists.regress(*arguments, "out")
    files = {file.name: file.read_text() for file in (lists.root / "out").iterdir()}
    assert sorted(real.output.splitlines()) == sorted(f"wrote out/{name}" for name in files)
    assert "static at::Tensor abs(" in files["PrivateUse1NativeFunctions.h"]
    assert '#include "out/PrivateUse1NativeFunctions.h"' in files["RegisterPrivateUse1.cpp"]
    assert 'm.impl("relu"' in files["RegisterAutogradPrivateUse1.cpp"]


@pytest.mark.exhaustive
def test_stubs_names_every_mistake_at_once(lists):
    ended = lists.regress("stubs", "lists/drifted.yaml", "-o", "no", "--impl", "lists/drifted.cpp")
    assert ended.status == 1 and not (lists.root / "no").exists()
    wanted = [
        'unknown key "suported" (did you mean "supported"?)',
        'unknown key "extra_headers"',
        'unknown operator "add" (did you mean "add.Tensor"?)',
        'unknown operator "sigmod" (did you mean "sigmoid"?)',
        'symint: unknown operator "vieww"',
        "lacks the kernel Kernels::sin",
        "lacks the kernel Kernels::tanh",
    ]
    assert [text for text in wanted if text not in ended.output] == []
    assert len(ended.output.splitlines()) == len(wanted)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["absent.yaml"], "absent.yaml: no such file"),
        (["lists/lazy.yaml", "--environment", "her"], 'Did you mean "here"?'),
    ],
)
def test_a_wrong_command_line(lists, arguments, said):
    ended = lists.regress("stubs", *arguments, "--output-dir", "out")
    assert ended.status == 2 and said in ended.output
