import pytest
from samples import hostile_run, result, run_of, wrong

from orchestrator.reports import actions, markdown


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path))
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary"))
    return tmp_path


def test_nothing_happens_outside_actions(workspace, monkeypatch, capsys):
    monkeypatch.delenv("GITHUB_ACTIONS")
    actions.publish(run_of(wrong("m/a@b")), workspace)
    assert capsys.readouterr().out == ""
    assert not (workspace / "summary").exists()


def test_the_summary_is_appended_and_the_source_line_annotated(workspace, capsys):
    (workspace / "summary").write_text("earlier\n")
    results = run_of(wrong("m/a@b"), wrong("m/c@b", "known", "1"), wrong("m/a@b+x", "passed", "2"))
    actions.publish(results, workspace / "ci")
    assert (workspace / "summary").read_text() == "earlier\n" + markdown.render(results)
    [line] = capsys.readouterr().out.splitlines()
    assert line.startswith(
        "::error file=ci/suites/models/ranker.py,line=31,title=m/a@b%3A compute::"
    )


def test_a_line_outside_the_workspace_gives_way_to_the_case(workspace, capsys):
    test = wrong("m/a@b", file="cases/a.py", blocking=False)
    test.reduction.source = ["../elsewhere.py:3"]
    actions.publish(run_of(test), workspace)
    assert capsys.readouterr().out.startswith("::warning file=cases/a.py,title=")


def test_objections_come_first_within_the_limit(workspace, capsys):
    tests = [result(f"m/{n}@b", "failed", message=str(n)) for n in range(30)]
    actions.publish(run_of(*tests, complete=False), workspace)
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 10
    assert lines[0] == "::error title=regress::the run was cut short"


def test_hostile_text_forges_no_command(workspace, capsys):
    actions.publish(hostile_run(), workspace)
    objection, annotation = capsys.readouterr().out.splitlines()
    assert "%250A" in objection and "##[" not in objection + annotation
    properties = annotation.removeprefix("::error ").split("::")[0].split(",")
    assert [text.split("=")[0] for text in properties] == ["file", "line", "title"]
