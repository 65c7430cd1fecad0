"""Plays GitHub Actions: the workflow's own commands, in order, each job in its own checkout."""

import json
import re
import shlex
import shutil
import subprocess

import yaml
from support import REGRESS, clean_environment

from orchestrator.results import load_results
from orchestrator.workflows.scaffold import workflow

JOBS = yaml.safe_load(workflow("regress.whl", shards=2))["jobs"]


class Runner:
    def __init__(self, repository, folder):
        self.repository, self.folder = repository, folder
        self.uploads, tools = folder / "uploads", folder / "tools"
        tools.mkdir(parents=True)
        for name, text in {"regress": f'exec {shlex.join(REGRESS)} "$@"', "pip": ":"}.items():
            (tools / name).write_text(f"#!/bin/sh\n{text}\n")
            (tools / name).chmod(0o755)
        self.variables = clean_environment() | {"GITHUB_ACTIONS": "true"}
        self.variables["PATH"] = f"{tools}:{self.variables['PATH']}"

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
            if not (succeeded or step.get("if") == "always()"):
                continue
            if "run" in step:
                command = ["bash", "-e", "-c", expanded(step["run"])]
                ended = subprocess.run(command, cwd=checkout, env=variables, capture_output=True)
                log += (ended.stdout + ended.stderr).decode()
                succeeded = ended.returncode == 0 or step.get("continue-on-error", False)
            elif "upload-artifact" in action:
                target = self.uploads / expanded(settings["name"])
                shutil.copytree(checkout / settings["path"], target, dirs_exist_ok=True)
            elif "download-artifact" in action:
                found = list(self.uploads.glob(settings["pattern"]))
                for upload in found:
                    subfolder = upload.name if len(found) > 1 else ""
                    shutil.copytree(upload, checkout / settings["path"] / subfolder)
        print(log)
        return succeeded, log, home


def test_the_gate_is_red_for_a_bug_and_for_a_missing_shard(project, tmp_path):
    project.case("fine", "x.sin()")
    project.case("wrong", "torch.relu(x.cos() - 0.5)")
    project.pipeline(backends='[backends.toy]\ncompiler = "toy:buggy"')
    runner = Runner(project.root, tmp_path / "actions")

    _, _, home = runner.job("plan", "plan")
    jobs = json.loads((home / "OUTPUT").read_text().removeprefix("matrix="))["include"]
    assert [job["shard"] for job in jobs] == ["1/2", "2/2"]
    for job in jobs:
        succeeded, log, _ = runner.job("shard", job["name"], job)
        assert succeeded and "::error" not in log

    succeeded, log, home = runner.job("gate", "gate")
    merged = load_results(runner.uploads / "report")
    assert not succeeded and merged.problems == []
    assert [test.outcome for test in merged.results] == ["passed", "failed"]
    assert (runner.uploads / "report" / merged.results[1].bundle).is_file()
    line = int(re.search(r"^::error file=cases/wrong.py,line=(\d+),", log, re.MULTILINE)[1])
    assert "relu" in (project.root / "cases/wrong.py").read_text().splitlines()[line - 1]
    assert "regress is red" in (home / "STEP_SUMMARY").read_text()

    shutil.rmtree(runner.uploads / "shard-here-2")
    succeeded, log, _ = runner.job("gate", "gate without the red shard")
    assert not succeeded and 'shard 2/2 of "here" is missing' in log

    # What accept writes must excuse the real failure.
    assert project.regress("accept", "--artifacts", home / "checkout/artifacts").status == 0
    run = project.run()
    assert (run.status, run["s/wrong@toy"]["outcome"]) == (0, "known")


def test_the_gate_job_cannot_be_skipped():
    triggers = yaml.safe_load(workflow("."))[True]  # YAML reads the key `on` as true
    assert JOBS["gate"]["if"] == "always()"
    assert triggers["pull_request"] is triggers["merge_group"] is None
