"""Plays GitLab and Jenkins: a red push to main, then a request that is held against it."""

import re
import shutil

import yaml
from ci.services import shell, with_a_bug, with_tools

from orchestrator.results import load_results
from orchestrator.workflows.scaffold import project_files

SOURCE = "git+https://git.example/regress.git"
# GitLab's registry of generic packages, as a folder. The last argument is the address.
CURL = """
for address; do :; done
stored="$REGISTRY/$(printf %s "$address" | tr -c 'A-Za-z0-9' -)"
if [ "$5" = --output ]; then cp "$stored" "$6"; else cp "$6" "$stored"; fi"""


def outcomes(checkout):
    return [x.outcome for x in load_results(checkout / "artifacts").results]


def test_gitlab(project, tmp_path):
    with_a_bug(project)
    files = project_files(SOURCE, "gitlab", "main")
    parent, child = (yaml.safe_load(files[x]) for x in (".gitlab-ci.yml", ".gitlab/regress.yml"))
    tools = with_tools(tmp_path / "tools", curl=CURL, git=":") | {"REGISTRY": str(tmp_path)}

    def pipeline(name, **given):
        checkout, variables = shutil.copytree(project.root, tmp_path / name), tools | given
        before = child["default"]["before_script"]
        assert shell(parent["plan"]["script"], checkout, variables)[0]
        for job in yaml.safe_load((checkout / ".regress/jobs.yml").read_text()).values():
            shell(before + child[job["extends"]]["script"], checkout, variables | job["variables"])
        succeeded, _ = shell(before + child["gate"]["script"], checkout, variables)
        assert shell(child["gate"]["after_script"], checkout, variables)[0]
        return succeeded, outcomes(checkout)

    assert pipeline("push", CI_COMMIT_BRANCH="main") == (False, ["passed", "failed"])
    request = {"CI_MERGE_REQUEST_IID": "1", "CI_MERGE_REQUEST_TARGET_BRANCH_NAME": "main"}
    assert pipeline("request", **request) == (True, ["passed", "known"])


def test_jenkins(project, tmp_path):
    with_a_bug(project)
    text = project_files(SOURCE, "jenkins", "main")["Jenkinsfile"]
    plan, shard, gate = re.findall(r"'\.regress/host/bin/(regress .*?)'", text)
    job = with_tools(tmp_path / "tools") | {"NAME": "here-1", "ENVIRONMENT": "here", "SHARD": "1/1"}

    def build(name, base=None, **given):
        checkout = shutil.copytree(project.root, tmp_path / name)
        (checkout / ".regress/base").mkdir(parents=True)
        if base:
            shutil.copy(base / "artifacts/results.json", checkout / ".regress/base")
        assert '"here-1"' in shell([plan], checkout, job)[1]
        shell([shard], checkout, job | given)
        return shell([gate], checkout, job)[0], outcomes(checkout)

    assert build("push") == (False, ["passed", "failed"])
    assert build("request", tmp_path / "push", CHANGE_TARGET="main") == (True, ["passed", "known"])
