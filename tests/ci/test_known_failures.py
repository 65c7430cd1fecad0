"""From a run through `accept` or a baseline to the next run, with the real gate."""

import shutil

import pytest

from orchestrator.environments import variables
from orchestrator.spec.pipeline import load

COMPILER = """
import os, pathlib, struct, torch

def stray():
    return struct.unpack("I", os.urandom(4))[0] + 1000.0

def compile(program):
    code = pathlib.Path("bug.txt").read_text()
    def run(x):
        a, b = (y.clone() for y in program.module()(x))
        exec(code, {"a": a, "b": b, "stray": stray})
        return a, b
    return run
"""
TEST = "s/a@b"


@pytest.fixture
def gate(warm):
    warm.write("scripted.py", COMPILER)
    warm.case("a", "x.sin(), x.cos()", "[torch.randn(8)]")
    warm.pipeline("", '[backends.b]\ncompiler = "scripted:compile"')

    def run(bug, *flags):
        warm.write("bug.txt", bug)
        return warm.run("--no-reduce", *flags)

    return run


@pytest.fixture
def variable(monkeypatch):
    def put(name, value):
        monkeypatch.setenv(name, value)
        variables._values_to_hide.cache_clear()

    yield put
    variables._values_to_hide.cache_clear()


def accept(warm, command):
    status, said = command("accept", "-f", warm.root / "pipeline.toml")
    assert status == 0
    return said


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    ("bug", "others"),
    [
        ("a[:4] += 1", ["a[:4] -= 1", "a[4:] += 1", "a[:4] += 1; b[0] += 1", "a[:4] += 1.1"]),
        ("a[0] = stray()", ["a[:2] = stray()", "a[0] = stray(); b[0] = 9"]),
        ("raise OSError('error 18')", ["raise OSError('error 33')"]),
    ],
)
def test_a_known_bug_covers_itself_alone(warm, gate, command, bug, others):
    shutil.copy(gate(bug).artifacts / "results.json", warm.root / "first.json")
    shutil.copy(gate(bug, "--baseline", "first.json").artifacts / "results.json", warm.root)
    assert gate(bug, "--baseline", "results.json", "--no-cache")[TEST]["outcome"] == "known"
    assert gate(others[0], "--baseline", "results.json")[TEST]["outcome"] == "failed"
    assert command("compare", warm.root / "first.json", warm.root / "artifacts")[0] == 1
    gate(bug)
    accept(warm, command)
    assert gate(bug, "--no-cache")[TEST]["outcome"] == "known"
    assert command("compare", warm.root / "first.json", warm.root / "artifacts")[0] == 0
    assert [gate(other)[TEST]["outcome"] for other in others] == ["failed"] * len(others)
    assert "removed" in accept(warm, command) and "Nothing" in accept(warm, command)
    assert (gate(others[-1]).status, gate(bug).status) == (0, 1)


@pytest.mark.exhaustive
def test_an_old_entry_is_tightened_in_place(warm, gate, command):
    warm.case("c", "x.tanh(), x.exp()", "[torch.randn(8)]")
    pipeline = warm.root / "pipeline.toml"
    entry = '\n# why\n[[known_failures]]\ntest = [\n  "s/a@b", # first\n  "s/c@b",\n]\n'
    entry += 'kind = "compute"\nmatch = "values differ"\nreason = "ours"\n'
    pipeline.write_text(before := pipeline.read_text() + entry + "\n# the end\n")
    assert gate("a += 5").status == 0
    gate("a += 1; b[0] = stray()", "-k", "s/c")
    assert "tightened s/c@b" in accept(warm, command)
    gate("a += 1; b[0] = stray()")
    assert "\ntightened s/a@b\nChanged" in accept(warm, command)
    after = pipeline.read_text()
    assert after.startswith(before.removesuffix("\n# the end\n")) and after.endswith("# the end\n")
    (entry,) = load(pipeline).file.known_failures
    assert [wrong.varies for wrong in entry.fingerprints[TEST].wrong[:2]] == [False, True]
    assert gate("a += 1; b[0] = stray()", "--no-cache").status == 0
    assert gate("a += 5; b[0] = stray()", "-k", "s/c").status == 1
    accept(warm, command)
    first, second = load(pipeline).file.known_failures
    assert (first.reason, [*first.fingerprints], [*second.fingerprints]) == (
        "ours",
        [TEST],
        ["s/c@b"],
    )


def test_a_variable_changes_what_is_shown_and_not_what_matches(warm, gate, command, variable):
    bug = "raise TypeError('no kernel for bfloat16')"
    shutil.copy(gate(bug).artifacts / "results.json", warm.root)
    plain = (warm.root / "pipeline.toml").read_text()
    variable("DTYPE", "bfloat16")
    assert gate(bug, "--no-cache", "--baseline", "results.json").status == 0
    assert command("compare", warm.root, warm.root / "artifacts")[0] == 0
    accept(warm, command)
    variable("DTYPE", "")
    assert gate(bug).status == 0
    variable("DTYPE", "complex64")
    assert gate(bug.replace("bfloat16", "complex64")).status == 1
    variable("DTYPE", "bfloat16")
    warm.write("pipeline.toml", plain + '[[known_failures]]\ntest = "*"\nmatch = "for bfloat16"')
    result = gate(bug, "--no-cache")[TEST]
    assert (result["outcome"], result["message"]) == ("known", "TypeError: no kernel for $DTYPE")


def test_no_part_of_a_secret_is_stored_and_it_may_change(warm, gate, command, variable):
    variable("API_TOKEN", "swordfish-42_1")
    gate("raise OSError('swordfish-42_1 was refused by [swordfish-42_1]')")
    accept(warm, command)
    stored = [warm.root / "pipeline.toml", warm.root / "artifacts/results.json"]
    assert not any("swordfish" in path.read_text() for path in stored)
    assert not list(warm.root.glob(".regress/cache/*.entry"))
    variable("API_TOKEN", "marlin-43")
    assert gate("raise OSError('marlin-43 was refused by [marlin-43]')").status == 0


def test_a_test_that_the_baseline_has_and_the_pipeline_lost_gets_a_note(warm, gate):
    gone = warm.case("gone", "x, x")
    shutil.copy(gate("").artifacts / "results.json", warm.root)
    assert gate("", "--baseline", "results.json", "-k", "s/a").report["notes"] == []
    gone.unlink()
    (note,) = gate("", "--baseline", "results.json").report["notes"]
    assert "s/gone@b" in note


@pytest.mark.exhaustive
def test_a_cause_covers_new_tests_and_no_other_failure(warm):
    warm.write(
        "picky.py",
        "def compile(program):\n"
        "    for name in ('relu', 'tanh'):\n"
        "        if name in str(program.graph):\n"
        "            raise RuntimeError('cannot lower this graph')\n"
        "    return program.module()\n",
    )
    warm.case("a", "x.relu() + 1")
    warm.pipeline("", '[backends.b]\ncompiler = "picky:compile"')
    pipeline, cause = warm.root / "pipeline.toml", warm.run()[TEST]["cause"]
    entry = f'\n[[known_failures]]\ntest = "*"\ncause = "{cause}"'
    pipeline.write_text(pipeline.read_text() + entry)
    for name, body in {"new": "x.cos().relu()", "other": "x.tanh()", "sound": "x.cos()"}.items():
        warm.case(name, body)
    run = warm.run()
    outcomes = [run[f"s/{name}@b"]["outcome"] for name in ("a", "new", "other", "sound")]
    assert outcomes == ["known", "known", "failed", "passed"]
    assert warm.run("-k", "s/new", "--no-cache", "--no-reduce").status == 1
