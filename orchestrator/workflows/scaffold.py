"""The files of a new project, and its workflow for a CI service."""

from __future__ import annotations

import json
from pathlib import Path

import jinja2

from orchestrator.workflows.source import DISTRIBUTION, over_https

PIPELINE, CASE = "pipeline.toml", "suites/models/mlp.py"
SERVICES = ("github", "gitlab", "jenkins")


def project_files(source: str, service: str, branch: str) -> dict[str, str]:
    files = {
        PIPELINE: _render("pipeline.toml"),
        CASE: _render("mlp.py"),
        "noxfile.py": _render("noxfile.py", requirement=f"{DISTRIBUTION} @ {source}"),
    }
    # An agent of Jenkins may have an SSH key. A hosted runner has none.
    install = f'"{DISTRIBUTION} @ {source if service == "jenkins" else over_https(source)}"'
    if service == "github":
        return files | {".github/workflows/regress.yml": workflow(install, branch=branch)}
    if service == "jenkins":
        return files | {"Jenkinsfile": _render("Jenkinsfile", install=install)}
    return files | {
        ".gitlab-ci.yml": _render("gitlab.yml", install=install),
        ".gitlab/regress.yml": _render("gitlab_jobs.yml", install=install),
    }


def workflow(
    install: str,
    nightly_suites: tuple[str, ...] = (),
    shards: int | None = None,
    branch: str = "main",
) -> str:
    """`install` is what follows `pip install`. With suites, it runs those every night."""
    return _render(
        "workflow.yml",
        name="nightly" if nightly_suites else "regress",
        gate="nightly" if nightly_suites else "gate",
        install=install,
        branch=json.dumps(branch),
        selection="".join(f" --suite {suite}" for suite in nightly_suites),
        shards=f" --shards {shards}" if shards else "",
    )


def _render(template: str, /, **values: str) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("starter")),
        # Braces belong to the expressions of GitHub Actions.
        variable_start_string="<<",
        variable_end_string=">>",
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template(f"{template}.jinja").render(values)
