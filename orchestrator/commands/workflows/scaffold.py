"""The files of a new project, and its workflow for a CI service."""

from __future__ import annotations

import json
from pathlib import Path

import jinja2

from orchestrator.commands.workflows.discovery.cases import Draft
from orchestrator.commands.workflows.discovery.importing import quoted
from orchestrator.commands.workflows.source import DISTRIBUTION, over_https
from orchestrator.model.built_in import BUILT_IN, COMPILING

PIPELINE, CASES = "pipeline.toml", "suites/models"
SAMPLE_CASE = f"{CASES}/mlp.py"
SERVICES = ("github", "gitlab", "jenkins")
IGNORED = ("/.regress/", "/artifacts/", "/.nox/", "__pycache__/")


def pipeline_files(drafts: list[Draft], compilers: list[str]) -> dict[str, str]:
    """A pipeline with a case for each model, or with a sample if there is none."""
    cases = {case_path(draft): _case_text(draft) for draft in drafts}
    chosen = list(dict.fromkeys(compilers))
    pipeline = _render(
        "pipeline.toml",
        has_sample=not cases,
        compilers=chosen,
        others=[name for name in COMPILING if name not in chosen],
        requires=[requirement for name in chosen for requirement in BUILT_IN[name].requires],
    )
    return {PIPELINE: pipeline} | (cases or {SAMPLE_CASE: _render("mlp.py")})


def case_path(draft: Draft) -> str:
    return f"{CASES}/{draft.name}.py"


def _case_text(draft: Draft) -> str:
    imports = []
    if any("importlib." in line for line in draft.imports):
        imports.append("import importlib")
    if draft.folders:
        imports += ["import sys", "from pathlib import Path"]
    path = case_path(draft)
    return _render("case.py", case=draft, path=path, standard_imports=imports, quoted=quoted)


def ci_files(source: str, service: str, branch: str) -> dict[str, str]:
    files = {"noxfile.py": _render("noxfile.py", requirement=f"{DISTRIBUTION} @ {source}")}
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


def _render(template: str, /, **values: object) -> str:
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
