"""What every view says of a cause."""

from html import unescape
from pathlib import Path

import pytest
from samples import blamed, quantized, result, run_of, unmended, wrong

from orchestrator.reports import actions, html, junit, markdown
from orchestrator.reports.groups import grouped, headline
from orchestrator.reports.terminal import Terminal


@pytest.fixture
def views(capsys, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)

    def views(*tests, total=1):
        results, terminal = run_of(*tests), Terminal(Path("artifacts"))
        with terminal.running(total, 1):
            for test in tests:
                terminal.finished(test)
        terminal.conclude(results)
        found = {"terminal": capsys.readouterr().out, "markdown": markdown.render(results)}
        actions.publish(results, Path())
        found["annotations"] = capsys.readouterr().out
        return found | {x.__name__: unescape(x.render(results)) for x in (html, junit)}

    return views


def test_one_cause_is_told_once_with_its_workaround(views):
    found = views(blamed("m/a@x", bug="1"), blamed("m/b@x", bug="2"))
    for name, text in found.items():
        assert "post_grad.py:812" in text and 'disable = ["fuse_softmax"]' in text, name
        for fact in ("config.fuse_softmax = False", "+out = softmax(conv, -1)"):
            assert fact in text or name == "annotations", name
    assert len(found["annotations"].splitlines()) == 1
    for text in (found["terminal"], found["markdown"]):
        assert "1 bug fails 2 tests" in text and text.count("config.fuse_softmax") == 1
    assert "2 failed (1 bug)" in found["terminal"]


@pytest.mark.parametrize(("optional", "label"), [(False, "handled by"), (True, "not proven")])
def test_without_a_culprit_nothing_is_called_a_cure(views, optional, label):
    for name, text in views(unmended("m/a@tvm", optional)).items():
        assert label in text and "base.py:402" in text, name
        assert "R.nn.softmax" in text or name == "annotations", name
        assert not [x for x in ("workaround", "disable =", "no_cure", "mend") if x in text.lower()]


def test_a_culprit_is_credited_only_with_the_tests_that_it_mended():
    (group,) = grouped(run_of(wrong("m/a@x", cause="c0ffee"), blamed("m/b@x")))
    assert (group.first.id, group.proof) == ("m/b@x", "seen to mend 1 of the 2 tests")


def test_only_real_bugs_that_block_are_counted():
    tests = [
        blamed("m/a@x"),
        blamed("m/b@x", outcome="known"),
        blamed("m/a@x+relu", bug="planted"),
        *(wrong(f"m/{name}@old", bug="1") for name in "cd"),
        result("m/e@x", "error", kind="parse"),
        result("m/f@x", "fixed"),
    ]
    assert headline(grouped(run_of(*tests))) == "2 bugs fail 3 tests"
    assert headline(grouped(run_of(*tests[-2:]))) == ""


def test_a_loss_shows_even_in_a_long_green_run(views):
    green = {"outcome": "passed", "blocking": False, "kind": None, "message": None}
    tests = [x.model_copy(update=green) for x in [quantized("m/a@x")]]
    text = views(*tests, result("m/c@x"), total=1000)["terminal"]
    assert "SQNR 2.1 dB, top-1 agreement 25%, score 0.125, float score 0.875" in text
    assert "m/c@x" not in text
