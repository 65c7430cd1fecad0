"""What users stored with earlier releases still opens and matches. They made these files."""

import hashlib
import json
import shutil
import sys

import pytest
from support import FIXTURES

from orchestrator.results import load_results
from orchestrator.spec.tables import KnownFailure
from orchestrator.worker.sources import generated

RELEASES = FIXTURES / "releases"
BUGS = {
    "35f4b4c": {"s/wrong@toy": "382a9339", "s/refused@picky": "b46b4196"},
    "250128b": {"s/normed@toy": "8be46f9b", "s/refused@picky": "b46b4196"},
}
each_release = pytest.mark.parametrize("release", BUGS)


def restore(project, release, known_failures=None):
    """With other `known_failures` in place of its own, if they are given."""
    shutil.copytree(RELEASES / release / "cases", project.root / "cases")
    text = (RELEASES / release / "pipeline.toml").read_text()
    if known_failures is not None:
        text = text.partition("[[known")[0] + known_failures
    project.write("pipeline.toml", text.replace('"PYTHON"', json.dumps(sys.executable)))


@each_release
def test_its_results_are_read_and_merged(project, release):
    results = load_results(RELEASES / release)
    assert {x.id: x.bug for x in results.results if x.bug} == BUGS[release]
    merged = project.regress("merge", RELEASES / release / "results.json")
    assert merged.status == 1 and merged.column("bug").items() >= BUGS[release].items()


@each_release
def test_its_results_are_a_baseline(warm, release):
    restore(warm, release, known_failures="")
    run = warm.run("--baseline", RELEASES / release, "--no-reduce")
    assert (run.status, {run[test]["outcome"] for test in BUGS[release]}) == (0, {"known"})
    assert warm.regress("compare", RELEASES / release, "artifacts").status == 0


def test_pinned_bugs_match_before_and_after_they_are_tightened(warm):
    restore(warm, "35f4b4c")
    for said in ("tightened s/wrong@toy", "Nothing to change"):
        run = warm.run()
        known = {x["id"]: x["bug"] for x in run.results.values() if x["outcome"] == "known"}
        assert (run.status, known) == (0, BUGS["35f4b4c"])
        assert said in warm.regress("accept").output


def test_fingerprints_from_before_the_varied_runs_still_match(warm):
    restore(warm, "250128b")
    run = warm.run()
    assert run.status == 0 and run["s/normed@toy"]["outcome"] == "known"


def test_the_id_of_an_unreduced_bug_from_before_it_held_the_backend_still_matches(warm):
    restore(warm, "250128b", '[[known_failures]]\ntest = "s/refused@picky"\nbug = "a89553eb"')
    assert warm.run("-k", "refused@picky")["s/refused@picky"]["outcome"] == "known"


def test_a_stage_s_earlier_name_in_a_stored_fingerprint_is_converted():
    stored = {"kind": "compile", "stage": "lower", "cause": "TypeError: no such keyword in _do"}
    entry = KnownFailure.model_validate({"test": "a", "fingerprints": {"a": stored}})
    assert entry.fingerprints["a"].cause == "TypeError: no such keyword in do_lower"


@each_release
def test_its_zip_is_replayed(project, release):
    restore(project, release)
    (bundle,) = (RELEASES / release).glob("*.zip")
    replayed = project.regress("replay", bundle)
    assert replayed.status == 1 and "AssertionError" in replayed.output


@pytest.mark.parametrize("item", ["size12-seed7", "size12-seed43", "size30-seed1"])
def test_its_generated_items_are_the_same_graphs(item):
    assert generated.case_text(item) == (RELEASES / f"35f4b4c/generated/{item}.txt").read_text()


def test_its_whole_generated_suite_is_the_same():
    texts = "".join(map(generated.case_text, generated.list_items()))
    assert hashlib.sha256(texts.encode()).hexdigest().startswith("b5b98f84dc292d94")
