import re

from markdown_it import MarkdownIt
from samples import blamed, hostile_run, large_run, moved, quantized, result, run_of, wrong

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
    outside = re.sub("(?s)<code[^>]*>.*?</code>", "", page)
    for piece in ("img", "javascript", "@someone", "heading", "forged"):
        assert piece not in outside


def test_two_backends_share_no_bug_by_its_words_alone():
    tests = [wrong(name, bug=None, reduction=None) for name in ("m/a@x", "m/b@x", "m/a@y")]
    assert [group.backends for group in grouped(run_of(*tests))] == [["x"], ["y"]]


def test_the_workaround_is_a_block_of_code_inside_its_entry():
    test = blamed("m/a@x")
    tokens = MarkdownIt("commonmark").parse(markdown.render(run_of(test)))
    blocks = {token.info: token.content for token in tokens if token.type == "fence"}
    assert (blocks["python"], blocks["diff"]) == (test.blame.python, test.blame.diff)


def test_what_moved_comes_worst_first_with_its_interval():
    text = markdown.render(run_of(moved("m/a@x")))
    size, latency, unknown, sqnr = (x for x in text.splitlines() if x.startswith("| `m/a@x`"))
    assert "12 kB -> 4.21 MB | 351x" in size and "**over budget**" in size
    assert "1.18x (1.09x to 1.27x)" in latency and "could not decide" in latency
    assert re.search("╎·*━+●━*┃━", latency)
    assert "`heat loss` | `nightly` | 8 -> 4 | 0.5x" in unknown
    assert "-0.8 dB" in sqnr and "-2.0 dB: within budget" in sqnr
    assert "1 other figure did not move" in text


def test_the_loss_is_given_layer_by_layer():
    text = markdown.render(run_of(quantized("m/a@x")))
    assert "| 2.1 dB | 25% | 0.125 | 0.875 |" in text
    assert "| `layer1.0.conv1` **keep in float** | `█················` 4.5 dB |" in text
