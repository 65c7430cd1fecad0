"""A compiler, an aspect and a reduction pass each take one new module and one line."""

import shutil

import pytest
from support import REPOSITORY

COMPILER = """
from orchestrator.worker.compilers.staged import StagedCompiler

class Forgetful(StagedCompiler):
    def define_lower(self, script):
        script.assign("compiled", "lambda *x: exported.module()(*x).requires_grad_()")
"""
ASPECT = """
from orchestrator.worker.judge.aspects.base import Aspect, recorded

TRACKING = Aspect(
    "tracking",
    lambda scene: recorded(scene.outputs, lambda x: x.requires_grad),
    lambda got, wanted: f"requires_grad is {got}",
    lambda side: f"{side.value}.requires_grad",
    by_default=True,
)
"""
PASS = """
def leave_a_note(search):
    search.subject.notes.append("the new pass ran")
"""


@pytest.mark.exhaustive
def test_each_takes_one_module_and_one_line(project, tmp_path):
    package = tmp_path / "copy" / "orchestrator"
    shutil.copytree(REPOSITORY / "orchestrator", package)

    def add(module, text, listed_in, after, line):
        (package / module).write_text(text)
        source = (package / listed_in).read_text()
        assert after in source
        (package / listed_in).write_text(source.replace(after, f"{after}\n    {line},", 1))

    def named(module, name):
        return f'__import__("pkgutil").resolve_name("orchestrator.worker.{module}:{name}")'

    entry = '"forgetful": BuiltIn("forgetful:Forgetful", ("export", "lower"))'
    add("worker/compilers/forgetful.py", COMPILER, "model/built_in.py", "BUILT_IN = {", entry)
    line, folder = named("judge.aspects.tracking", "TRACKING"), "worker/judge/aspects"
    add(f"{folder}/tracking.py", ASPECT, f"{folder}/__init__.py", "ASPECTS = [", line)
    line, folder = named("reduce.passes.noting", "leave_a_note"), "worker/reduce/passes"
    add(f"{folder}/noting.py", PASS, f"{folder}/__init__.py", "GRAPH_PASSES: list[Pass] = [", line)

    project.case("a", "x.sin().cos()")
    project.pipeline(backends='[backends.b]\ncompiler = "forgetful"')
    result = project.run(env={"PYTHONPATH": str(package.parent)})["s/a@b"]
    assert result["message"] == "output 0: requires_grad is True"
    assert result["reduction"]["verified"] and result["reduction"]["ops_after"] <= 1
    assert "the new pass ran" in result["notes"]
