"""The files of a new project, and the workflow of GitHub Actions."""

from __future__ import annotations

from pathlib import Path

import jinja2

from orchestrator.workflows.source import DISTRIBUTION

PIPELINE, CASE = "pipeline.toml", "suites/models/mlp.py"


def project_files(source: str) -> dict[str, str]:
    requirement = f"{DISTRIBUTION} @ {source}"
    return {
        PIPELINE: _render("pipeline.toml"),
        CASE: _render("mlp.py"),
        "noxfile.py": _render("noxfile.py", requirement=requirement),
        ".github/workflows/regress.yml": workflow(f'"{requirement}"'),
    }


def workflow(install: str, nightly_suites: tuple[str, ...] = (), shards: int | None = None) -> str:
    """`install` is what follows `pip install`. With suites, it runs those every night."""
    return _render(
        "workflow.yml",
        name="nightly" if nightly_suites else "regress",
        install=install,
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
