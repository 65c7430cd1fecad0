"""Plays GitLab and Jenkins: a red push to main, then a request that is held against it."""

import re
import shutil

import pytest
import yaml
from ci.services import commit, gitlab_registry, merge_request, shell, with_a_bug, with_tools

from orchestrator.commands.workflows.scaffold import ci_files
from orchestrator.results import load_results

SOURCE = "git+https://git.example/regress.git"


def outcomes(checkout):
    return [x.outcome for x in load_results(checkout / "artifacts").results]


@pytest.mark.exhaustive
def test_gitlab(project, tmp_path):
    with_a_bug(project)
    files = ci_files(SOURCE, "gitlab", "main")
    parent, child = (yaml.safe_load(files[x]) for x in (".gitlab-ci.yml", ".gitlab/regress.yml"))
    for name, text in files.items():
        if name.endswith(".yml"):
            project.write(name, text)
    base = commit(project.root)
    # The recipe writes git's global settings.
    tools = with_tools(tmp_path / "tools") | {"GIT_CONFIG_GLOBAL": str(tmp_path / "gitconfig")}

    def pipeline(name, **given):
        checkout, variables = shutil.copytree(project.root, tmp_path / name), tools | given
        before = child["default"]["before_script"]
        assert shell(parent["plan"]["script"], checkout, variables)[0]
        for job in yaml.safe_load((checkout / ".regress/jobs.yml").read_text()).values():
            shell(before + child[job["extends"]]["script"], checkout, variables | job["variables"])
        succeeded, _ = shell(before + child["gate"]["script"], checkout, variables)
        assert shell(child["gate"]["after_script"], checkout, variables)[0]
        return succeeded, outcomes(checkout)

    with gitlab_registry() as (stored, job):
        push = job | {"CI_COMMIT_BRANCH": "main", "CI_COMMIT_SHA": base}
        assert pipeline("push", **push) == (False, ["passed", "failed"])
        assert pipeline("request", **job, **merge_request(base)) == (True, ["passed", "known"])
    assert stored and not any(b"import torch" in content for content in stored.values())


def test_gitlab_keeps_what_its_token_built_from_forks():
    child = yaml.safe_load(ci_files(SOURCE, "gitlab", "main")[".gitlab/regress.yml"])
    for job in (child[".shard"], child["gate"]):
        assert "cache" not in child["default"] | job and job["artifacts"]["access"] == "developer"


def test_jenkins_keeps_its_artifacts_and_agents_from_strangers():
    text = ci_files(SOURCE, "jenkins", "main")["Jenkinsfile"]
    assert re.findall(r"copyArtifactPermission\((.*?)\)", text) == ['"/${project}/*"']
    assert re.findall(r"^ *node\b(.{9})", text, re.MULTILINE) == ["(agentFor"] * 3


@pytest.mark.exhaustive
def test_jenkins(project, tmp_path):
    with_a_bug(project)
    text = ci_files(SOURCE, "jenkins", "main")["Jenkinsfile"]
    lines = re.findall(r"'([^'\n]*\.regress/host/bin/regress .*?)'", text)
    fetch, plan, shard, gate = (line.replace(".regress/host/bin/", "") for line in lines)
    job = with_tools(tmp_path / "tools") | {"NAME": "here-1", "ENVIRONMENT": "here", "SHARD": "1/1"}

    def build(name, base=None, **given):
        checkout = shutil.copytree(project.root, tmp_path / name)
        (checkout / ".regress/copied").mkdir(parents=True)
        if base:
            shutil.copy(base / "artifacts/results.json", checkout / ".regress/copied")
        assert shell([fetch], checkout, job | given)[0]
        assert '"here-1"' in shell([plan], checkout, job)[1]
        shell([shard], checkout, job | given)
        return shell([gate], checkout, job)[0], outcomes(checkout)

    assert build("push") == (False, ["passed", "failed"])
    assert build("request", tmp_path / "push", CHANGE_TARGET="main") == (True, ["passed", "known"])
