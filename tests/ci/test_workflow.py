"""Plays GitHub Actions: the workflow's own commands, in order, each job in its own checkout."""

import json
import re
import shutil

import yaml
from ci.services import shell, with_a_bug, with_tools

from orchestrator.results import load_results
from orchestrator.workflows.scaffold import workflow

JOBS = yaml.safe_load(workflow("regress.whl", shards=2))["jobs"]


# What the plan asks of GitHub: the base branch's runs, and the results of one.
GH = """
case "$2" in
  list) [ "$6" = main ] && [ -d "$EARLIER" ] && echo 8 && echo 7 || true ;;
  download) [ "$3" = 7 ] && cp "$EARLIER/results.json" "$7" ;;
esac"""


class Runner:
    def __init__(self, repository, folder, base="", earlier=""):
        self.repository, self.folder, self.uploads = repository, folder, folder / "uploads"
        self.variables = with_tools(folder / "tools", gh=GH) | {
            "GITHUB_ACTIONS": "true",
            "GITHUB_WORKFLOW": "regress",
            "GITHUB_REF": "refs/pull/1/merge" if base else "refs/heads/main",
            "BASE_BRANCH": base,
            "EARLIER": str(earlier),
        }

    def job(self, name, label, matrix=None):
        """Returns whether it succeeded, its log, and its folder."""
        home = self.folder / label
        checkout = shutil.copytree(self.repository, home / "checkout")
        variables = self.variables | {"GITHUB_WORKSPACE": str(checkout)}
        variables |= {f"GITHUB_{x}": str(home / x) for x in ("OUTPUT", "STEP_SUMMARY")}

        def expanded(text):
            return re.sub(r"\$\{\{ matrix\.(\w+) }}", lambda found: matrix[found[1]], text)

        succeeded, log = True, ""
        for step in JOBS[name]["steps"]:
            action, settings = step.get("uses", ""), step.get("with", {})
            if not (succeeded or step.get("if") in ("always()", "${{ !cancelled() }}")):
                continue
            if "run" in step:
                succeeded, said = shell([expanded(step["run"])], checkout, variables)
                log += said
            elif "upload-artifact" in action:
                source, target = (
                    checkout / settings["path"],
                    self.uploads / expanded(settings["name"]),
                )
                target.mkdir(parents=True, exist_ok=True)
                if source.is_dir():
                    shutil.copytree(source, target, dirs_exist_ok=True)
                else:
                    shutil.copy(source, target)
            elif "download-artifact" in action:
                found = list(self.uploads.glob(settings["pattern"]))
                for upload in found:
                    subfolder = upload.name if len(found) > 1 else ""
                    shutil.copytree(upload, checkout / settings["path"] / subfolder)
        return succeeded, log, home

    def shards(self):
        """Whether each succeeded."""
        succeeded, _, home = self.job("plan", "plan")
        assert succeeded
        jobs = json.loads((home / "OUTPUT").read_text().removeprefix("matrix="))["include"]
        ended = [self.job("shard", job["name"], job) for job in jobs]
        assert not any("::error" in log for _, log, _ in ended)
        return [succeeded for succeeded, _, _ in ended]


def test_the_gate_is_red_for_a_bug_and_for_a_missing_shard(project, tmp_path):
    with_a_bug(project)
    runner = Runner(project.root, tmp_path / "push")
    # A red shard fails, so that "Re-run failed jobs" runs it again.
    assert runner.shards() == [True, False]

    succeeded, log, home = runner.job("gate", "gate")
    merged = load_results(runner.uploads / "report")
    assert not succeeded and merged.problems == []
    assert [test.outcome for test in merged.results] == ["passed", "failed"]
    assert (runner.uploads / "report" / merged.results[1].bundle).is_file()
    line = int(re.search(r"^::error file=cases/wrong.py,line=(\d+),", log, re.MULTILINE)[1])
    assert "relu" in (project.root / "cases/wrong.py").read_text().splitlines()[line - 1]
    assert "regress is red" in (home / "STEP_SUMMARY").read_text()

    request = Runner(project.root, tmp_path / "request", "main", runner.uploads / "results")
    assert request.shards() == [True, True] and request.job("gate", "gate")[0]
    outcomes = {test.outcome for test in load_results(request.uploads / "report").results}
    assert outcomes == {"passed", "known"}

    shutil.rmtree(runner.uploads / "shard-here-2")
    succeeded, log, _ = runner.job("gate", "gate without the red shard")
    assert not succeeded and 'shard 2/2 of "here" is missing' in log

    # What accept writes must excuse the real failure.
    assert project.regress("accept", "--artifacts", home / "checkout/artifacts").status == 0
    run = project.run()
    assert (run.status, run["s/wrong@toy"]["outcome"]) == (0, "known")


def test_a_pull_request_says_that_its_base_has_no_results(project, tmp_path):
    project.case("fine", "x.sin()")
    project.pipeline()
    runner = Runner(project.root, tmp_path / "request", "main")
    assert runner.shards() == [True]
    succeeded, _, home = runner.job("gate", "gate")
    assert succeeded and "no earlier results" in (home / "STEP_SUMMARY").read_text()


def test_the_gate_job_cannot_be_skipped():
    triggers = yaml.safe_load(workflow("."))[True]  # YAML reads the key `on` as true
    assert JOBS["gate"]["if"] == "always()"
    assert triggers["pull_request"] is triggers["merge_group"] is None
