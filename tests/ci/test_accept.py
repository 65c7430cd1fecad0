from pathlib import Path

import pytest
from samples import result, run_of, save, wrong

from orchestrator.model.fingerprint import Fingerprint, Wrong
from orchestrator.results import EnvironmentRecord
from orchestrator.spec.pipeline import load

BASE = """\
environments.main.requires = []

[backends.x]   # the only one
compiler = 'inductor'

[suites.m]
cases = ["*.py"]
"""
ENTRY = """
[[known_failures]]
test = "m/a@x"
kind = "compute"
bug = "3f9a1c"
reason = "conv2d, softmax: output 0: 12 of 16 values differ (max error 0.41, SQNR 3 dB)"
"""


def fixed(test_id):
    return result(test_id, "fixed")


@pytest.fixture
def accept(command):
    """Returns the pipeline's text after accepting these results."""
    for name in "abc":
        Path(f"{name}.py").touch()

    def accept(text, *tests, flags=()):
        Path("pipeline.toml").write_bytes(text.encode())
        environments = {"main": EnvironmentRecord(packages={"torch": "2.13.0"})}
        save(run_of(*tests, environments=environments), "artifacts")
        assert command("accept", *flags)[0] == 0
        once = Path("pipeline.toml").read_bytes().decode()
        assert "Nothing to change" in command("accept", *flags)[1]
        return once

    return accept


def known():
    return load("pipeline.toml").file.known_failures


