"""The manual's examples load, its links lead somewhere, and its reference is complete."""

import argparse
import importlib
import re

import nox.project
import pytest
import tomli
import tomlkit
from support import REPOSITORY

from orchestrator.cli import COMMANDS
from orchestrator.spec.pipeline import load
from orchestrator.spec.tables import PipelineFile

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]
OTHER_PAGES = [
    REPOSITORY / "CHANGELOG.md",
    REPOSITORY / "artifacts/README.md",
    *sorted(REPOSITORY.glob("examples/*/README.md")),
]
EXAMPLES = [
    pytest.param(text, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, text in enumerate(re.findall(r"```toml\n(.*?)```", page.read_text(), re.DOTALL))
]
BUILT_IN = {"inductor": "inductor", "xnnpack": "executorch", "tvm": "tvm"}


def completed(example, project):
    """An example may lean on environments, backends and files that its page takes for granted."""
    data = {"version": 1, "environments": {}, "backends": {}, "suites": {}} | tomli.loads(example)
    if "stages" in data:
        names = str(data["stages"])
        own = "executorch" if "edge" in names or "quantize" in names else "own:compile"
        data["backends"]["example"] = {"compiler": own, "stages": data.pop("stages")}
    named = [backend.get("environment") for backend in data["backends"].values()]
    for name in list(filter(None, named)) or ["torch"] * (not data["environments"]):
        data["environments"].setdefault(name, {"requires": []})
    for name, compiler in BUILT_IN.items():
        data["backends"].setdefault(name, {"compiler": compiler})
    for backend in data["backends"].values():
        backend.setdefault("environment", next(iter(data["environments"])))
    data["suites"].setdefault("models", {"cases": ["suites/models/*.py"]})
    for table in (
        *data["suites"].values(),
        *data["backends"].values(),
        *data["environments"].values(),
    ):
        for pattern in [*table.get("cases", []), *table.get("depends", [])]:
            path = re.sub(r"\*+", "mlp", pattern)
            project.write(path + "code.txt" * path.endswith("/"), "")
        if "interpreter" in table:
            project.write(table["interpreter"], "").chmod(0o755)
    for name in data.get("include", []):
        project.write(name, "")
    return project.write("pipeline.toml", tomlkit.dumps(data))


@pytest.mark.parametrize("example", EXAMPLES)
def test_an_example_loads(project, example):
    assert load(completed(example, project)).file.suites


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors_of(page):
    """As GitHub makes them of the headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


@pytest.mark.parametrize(
    "page", [*PAGES, *OTHER_PAGES], ids=lambda page: str(page.relative_to(REPOSITORY))
)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)]*)\)", prose_of(page))
    assert [link for link in links if not leads_somewhere(page, link)] == []


def test_the_readme_links_to_every_page():
    readme, *pages = PAGES
    assert [page.name for page in pages if f"(docs/{page.name})" not in readme.read_text()] == []


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_and_flag_is_in_the_manual(command):
    assert f"`regress {command}" in (REPOSITORY / "docs/reference.md").read_text()
    parser = argparse.ArgumentParser()
    importlib.import_module(f"orchestrator.commands.{command}").configure(parser)
    flag = r"--[a-z][a-z-]*"
    documented = {found for page in PAGES for found in re.findall(flag, page.read_text())}
    assert set(re.findall(flag, parser.format_help())) <= documented


def test_every_key_is_in_the_manual():
    tables = PipelineFile.model_json_schema()["$defs"].values()
    manual = "".join(page.read_text() for page in PAGES)
    keys = {key for table in tables for key in table["properties"]}
    assert [key for key in keys if not re.search(rf"[`.{{ ]{key}(`| =)", manual)] == []


def test_the_noxfile_asks_for_what_the_package_needs():
    needed = nox.project.load_toml(REPOSITORY / "pyproject.toml")["project"]["dependencies"]
    assert nox.project.load_toml(REPOSITORY / "noxfile.py")["dependencies"] == needed


@pytest.mark.parametrize(
    "path",
    sorted([*REPOSITORY.glob("suites/*/pipeline.toml"), REPOSITORY / "pipeline.toml"]),
    ids=lambda path: path.parent.name,
)
def test_the_pipelines_in_this_repository_load(path):
    assert load(path).file.backends


def test_each_listed_bug_has_a_reproducer_and_each_cited_test_a_known_failure():
    page = (REPOSITORY / "docs/bugs.md").read_text()
    listed = re.findall(r"^\| `(\w+)\.(\w+)` \|", page, re.MULTILINE)
    reproduced = [
        (path.stem, name)
        for path in (REPOSITORY / "suites/known/bugs").glob("*.py")
        for name in re.findall(r'"(\w+)": Case', path.read_text())
    ]
    assert sorted(listed) == sorted(reproduced)
    assert f"{len(listed)} distinct bugs" in page
    rows = re.findall(r"^\| `(\w+)\.\w+` \|.*\| `(\S+)` \|[^|]*\|$", page, re.MULTILINE)
    assert f"{len(rows)} come from a test" in page
    entries = load(REPOSITORY / "pipeline.toml").file.known_failures
    known = {test for entry in entries for test in entry.test}
    for compiler, item in rows:
        test = f"generated/size12-{item}" if item.startswith("seed") else f"operators/{item}"
        assert f"{test}@{compiler.replace('executorch', 'xnnpack')}" in known
