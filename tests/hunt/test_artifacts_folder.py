"""What regress may replace and delete in the artifacts folder."""

import json

import pytest

from orchestrator.artifacts.folder import Artifacts
from orchestrator.artifacts.ownership import REPORTS
from orchestrator.files.digests import ARTIFACTS_MARK
from orchestrator.model.errors import UsageError
from orchestrator.results import Results

THEIRS = {
    "results.json": '{"format": 1, "accuracy": 0.93}',
    "junit.xml": '<testsuites><testsuite name="pytest"/></testsuites>',
    "summary.md": "## Training run 7",
    "report.html": "<title>Coverage</title>",
}


def run_in(folder, note=""):
    with Artifacts.open(folder) as artifacts:
        artifacts.clear()
        artifacts.write_reports(Results(complete=True, results=[], notes=[note]))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("after_a_run", [False, True])
@pytest.mark.parametrize("name", REPORTS)
def test_a_users_own_file_is_refused_and_nothing_is_touched(tmp_path, name, after_a_run):
    if after_a_run:
        run_in(tmp_path)
    (tmp_path / name).write_text(THEIRS[name])
    before = contents(tmp_path)
    with pytest.raises(UsageError, match=f"holds {name}, which regress did not write.*--artifacts"):
        run_in(tmp_path)
    assert contents(tmp_path) == before


def test_a_file_that_comes_during_the_run_is_not_replaced(tmp_path):
    with Artifacts.open(tmp_path) as artifacts:
        (tmp_path / "results.json").write_text(THEIRS["results.json"])
        with pytest.raises(UsageError):
            artifacts.clear()
        with pytest.raises(UsageError):
            artifacts.write_reports(Results(complete=True, results=[]))
    assert (tmp_path / "results.json").read_text() == THEIRS["results.json"]


def test_a_folder_without_its_ledger_is_still_ours(tmp_path):
    run_in(tmp_path, "first")
    (tmp_path / ARTIFACTS_MARK).unlink()
    results = tmp_path / "results.json"
    results.write_text(json.dumps(json.loads(results.read_text()), indent=2, sort_keys=True))
    run_in(tmp_path, "second")
    assert json.loads(results.read_text())["notes"] == ["second"]


@pytest.mark.parametrize(("beside", "kept"), [("cases/a.py", True), ("dumps/a.txt", False)])
def test_a_hunts_findings_outlast_later_runs_and_other_zips_do_not(tmp_path, beside, kept):
    with Artifacts.open(tmp_path) as artifacts:
        for name in (beside, "diagnostics/a.zip"):
            with artifacts.writing(name) as path:
                path.write_text("")
    run_in(tmp_path)
    run_in(tmp_path)
    assert (tmp_path / beside).exists() == (tmp_path / "diagnostics/a.zip").exists() == kept


def test_a_file_that_a_killed_run_left_unfinished_is_cleared(tmp_path):
    with Artifacts.open(tmp_path) as artifacts, artifacts.writing("dumps/a[0].txt") as unfinished:
        unfinished.write_text("")
    unfinished.write_text("half")
    run_in(tmp_path)
    assert not (tmp_path / "dumps").exists()
