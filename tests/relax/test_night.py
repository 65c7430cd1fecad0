"""The example of a night's fuzzing: reduced folder by folder, then run as a suite."""

import re
import shutil
import subprocess
import sys

import numpy
import pytest
from support import ENVIRONMENT, REPOSITORY, run_reproducer

FAILING, CAUSES = 12, 5
WRONG_PASS = 4  # the first folder with that cause


@pytest.fixture(scope="module")
def night(shared_project):
    root = shared_project.root
    leftovers = shutil.ignore_patterns("night", "artifacts", ".regress")
    example = REPOSITORY / "examples" / "fuzzing_night"
    shutil.copytree(example, root, dirs_exist_ok=True, ignore=leftovers)
    rest = (root / "pipeline.toml").read_text().partition("[backends.tvm]")
    shared_project.write("pipeline.toml", ENVIRONMENT + "".join(rest[1:]))
    subprocess.run([sys.executable, "make_night.py", str(FAILING)], cwd=root, check=True)
    return root / "night"


@pytest.fixture(scope="module")
def reduced(shared_project, night):
    """Two folders to reduce, and one for each reason not to."""
    folder = shared_project.root / "some"

    def copy(number, source=WRONG_PASS):
        return shutil.copytree(night / str(source), folder / str(number))

    for file in copy(10).glob("*.txt"):
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    (copy(9) / "extra.txt").write_text("my notes")
    (copy(11) / "code-reduced.txt").write_text("mine")
    (copy(12) / "COMPUTE").unlink()
    (folder / "12" / "error.txt").unlink()
    (copy(13) / "passes.txt").write_text("FoldConstant\n")
    (copy(14) / "code.txt").write_text("def @main(%x: Tensor[(2), float32]) { %x }")
    numpy.savez(copy(15) / "inputs.npz", x0=numpy.array([{}], dtype=object))
    (copy(16) / "passes.txt").write_text("FoldConstnt\n")
    (copy(17) / "error.txt").write_text("opt_level=9\n")
    (folder / "18").mkdir()
    (folder / "7").write_text("a stray file")
    (folder / "notes").mkdir()
    ended = shared_project.regress("reduce", "some", "--jobs", 1, "--artifacts", "reduced")
    return folder, ended, dict(re.findall(r"^some/(\d+): (.*)", ended.output, re.MULTILINE))


@pytest.mark.exhaustive
def test_each_folder_gets_one_line_in_numeric_order(reduced):
    _, ended, lines = reduced
    wanted = {
        "9": "2 operators",
        "10": "2 operators",
        "11": "skipped, already reduced",
        "12": "skipped, has no error",
        "13": "skipped, no longer fails",
        "14": "is Relay",
        "15": "inputs.npz cannot be read",
        "16": 'Did you mean "FoldConstant"?',
        "17": "must start with opt_level=N",
        "18": "skipped, has no code.txt",
    }
    assert list(lines) == list(wanted)
    assert {key: line for key, line in lines.items() if wanted[key] not in line} == {}
    assert ended.status == 1 and "Traceback" not in ended.output


@pytest.mark.exhaustive
def test_the_code_and_the_passes_are_reduced(reduced):
    folder = reduced[0] / "10"
    code = (folder / "code-reduced.txt").read_text()
    assert re.findall(r"= (R\.[\w.]+)", code) == ["R.negative", "R.nn.relu"]
    assert (folder / "passes-reduced.txt").read_text() == "my_passes:sink_negation\n"
    assert re.search(r"expected: .*\nactual: .*-1", (folder / "extra.txt").read_text())
    assert "relax.negative" in (folder / "graph.svg").read_text()
    assert numpy.load(folder / "inputs-reduced.npz")["x"].tolist() == [[1]]
    assert code == (reduced[0] / "9" / "code-reduced.txt").read_text(), "BOM and CRLF"


@pytest.mark.exhaustive
def test_nothing_of_the_users_is_overwritten(reduced):
    folder = reduced[0]
    assert (folder / "9" / "extra.txt").read_text() == "my notes"
    assert "actual" in (folder / "9" / "extra-2.txt").read_text()
    assert (folder / "11" / "code-reduced.txt").read_text() == "mine"
    assert not [*folder.glob("*/.*"), *folder.glob("1[2-8]/*-reduced*")]


@pytest.mark.exhaustive
def test_a_night_comes_back_as_its_causes(shared_project, night, reduced, tmp_path):
    # What a reduction left in a folder must not change what the folder is.
    shutil.rmtree(night / str(WRONG_PASS))
    shutil.copytree(reduced[0] / "10", night / str(WRONG_PASS))
    run = shared_project.run("--jobs", 1)
    causes = [[run[f"night/{n}@tvm"] for n in range(i, FAILING, CAUSES)] for i in range(CAUSES)]
    assert {result["outcome"] for result in causes[0]} == {"known"}
    bugs = [{result["bug"] for result in results} for results in causes[1:]]
    assert [len(ids) for ids in bugs] == [1] * 4 and len(run.report["bugs"]) == 4
    assert bugs[-1] == {reduced[1]["reduce/9@tvm"]["bug"]}
    for result in (result for results in causes[1:] for result in results):
        reduction = result["reduction"]
        assert (reduction["ops_after"], result["stage"]) == (2, "optimize")
        assert reduction["minimal"] and reduction["verified"]
    ended = run_reproducer(run.bundle(f"night/{WRONG_PASS}@tvm"), tmp_path)
    assert "AssertionError" in ended.stderr


@pytest.mark.exhaustive
def test_one_case_is_reduced_through_the_gate(shared_project, night):
    shutil.copy(night / "0" / "code.txt", shared_project.root / "one.relax")
    ended = shared_project.regress("reduce", "one.relax", "--jobs", 1, "--artifacts", "one")
    result = ended["reduce/one@tvm"]
    assert ended.status == 0 and result["reduction"]["operators"] == ["relax.cumsum"]
    assert f"repro.py in one/{result['bundle']}" in ended.output


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["absent"], "no such file or folder"),
        (["README.md"], "not a case"),
        (["."], "neither numbered folders"),
        (["night", "--backend", "tmv"], 'Did you mean "tvm"?'),
    ],
)
def test_a_wrong_command_line(shared_project, night, arguments, said):
    ended = shared_project.regress("reduce", *arguments)
    assert ended.status == 2 and said in ended.output
