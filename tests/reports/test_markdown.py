import re

from markdown_it import MarkdownIt
from samples import hostile_run, large_run, result, run_of, wrong

from orchestrator.reports import markdown
from orchestrator.reports.groups import grouped
from orchestrator.results import Results


def test_a_run_that_has_only_started_is_red():
    text = markdown.render(Results(complete=False, results=[]))
    assert "regress is red" in text and "the run was cut short" in text


def test_the_tests_of_one_bug_share_an_entry():
    text = markdown.render(run_of(wrong("models/a@edge"), wrong("models/b@edge")))
    assert text.count("**compute**") == 1
    for fact in ("models/a@edge", "models/b@edge", "61 -> 2", "ranker.py:31", "3f9a1c.zip"):
        assert fact in text


def test_known_and_planted_bugs_are_folded_away_in_a_green_run():
    known, planted = wrong("m/a@edge", "known", "1"), wrong("m/a@edge+relu", "passed", "2")
    shown, *folded = markdown.render(run_of(result("m/b@edge"), known, planted)).split("<details>")
    assert "regress is green" in shown and "conv2d" not in shown
    assert [part.split(":")[0] for part in folded] == [
        "<summary>Known bugs",
        "<summary>Planted bugs, caught",
    ]


def test_a_large_run_is_still_short():
    text = markdown.render(large_run(10_000))
    assert len(text.splitlines()) < 80
    assert "and 10 more" in text


def test_hostile_text_stays_inside_code_spans():
    page = MarkdownIt("commonmark").enable("table").render(markdown.render(hostile_run()))
    assert "&lt;img" in page
    outside = re.sub("<code>.*?</code>", "", page)
    for piece in ("img", "javascript", "@someone", "heading", "forged"):
        assert piece not in outside


def test_two_backends_share_no_bug_by_its_words_alone():
    tests = [wrong(name, bug=None, reduction=None) for name in ("m/a@x", "m/b@x", "m/a@y")]
    assert [group.backends for group in grouped(run_of(*tests))] == [["x"], ["y"]]
