"""Find the results that a pull request is held against, on each CI service.

A base that has never run has none, which is no fault. If it has run, results that are missing,
unreachable or incomplete are a fault, since every budget would pass without them.
"""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from urllib.request import Request, urlopen

from orchestrator.model.errors import InfrastructureError
from orchestrator.results import Results, load_results

SECONDS_PER_CALL = 300
JENKINS_COPY = Path(".regress/copied/results.json")  # where the Jenkinsfile puts the base's
# A commit whose recipe has this text stores its results.
GITLAB_STORING_STEP = "regress ci verdicts"


def is_pull_request() -> bool:
    return any(map(os.environ.get, ("BASE_BRANCH", "CI_MERGE_REQUEST_IID", "CHANGE_TARGET")))


def from_github() -> Results | None:
    """Those of the base branch's newest run that is whole."""
    branch = (os.environ.get("BASE_BRANCH") or _variable("GITHUB_REF")).removeprefix("refs/heads/")
    # A fork's branch may have the same name, but its runs come from neither of these events.
    is_nightly = os.environ.get("GITHUB_EVENT_NAME") in ("schedule", "workflow_dispatch")
    listing = ["--workflow", _variable("GITHUB_WORKFLOW"), "--branch", branch]
    listing += ["--event", "schedule" if is_nightly else "push", "--json", "databaseId"]
    runs = [str(run["databaseId"]) for run in json.loads(_run("gh", "run", "list", *listing))]
    if not runs:
        return None
    for run in runs:
        results = _github_artifact(run)
        if results and not results.objections():
            return results
    raise InfrastructureError(
        f'the recent runs of "{branch}" are all unfinished, cut short, expired or short of a '
        "shard. Let one finish there, then run this one again."
    )


def _github_artifact(run: str) -> Results | None:
    """Asks first, so that a failed download is never taken for a run that has no results."""
    address = f"repos/{{owner}}/{{repo}}/actions/runs/{run}/artifacts?name=results"
    if all(artifact["expired"] for artifact in json.loads(_run("gh", "api", address))["artifacts"]):
        return None
    with tempfile.TemporaryDirectory() as folder:
        _run("gh", "run", "download", run, "--name", "results", "--dir", folder)
        return load_results(folder)


def from_gitlab() -> Results | None:
    """Those of the very commit that the merge request's code builds on."""
    if not is_pull_request():
        return _gitlab_package(_variable("CI_PROJECT_ID"), "latest")
    # The first is set in merged-results pipelines alone, which test a merge with that commit.
    commit = os.environ.get("CI_MERGE_REQUEST_TARGET_BRANCH_SHA")
    commit = commit or _variable("CI_MERGE_REQUEST_DIFF_BASE_SHA")
    if not _has_run_on_gitlab(commit):
        return None
    try:
        # A fork's pipeline runs in the fork, whose own registry has nothing.
        return _whole(_gitlab_package(_variable("CI_MERGE_REQUEST_PROJECT_ID"), commit))
    except InfrastructureError as error:
        advice = "Let its pipeline finish, or rebase on a commit whose pipeline did."
        raise InfrastructureError(f"the base is commit {commit:.12}: {error}. {advice}") from None


def _has_run_on_gitlab(commit: str) -> bool:
    """Asks git, since the registry says 404 both for "never ran" and for "not yours to read"."""
    if _variable("CI_MERGE_REQUEST_TARGET_BRANCH_NAME") != _variable("CI_DEFAULT_BRANCH"):
        return False
    if not _run("git", "rev-parse", "--quiet", "--verify", f"{commit}^{{commit}}", or_status=1):
        _run("git", "fetch", "--depth=1", "origin", commit)  # GitLab's clones are shallow
    return bool(_run("git", "grep", "-lF", GITLAB_STORING_STEP, commit, "--", "*.yml", or_status=1))


def _gitlab_package(project: str, version: str) -> Results:
    api = _variable("CI_API_V4_URL")
    request = Request(f"{api}/projects/{project}/packages/generic/regress/{version}/results.json")
    # GitLab may redirect to an object store, which must not get the token.
    request.add_unredirected_header("JOB-TOKEN", _variable("CI_JOB_TOKEN"))
    with tempfile.TemporaryDirectory() as folder:
        try:
            with urlopen(request, timeout=SECONDS_PER_CALL) as response:
                Path(folder, "results.json").write_bytes(response.read())
        except OSError as error:
            raise InfrastructureError(f"its results could not be downloaded ({error})") from None
        return load_results(folder)


def from_jenkins() -> Results | None:
    """Only a step of the Jenkinsfile can copy them, and it fails the build if they are lost."""
    if not JENKINS_COPY.exists():
        return None
    try:
        return _whole(load_results(JENKINS_COPY))
    finally:
        JENKINS_COPY.unlink()  # a fork's code may run in this workspace


FETCHERS: dict[str, Callable[[], Results | None]] = {
    "github": from_github,
    "gitlab": from_gitlab,
    "jenkins": from_jenkins,
}


def verdicts_only(results: Results) -> Results:
    """Without tracebacks, scripts and graphs, which may quote a private requirement's code."""
    without: dict[str, object] = {"log": None, "blame": None, "bundle": None}
    without |= {"files": [], "notes": []}
    tests = [result.model_copy(update=without) for result in results.results]
    return results.model_copy(update={"bugs": {}, "results": tests})


def _whole(results: Results) -> Results:
    if objections := results.objections():
        raise InfrastructureError(f"the base's run is not whole ({'; '.join(objections)})")
    return results


def _variable(name: str) -> str:
    if not os.environ.get(name):
        raise InfrastructureError(f"the CI service did not set {name}")
    return os.environ[name]


def _run(*command: str, or_status: int = 0) -> str:
    """Returns what it printed. `or_status` is another exit status that is no failure."""
    ended = subprocess.run(command, capture_output=True, text=True, timeout=SECONDS_PER_CALL)
    if ended.returncode not in (0, or_status):
        raise InfrastructureError(f"`{' '.join(command[:3])}` failed: {ended.stderr.strip()}")
    return ended.stdout
