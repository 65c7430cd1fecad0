"""What users stored with release 35f4b4c still opens and matches. That release made each file."""

import hashlib
import json
import shutil
import sys

import pytest
from support import FIXTURES

from orchestrator.results import load_results
from orchestrator.worker.sources import generated

RELEASE = FIXTURES / "release"
BUGS = {"s/wrong@toy": "382a9339", "s/refused@picky": "b46b4196"}


def restore(project, known_failures=True):
    shutil.copytree(RELEASE / "cases", project.root / "cases")
    text = (RELEASE / "pipeline.toml").read_text().replace('"PYTHON"', json.dumps(sys.executable))
    project.write("pipeline.toml", text if known_failures else text.partition("[[known")[0])


def test_its_results_are_read_and_merged(project):
    results = load_results(RELEASE)
    assert {x.id: x.bug for x in results.results if x.bug} == BUGS
    merged = project.regress("merge", RELEASE / "results.json")
    assert merged.status == 1 and merged.column("bug").items() >= BUGS.items()


def test_its_results_are_a_baseline(warm):
    restore(warm, known_failures=False)
    run = warm.run("--baseline", RELEASE, "--no-reduce")
    assert (run.status, {run[test]["outcome"] for test in BUGS}) == (0, {"known"})
    assert warm.regress("compare", RELEASE, "artifacts").status == 0


def test_its_pinned_bugs_match_before_and_after_they_are_tightened(warm):
    restore(warm)
    for said in ("tightened s/wrong@toy", "Nothing to change"):
        run = warm.run()
        assert run.status == 0
        assert {x["id"]: x["bug"] for x in run.results.values() if x["outcome"] == "known"} == BUGS
        assert said in warm.regress("accept").output


def test_its_zip_is_replayed(project):
    restore(project)
    replayed = project.regress("replay", RELEASE / "382a9339.zip")
    assert replayed.status == 1 and "AssertionError" in replayed.output


@pytest.mark.parametrize("item", ["size12-seed7", "size12-seed43", "size30-seed1"])
def test_its_generated_items_are_the_same_graphs(item):
    assert generated.case_text(item) == (RELEASE / "generated" / f"{item}.txt").read_text()


def test_its_whole_generated_suite_is_the_same():
    texts = "".join(map(generated.case_text, generated.list_items()))
    assert hashlib.sha256(texts.encode()).hexdigest().startswith("b5b98f84dc292d94")
