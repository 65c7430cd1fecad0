"""`regress ci baseline` tells a base that never ran from one whose results cannot be had."""

from pathlib import Path

import pytest
from ci.services import GH, commit, gitlab_registry, merge_request, with_tools
from samples import result, run_of, save, wrong

from orchestrator.commands.workflows.scaffold import ci_files
from orchestrator.results import load_results

RUNS = {
    "whole": run_of(wrong("s/whole@b", log="a private line")),
    "older": run_of(result("s/older@b")),
    "cut short": run_of(result("s/a@b")).model_copy(update={"complete": False}),
    "shardless": run_of(result("s/a@b")).model_copy(update={"problems": ["a shard is missing"]}),
}


@pytest.fixture
def fetch(command, monkeypatch):
    """Returns the case that the baseline has, None if there is no baseline, or "red"."""

    def fetch(service, **variables):
        with monkeypatch.context() as patch:
            patch.delenv("BASE_BRANCH", raising=False)
            for name, value in variables.items():
                patch.setenv(name, value)
            status, said = command("ci", "baseline", service, "base")
        if status:
            assert "lacks its baseline" in said
            return "red"
        if not Path("base/results.json").exists():
            return None
        assert "a private line" not in Path("base/results.json").read_text()
        return load_results("base").results[0].case

    return fetch


@pytest.mark.parametrize(
    ("newest_first", "failing_call", "expected"),
    [
        ([], "", None),
        (["whole", "older"], "", "whole"),
        (["no artifact", "cut short", "shardless", "older"], "", "older"),
        (["no artifact"], "", "red"),
        (["cut short", "shardless"], "", "red"),
        ([], "list", "red"),
        (["whole", "older"], "artifacts?name=results", "red"),
        (["whole", "older"], "download", "red"),
    ],
)
def test_github(fetch, tmp_path, newest_first, failing_call, expected):
    (runs := tmp_path / "runs").mkdir()
    (runs / f"{failing_call}.fails").touch()
    for age, name in enumerate(newest_first):
        (runs / str(9 - age)).mkdir()
        if name in RUNS:
            save(RUNS[name], runs / str(9 - age))
    job = {"PATH": with_tools(tmp_path / "tools", gh=GH)["PATH"], "RUNS": str(runs)}
    job |= {"GITHUB_WORKFLOW": "regress", "GITHUB_EVENT_NAME": "push"}
    assert fetch("github", **job, BASE_BRANCH="main") == expected
    on_a_push = fetch("github", **job, GITHUB_REF="refs/heads/main")
    assert on_a_push == (None if expected == "red" else expected)


def test_gitlab(fetch, tmp_path):
    before_regress = commit(tmp_path)
    Path("jobs.yml").write_text(ci_files("x", "gitlab", "main")[".gitlab/regress.yml"])
    commits = {name: commit(tmp_path) for name in (*RUNS, "lost")}
    with gitlab_registry() as (stored, job):
        assert fetch("gitlab", **job) is None
        for name, version in [*((x, commits[x]) for x in RUNS), ("whole", "latest")]:
            path = f"/projects/1/packages/generic/regress/{version}/results.json"
            stored[path] = RUNS[name].model_dump_json().encode()
        assert fetch("gitlab", **job) == "whole"

        request = job | merge_request(commits["older"])
        assert fetch("gitlab", **request) == "older"
        assert fetch("gitlab", **request | {"CI_PROJECT_ID": "the fork"}) == "older"
        merged = {"CI_MERGE_REQUEST_TARGET_BRANCH_SHA": commits["whole"]}
        assert fetch("gitlab", **request, **merged) == "whole"
        assert fetch("gitlab", **job, **merge_request(before_regress)) is None
        for base in (commits["cut short"], commits["shardless"], commits["lost"], "0" * 40):
            assert fetch("gitlab", **job, **merge_request(base)) == "red"


@pytest.mark.parametrize(
    ("copied", "expected"), [(None, None), ("whole", "whole"), ("shardless", "red")]
)
def test_jenkins(fetch, copied, expected):
    for target, wanted in (("main", expected), ("", None if expected == "red" else expected)):
        if copied:
            save(RUNS[copied], ".regress/copied")
        assert fetch("jenkins", CHANGE_TARGET=target) == wanted
        assert not Path(".regress/copied/results.json").exists()