@pytest.mark.parametrize(("mark", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_adding_and_removing_leave_every_other_byte(accept, mark, newline):
    original = f"{mark}# ours\nversion = 1\n{BASE}".replace("\n", newline)
    added = accept(original, wrong("m/a@x"))
    assert added == original + ENTRY.replace("\n", newline)
    assert accept(added, fixed("m/a@x")) == original


def test_comments_and_order_outlive_a_removed_entry(accept):
    first = '\n[[known_failures]]\ntest = [\n  "m/b@x", # rare\n  "m/c@x",\n]\n'
    first += 'reason = """\n[no table]\n# no comment"""\n'
    rest = "\n# How long to reduce\n[reduction]\nseconds = 5\n"
    text = f"version = 1\n{BASE}{ENTRY}{rest}{first}# the end"
    after = accept(text, fixed("m/a@x"), fixed("m/c@x"))
    assert after == text.replace(ENTRY, "").replace('  "m/c@x",\n', "")


def test_an_inline_array_stays_one(accept):
    array = 'known_failures = [\n  { test = "m/a@x" },\n  { test = "m/b@x" }, # stays\n]\n'
    after = accept(f"version = 1\n{array}{BASE}", fixed("m/a@x"), wrong("m/c@x"))
    assert "# stays" in after and after.endswith(BASE)
    assert [entry.test for entry in known()] == [["m/b@x"], ["m/c@x"]]


def test_the_tests_of_one_bug_share_an_entry(accept):
    accept(f"version = 1\n{BASE}", wrong("m/b@x"), wrong("m/a@x"), wrong("m/c@x", bug="other"))
    assert [entry.test for entry in known()] == [["m/a@x", "m/b@x"], ["m/c@x"]]


def test_what_no_entry_may_excuse_is_not_accepted(accept, command):
    tests = [
        result("m/a@x", "error", kind="parse", signature="parse"),
        wrong("m/a@x+relu"),
        wrong("m/b@x", "flaky"),
        result("m/c@x", "failed", kind="check", message="delegates less than the baseline"),
    ]
    assert accept(f"version = 1\n{BASE}", *tests) == f"version = 1\n{BASE}"
    assert command("accept")[1].count("stays red") == 4


def test_a_failure_of_another_kind_replaces_the_entry(accept):
    accept(f"version = 1\n{BASE}{ENTRY}", wrong("m/a@x", kind="crash", message="killed by SIGSEGV"))
    assert [entry.kind for entry in known()] == ["crash"]


@pytest.mark.parametrize(
    ("setting", "stays"),
    [
        ("strict = false", True),
        ('when.versions.torch = "<2"', True),
        ('[known_failures.when]\nversions.torch = ">2"', False),
    ],
)
def test_only_an_entry_that_binds_this_run_is_removed(accept, setting, stays):
    accept(f"version = 1\n{BASE}{ENTRY}{setting}\n", fixed("m/a@x"))
    assert len(known()) == stays


def test_a_glob_is_spelled_out_only_if_all_of_its_tests_ran(accept):
    text = f'version = 1\n{BASE}[[known_failures]]\ntest = "m/*"\nreason = "old"\n'
    still = [wrong(f"m/{name}@x", "known", reason="old") for name in "bc"]
    assert accept(text, fixed("m/a@x"), still[0]) == text
    accept(text, fixed("m/a@x"), *still)
    assert [entry.test for entry in known()] == [["m/b@x", "m/c@x"]]


def test_included_files_are_revised_and_can_take_the_new_entries(accept, command):
    Path("known.toml").write_text(f"# bugs\n{ENTRY}")
    text = f'version = 1\ninclude = ["known.toml"]\n{BASE}'
    assert accept(text, fixed("m/a@x"), wrong("m/b@x"), flags=["--into", "known.toml"]) == text
    assert Path("known.toml").read_text() == "# bugs\n" + ENTRY.replace("m/a@x", "m/b@x")
    status, said = command("accept", "--into", "other.toml")
    assert status == 2 and "`include`" in said


ODD = Fingerprint("compile", "lower", 'a "b" \\ \x1b\x7f \U0001f600', wrong=(Wrong("x", run=-1),))


@pytest.mark.parametrize(
    "text",
    [
        f'known_failures = [{{ test = "m/*", reason = "old" }}]\n{BASE}',
        f'{BASE}[[known_failures]]\ntest = "m/*"\nreason = "old"',
        f'{BASE}[[known_failures]]\ntest = "m/*"\nreason = "old"\n[known_failures.when]\n# end\n',
        f'{BASE}[[known_failures]]\ntest = "m/*"\nreason = "old"\nfingerprints = {{}}\n',
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_fingerprints_come_and_go_in_any_layout(accept, text, newline):
    a, b, c = (wrong(f"m/{name}@x", "known", reason="old", fingerprint=ODD) for name in "abc")
    text = accept(f"version = 1\n{text}".replace("\n", newline), a)
    text = accept(text, a, b, c)
    assert known()[0].fingerprints == dict.fromkeys(["m/a@x", "m/b@x", "m/c@x"], ODD)
    other = Fingerprint("crash")
    text = accept(text, fixed("m/a@x"), b, wrong("m/c@x", fingerprint=other))
    assert [entry.fingerprints for entry in known()] == [{"m/b@x": ODD}, {"m/c@x": other}]
    assert "\n" not in text.replace(newline, "")


def test_an_entry_that_is_not_strict_is_held_to_no_size(accept):
    sized = Fingerprint("compute", wrong=(Wrong("output 0", differing=3, place="a"),))
    test = wrong("m/a@x", "known", fingerprint=sized)
    accept(f"version = 1\n{BASE}{ENTRY}strict = false\n", test)
    assert known()[0].fingerprints["m/a@x"].wrong == (Wrong("output 0", varies=True),)


@pytest.mark.parametrize(
    ("table", "said"),
    [
        ('"m/b@x"]\nkind = "compute"', "not among the entry's `test`"),
        ('"m/a@x"]\nkind = "compute"\nstaeg = "run"', "staeg"),
        ('"m/a@x"]\nkind = "compute"\nwrong = [{ name = "a", absolute = [inf] }]', "finite"),
    ],
)
def test_a_damaged_fingerprint_is_refused(accept, command, table, said):
    text = f"version = 1\n{BASE}{ENTRY}[known_failures.fingerprints.{table}"
    Path("pipeline.toml").write_text(text)
    status, output = command("check")
    assert status == 2 and said in output


def test_the_bugs_of_one_cause_share_an_entry_that_covers_no_other_test(accept):
    a = wrong("m/a@x", bug="1", cause="c", culprit=["fuse"], fingerprint=Fingerprint("compute"))
    b = wrong("m/b@x", bug="2", cause="c", kind="crash", fingerprint=Fingerprint("crash"))
    accept(f"version = 1\n{BASE}", a, b)
    (entry,) = known()
    assert (entry.test, entry.kind, entry.cause) == (["m/a@x", "m/b@x"], None, None)
    assert entry.reason.startswith("fuse: conv2d") and len(entry.fingerprints) == 2


def test_a_hunt_is_accepted_by_cause_and_other_runs_leave_that_alone(accept):
    found = [wrong(f"hunt/{n}@x", bug=str(n), cause="c", fingerprint=ODD) for n in range(2)]
    text = accept(f"version = 1\n{BASE}", *found)
    again = wrong("hunt/7@x", "known", cause="c", fingerprint=ODD, reason=known()[0].reason)
    accept(text, again, wrong("hunt/8@x", cause="d"), result("hunt/9@x"))
    entries = [(entry.test, entry.cause, entry.fingerprints) for entry in known()]
    assert entries == [(["hunt/*@x"], "c", {}), (["hunt/*@x"], "d", {})]


@pytest.mark.parametrize(("culprit", "entries"), [(["fuse"], 1), (None, 2)])
def test_a_cause_covers_a_wrong_result_only_if_it_is_all_that_is_wrong(accept, culprit, entries):
    text = f'version = 1\n{BASE}[[known_failures]]\ntest = "*"\ncause = "c"\n'
    accept(text, wrong("m/a@x", cause="c", culprit=culprit))
    assert len(known()) == entries
